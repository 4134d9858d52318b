"""Figures: learning curves, scores against swept keys, and profiles across environments."""

import io
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, product
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rlgrad.config.types import Row
from rlgrad.report.compare import Comparison, Report, Sensitivity, seen_range, sort_key
from rlgrad.report.groups import Group, all_runs
from rlgrad.report.intervals import MIN_SEEDS_FOR_INTERVAL
from rlgrad.report.rows import AXES
from rlgrad.report.settings import is_number, rounded, short
from rlgrad.report.tables import failures
from rlgrad.system.text import number, printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv*P"
_MAX_GROUPS = 20
_MAX_BANDS = 8  # more would hide each other
_MAX_TICKS = 8
_MAX_COLUMNS = 3
_INCHES_PER_LEGEND_LINE = 0.21
_CHARACTERS_PER_INCH = 10
_LOGARITHMIC = ("train/kl", "check/kl", "loss/value")
matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a dollar sign in a name must not start a formula
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
    }
)


class Look(NamedTuple):
    kind: str = "svg"  # or pdf, or png
    ylabel: str | None = None
    xlabel: str | None = None
    title: str | None = None
    labels: Mapping[str, str] = {}  # for the name of every group
    size: Sequence[float] = (3.9, 2.8)  # inches, of one chart without the legend
    seeds: bool = False  # draw each run in place of the bands


def line_style(index: int) -> Row:
    """No two of the first 21 have the same marker, so they differ even in grey."""
    lap, place = divmod(index, len(_COLOURS))
    return {
        "color": _COLOURS[place],
        "linestyle": ("-", "--", "-.")[index % 3],
        "marker": _MARKERS[(place + 2 * lap) % len(_MARKERS)],
        "fillstyle": ("full", "none", "left")[lap % 3],
    }


class _Canvas:
    """Charts side by side above one legend. A label has the same style in all of them."""

    def __init__(self, count: int, look: Look) -> None:
        self.look = look
        self._rows = math.ceil(count / _MAX_COLUMNS)
        self._columns = math.ceil(count / self._rows)
        self._figure = Figure(layout="constrained")
        self._count = 0
        self.legend: dict[str, str] = {}  # each label, and what follows it

    def chart(self, title: str, xlabel: str, ylabel: str | None) -> Axes:
        self._count += 1
        chart = self._figure.add_subplot(self._rows, self._columns, self._count)
        chart.set(title=printable(title), xlabel=self.look.xlabel or xlabel, ylabel=ylabel)
        return chart

    def style(self, label: str) -> Row:
        self.legend.setdefault(label, "")
        return line_style(list(self.legend).index(label))

    def save(self) -> bytes:
        width = self._columns * self.look.size[0]
        texts = [
            textwrap.fill(printable(label + suffix), int(width * _CHARACTERS_PER_INCH))
            for label, suffix in self.legend.items()
        ]
        legend_height = _INCHES_PER_LEGEND_LINE * len("\n".join(texts).splitlines())
        self._figure.set_size_inches(width, self._rows * self.look.size[1] + legend_height)
        lines = [Line2D([], [], **line_style(index)) for index in range(len(texts))]
        self._figure.legend(lines, texts, loc="outside lower center", frameon=False, handlelength=4)
        self._figure.suptitle(printable(self.look.title or ""))
        file = io.BytesIO()
        self._figure.savefig(file, format=self.look.kind, dpi=200)
        return file.getvalue()


def draw_curves(comparisons: list[Comparison], panels: list[tuple[str, str]], look: Look) -> bytes:
    """For each environment, a chart for each pair of a metric and an axis."""
    canvas = _Canvas(len(comparisons) * len(panels), look)
    for (metric, axis), comparison in product(panels, comparisons):
        title = "" if look.title is not None and len(comparisons) == 1 else comparison.environment
        if len(comparison.groups) > _MAX_GROUPS:
            title += f" (the best {_MAX_GROUPS} of {len(comparison.groups)} groups)"
        ylabel = look.ylabel if look.ylabel and metric == panels[0][0] else metric
        chart = canvas.chart(title, axis.capitalize(), ylabel)
        _draw_bands(canvas, chart, comparison.groups[:_MAX_GROUPS], metric, axis)
    groups = [group for comparison in comparisons for group in comparison.groups]
    for label in canvas.legend:
        same = [group for group in groups if look.labels[group.name] == label]
        if label == same[0].method:  # a label of the user's own stays short
            count = sum(len(group.scores) for group in same)
            unit = "seed" if len(same) == 1 else "run"
            canvas.legend[label] = f" ({count} {unit}{'' if count == 1 else 's'})"
        canvas.legend[label] += failures(sum(group.failed for group in same))
    return canvas.save()


def _draw_bands(canvas: _Canvas, chart: Axes, groups: list[Group], metric: str, axis: str) -> None:
    seen = seen_range(all_runs(groups), [metric])
    is_log = metric in _LOGARITHMIC and 0 < seen[0] < seen[1] / 100
    for index, group in enumerate(groups):
        x, mean, *ends = group.band(metric, axis)
        style = canvas.style(canvas.look.labels[group.name])
        chart.plot(x, mean, **style, markevery=(index * 7 % min(20, len(x) or 1), 20), zorder=3)
        if canvas.look.seeds:
            for run in group.runs:
                curve = run.curves.get((metric, axis), ())
                chart.plot(*curve, color=style["color"], alpha=0.4, linewidth=0.6)
        elif len(groups) <= _MAX_BANDS and len(group.runs) >= MIN_SEEDS_FOR_INTERVAL and not is_log:
            low, high = np.clip(ends, *seen)
            chart.fill_between(x, low, high, color=style["color"], alpha=0.18)
    if is_log:
        chart.set_yscale("log")
    chart.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
    chart.set_xlim(left=0)


def draw_against(found: list[Sensitivity], look: Look) -> bytes:
    return _draw_maps(found, look) if len(found[0].keys) == 2 else _draw_lines(found, look)


def _draw_lines(found: list[Sensitivity], look: Look) -> bytes:
    """A chart for each environment and key, with a line for each set of groups."""
    charts = [(each, index) for each in found for index in range(len(each.keys))]
    canvas = _Canvas(len(charts), look)
    for each, index in charts:
        chart = canvas.chart(each.environment, short(each.keys[index]), look.ylabel)
        places = _scale(chart, _values(chain(*each.lines.values()), index))
        for name, points in islice(each.lines.items(), _MAX_GROUPS):
            style = canvas.style(look.labels.get(name, name))
            if each.importance is not None:  # the trials of a search are scattered
                style["linestyle"] = ""
            xs = [places[point["values"][index]] for point in points]
            chart.plot(xs, [point["mean"] for point in points], **style)
            for x, point in zip(xs, points, strict=True):
                # Where the seeds cannot support an interval, they are shown themselves.
                ys = point["ci" if point["ci_supported"] else "scores"]
                marks = "_-" if point["ci_supported"] else "."
                chart.plot([x] * len(ys), ys, marks, color=style["color"], alpha=0.6)
                chart.text(x, point["mean"], failures(point["failed"]), size="small")
    return canvas.save()


def _draw_maps(found: list[Sensitivity], look: Look) -> bytes:
    """A heat map over two keys for each set of groups."""
    maps = [(each, name) for each in found for name in islice(each.lines, _MAX_GROUPS)]
    canvas = _Canvas(len(maps), look)
    for each, name in maps:
        title = f"{each.environment}: {look.labels.get(name, name)}"
        chart = canvas.chart(title, *map(short, each.keys))
        xs = _values(each.lines[name], 0)
        ys = _values(each.lines[name], 1)
        grid = np.full((len(ys), len(xs)), np.nan)
        for point in each.lines[name]:
            x = xs.index(point["values"][0])
            y = ys.index(point["values"][1])
            grid[y, x] = point["mean"]
            if len(xs) <= _MAX_TICKS:
                text = number(point["mean"], 3) + failures(point["failed"])
                chart.text(x, y, text, ha="center", size="small", backgroundcolor="white")
        means = [point["mean"] for point in chain(*each.lines.values())]
        image = chart.imshow(grid, aspect="auto", origin="lower", vmin=min(means), vmax=max(means))
        chart.figure.colorbar(image, label=look.ylabel)
        chart.set_xticks(range(len(xs)), map(rounded, xs), rotation=45)
        chart.set_yticks(range(len(ys)), map(rounded, ys))
        chart.grid(False)
    return canvas.save()


def _values(points: Iterable[Row], index: int) -> list[Any]:
    return sorted({point["values"][index] for point in points}, key=sort_key)


def _scale(chart: Axes, values: list[Any]) -> dict[Any, float]:
    """Sets the x axis up for one key's values, and returns the place of each."""
    places: dict[Any, float] = {value: place for place, value in enumerate(values)}
    is_numeric = all(map(is_number, values))
    is_crowded = is_numeric and len(values) > _MAX_TICKS
    if is_crowded or (is_numeric and values[0] > 0):  # to scale, a zero would crowd small values
        places = {value: value for value in values}
        if 0 < 8 * values[0] <= values[-1]:
            chart.set_xscale("log")
            chart.minorticks_off()
    if not is_crowded:
        chart.set_xticks(list(places.values()), map(rounded, values))
    return places


def draw_profiles(aggregate: Row, look: Look) -> bytes:
    canvas = _Canvas(1, look)
    chart = canvas.chart("", "Normalised score", "Share of the runs above it")
    for index, row in enumerate(aggregate["rows"][:_MAX_GROUPS]):
        style = canvas.style(look.labels[row["name"]] + failures(row["failed"]))
        chart.plot(aggregate["thresholds"], row["profile"], **style, markevery=(index, 10))
    return canvas.save()


def page_figures(report: Report, look: Look) -> dict[str | None, list[bytes]]:
    """The SVGs of each environment, and under None those of the whole report."""
    question = report.question
    first, *others = dict.fromkeys([*question.curves, *question.panels])
    look = Look(ylabel=look.ylabel, title="", labels=look.labels)
    wide = look._replace(size=(11, 4))
    figures: dict[str | None, list[bytes]] = {}
    for each in report.comparisons:
        logged = {metric for run in all_runs(each.groups) for metric in run.finals}
        panels = [(first, axis) for axis in AXES]
        panels += [(metric, "steps") for metric in others if metric in logged]
        single_seeds = wide._replace(title=f"{each.environment}, single seeds", seeds=True)
        figures[each.environment] = [
            draw_curves([each], panels, look),
            draw_curves([each], panels[:1], single_seeds),
        ]
    scored = look._replace(ylabel=question.score_name)
    figures[None] = [_draw_lines([search], scored) for search in report.searches]
    if report.sensitivities:
        figures[None].append(draw_against(report.sensitivities, scored))
    if report.aggregate:
        figures[None].append(draw_profiles(report.aggregate, wide))
    return figures
