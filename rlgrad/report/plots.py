"""Figures: learning curves, scores against swept keys, and profiles across environments."""

import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice, product
from statistics import fmean, median
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rlgrad.config.types import Row
from rlgrad.report.groups import Group, all_runs
from rlgrad.report.intervals import MIN_SEEDS_FOR_INTERVAL, Array
from rlgrad.report.ranking import Comparison
from rlgrad.report.rows import RETURN
from rlgrad.report.scoring import limits_of, seen_range
from rlgrad.report.sensitivity import Sensitivity, sort_key
from rlgrad.report.settings import is_number, rounded
from rlgrad.report.tables import failures
from rlgrad.runs.names import short
from rlgrad.system.text import number, printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_ON_DARK = {"#0072B2": "#4C8DF6", "#56B4E9": "#A6E1FA", "#000000": "#F0E442"}
_MARKERS = "os^Dv*PX"
MAX_GROUPS = 20
_MAX_BANDS = 8  # more would hide each other
_MAX_TICKS = 8
_MAX_COLUMNS = 3
_INCHES_PER_LEGEND_LINE = 0.21
_CHARACTERS_PER_INCH = 10
_CHARACTERS_OF_A_HANDLE = 8
_LOGARITHMIC = ("train/kl", "check/kl", "loss/value")
_STYLE = {
    "text.parse_math": False,  # a dollar sign in a name must not start a formula
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
_INK = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
_DARK_STYLE = {
    **dict.fromkeys(_INK, "#E8EAED"),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), "none"),
}


class Look(NamedTuple):
    """The user's and the page's wishes for a figure."""

    kind: str = "svg"  # or pdf, or png
    ylabel: str | None = None
    xlabel: str | None = None
    title: str | None = None
    labels: Mapping[str, str] = {}  # for the name of every group
    size: Sequence[float] = (3.9, 2.8)  # inches, of one chart without the legend
    seeds: bool = False  # draw each run in place of the bands
    shows_evaluation: bool = False  # mark each group's final evaluation after its curve
    has_legend: bool = True
    is_for_screen: bool = False  # where colours suffice to tell lines apart
    is_dark: bool = False
    order: Sequence[str] = ()  # of the labels' styles, where several figures must agree


def line_style(index: int, look: Look | None = None) -> Row:
    """Return a line's style. The first 24 all differ in their marker, and so even in grey."""
    lap, place = divmod(index, len(_COLOURS))
    colour = _COLOURS[place]
    return {
        "color": _ON_DARK.get(colour, colour) if look and look.is_dark else colour,
        "linestyle": ("-", "--", ":")[(lap if look and look.is_for_screen else index) % 3],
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
        """Add the next chart."""
        self._count += 1
        chart = self._figure.add_subplot(self._rows, self._columns, self._count)
        chart.set(title=printable(title), xlabel=self.look.xlabel or xlabel, ylabel=ylabel)
        return chart

    def style(self, label: str) -> Row:
        """Return a label's style, and put it in the legend."""
        self.legend.setdefault(label, "")
        order = list(dict.fromkeys([*self.look.order, *self.legend]))
        return line_style(order.index(label), self.look)

    def save(self) -> bytes:
        """Return the figure as the content of a file."""
        width = self._columns * self.look.size[0]
        height = self._rows * self.look.size[1]
        if self.look.has_legend and self.legend:
            height += self._add_legend(int(width * _CHARACTERS_PER_INCH))
        self._figure.set_size_inches(width, height)
        if self.look.title:
            self._figure.suptitle(printable(self.look.title))
        file = io.BytesIO()
        self._figure.savefig(file, format=self.look.kind, dpi=200)
        return file.getvalue()

    def _add_legend(self, characters: int) -> float:
        """Add a legend that is at most this wide, and return its height in inches."""
        texts = [
            textwrap.fill(printable(label + suffix), characters)
            for label, suffix in self.legend.items()
        ]
        columns = max(1, characters // (max(map(len, texts)) + _CHARACTERS_OF_A_HANDLE))
        lines = [Line2D([], [], **self.style(label)) for label in self.legend]
        self._figure.legend(
            lines, texts, loc="outside lower center", ncols=columns, frameon=False, handlelength=4
        )
        return _INCHES_PER_LEGEND_LINE * math.ceil(len("\n".join(texts).splitlines()) / columns)


@contextmanager
def _drawing(count: int, look: Look) -> Iterator[_Canvas]:
    """Yield a canvas for that many charts. matplotlib's settings are changed only meanwhile."""
    style: Any = _STYLE | (_DARK_STYLE if look.is_dark else {})
    with matplotlib.rc_context(style):
        yield _Canvas(count, look)


def draw_curves(comparisons: list[Comparison], panels: list[tuple[str, str]], look: Look) -> bytes:
    """Draw, for each environment, a chart for each pair of a metric and an axis."""
    with _drawing(len(comparisons) * len(panels), look) as canvas:
        for (metric, axis), comparison in product(panels, comparisons):
            title = _title(comparison, len(comparisons), look)
            ylabel = look.ylabel if look.ylabel and metric == panels[0][0] else metric
            chart = canvas.chart(title, axis.capitalize(), ylabel)
            _draw_bands(canvas, chart, comparison.groups[:MAX_GROUPS], metric, axis)
        groups = [group for comparison in comparisons for group in comparison.groups]
        for label in canvas.legend:
            same = [group for group in groups if look.labels[group.name] == label]
            if label == same[0].method:  # a label of the user's own stays short
                canvas.legend[label] = _seeds(same)
            canvas.legend[label] += failures(sum(group.failed for group in same))
        return canvas.save()


def _title(comparison: Comparison, environments: int, look: Look) -> str:
    title = "" if look.title is not None and environments == 1 else comparison.environment
    if len(comparison.groups) > MAX_GROUPS:
        title += f" (the best {MAX_GROUPS} of {len(comparison.groups)} groups)"
    return title


def _seeds(groups: list[Group]) -> str:
    """Return the number of seeds behind each of these groups' curves, for the legend."""
    counts = sorted({len(group.counted or group.runs) for group in groups})
    if len(counts) > 1:
        return f" ({counts[0]} to {counts[-1]} seeds)"
    return " (1 seed)" if counts == [1] else f" ({counts[0]} seeds)"


def _draw_bands(canvas: _Canvas, chart: Axes, groups: list[Group], metric: str, axis: str) -> None:
    seen = seen_range(all_runs(groups), [metric])
    is_log = metric in _LOGARITHMIC and 0 < seen[0] < seen[1] / 100
    for index, group in enumerate(groups):
        x, mean, *ends = group.band(metric, axis)
        style = canvas.style(canvas.look.labels[group.name])
        layer = 3 - index / len(groups)  # the best group's line lies on top
        width = 2.5 if index == 0 and canvas.look.is_for_screen else 1.5
        first_marker = index * 7 % min(20, len(x) or 1)
        chart.plot(
            x,
            mean,
            **style,
            markevery=(first_marker, 20),
            markersize=4,
            zorder=layer,
            linewidth=width,
        )
        if canvas.look.seeds:
            for run in group.runs:
                curve = run.curves.get((metric, axis), ())
                chart.plot(*curve, color=style["color"], alpha=0.4, linewidth=0.6)
        elif len(groups) <= _MAX_BANDS and len(group.runs) >= MIN_SEEDS_FOR_INTERVAL and not is_log:
            low, high = np.clip(ends, *seen)
            opacity = 0.18 if len(groups) <= _MAX_BANDS / 2 else 0.1
            chart.fill_between(x, low, high, color=style["color"], alpha=opacity, linewidth=0)
        is_trained = bool(group.scores) and not group.settings["policy"]
        if canvas.look.shows_evaluation and (metric, axis) == (RETURN, "steps") and is_trained:
            _draw_evaluation(chart, group, x[-1:], mean[-1:], style | {"zorder": layer + 1})
    if is_log:
        chart.set_yscale("log")
    chart.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
    chart.set_xlim(left=0)


def _draw_evaluation(chart: Axes, group: Group, x: Array, y: Array, style: Row) -> None:
    """Mark the score that the table has, and join it to the last point of the curve.

    A curve lags the policy by an episode or more, which is far in a short run.
    """
    steps = median(run.steps for run in group.counted)
    score = fmean(group.scores)
    chart.plot([*x, steps], [*y, score], ":", color=style["color"], linewidth=0.7)
    chart.plot([steps], [score], **style, markersize=9)
    if not chart.texts:  # the leader's marker explains them all
        where: Row = {"xytext": (-8, 4), "textcoords": "offset points", "ha": "right"}
        chart.annotate("final evaluation", (steps, score), **where, size="small", zorder=5)


def draw_costs(comparisons: list[Comparison], look: Look) -> bytes:
    """Draw each run's score against each cost that has a limit, and the limits as lines."""
    charts = [(each, key) for each in comparisons for key in limits_of(all_runs(each.groups))]
    with _drawing(len(charts), look) as canvas:
        for each, key in charts:
            xlabel = f"{key} (a dashed line is a limit)"
            chart = canvas.chart(_title(each, len(comparisons), look), xlabel, look.ylabel)
            for group in each.groups[:MAX_GROUPS]:
                runs = [run for run in group.counted if run.cost(key) is not None]
                points = np.array([(run.cost(key), run.score) for run in runs]).reshape(-1, 2)
                style = canvas.style(look.labels[group.name])
                style["linestyle"] = ""
                chart.plot(*points.T, **style)
            for limit in {row["costs"][key]["limit"] for row in each.rows}:
                chart.axvline(limit, color="grey", linestyle="--")
        return canvas.save()


def draw_against(found: list[Sensitivity], look: Look) -> bytes:
    """Draw the score against one key as lines, or against two as heat maps."""
    return _draw_maps(found, look) if len(found[0].keys) == 2 else draw_lines(found, look)


def draw_lines(found: list[Sensitivity], look: Look) -> bytes:
    """Draw a chart for each environment and key, with a line for each set of groups."""
    charts = [(each, index) for each in found for index in range(len(each.keys))]
    with _drawing(len(charts), look) as canvas:
        for each, index in charts:
            chart = canvas.chart(each.environment, short(each.keys[index]), look.ylabel)
            places = _scale(chart, _values(chain(*each.lines.values()), index))
            for name, points in islice(each.lines.items(), MAX_GROUPS):
                method = name.removeprefix(f"{each.environment}: ")
                style = canvas.style(look.labels.get(name, method))
                # The trials of a search are scattered, and nothing lies between two names.
                if each.importance is not None or not any(map(is_number, places)):
                    style["linestyle"] = ""
                _draw_points(chart, [places[p["values"][index]] for p in points], points, style)
        return canvas.save()


def _draw_points(chart: Axes, xs: list[float], points: list[Row], style: Row) -> None:
    """Draw the means, each with its interval, or with its seeds if they cannot support one."""
    chart.plot(xs, [point["mean"] for point in points], **style)
    intervals: list[tuple[float, float]] = []
    seeds = []
    for x, point in zip(xs, points, strict=True):
        if point["ci_supported"]:
            intervals += [(x, y) for y in (*point["ci"], math.nan)]  # NaN lifts the pen
        else:
            seeds += [(x, score) for score in point["scores"]]
        if point["failed"]:
            chart.text(x, point["mean"], failures(point["failed"]), size="small")
    for marks, pairs in (("_-", intervals), (".", seeds)):
        chart.plot(*np.reshape(pairs, (-1, 2)).T, marks, color=style["color"], alpha=0.6)


def _draw_maps(found: list[Sensitivity], look: Look) -> bytes:
    """Draw a heat map over two keys for each set of groups."""
    maps = [(each, name) for each in found for name in islice(each.lines, MAX_GROUPS)]
    with _drawing(len(maps), look) as canvas:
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
            image = chart.imshow(
                grid, aspect="auto", origin="lower", vmin=min(means), vmax=max(means)
            )
            chart.figure.colorbar(image, label=look.ylabel)
            chart.set_xticks(range(len(xs)), map(rounded, xs), rotation=45)
            chart.set_yticks(range(len(ys)), map(rounded, ys))
            chart.grid(False)
        return canvas.save()


def _values(points: Iterable[Row], index: int) -> list[Any]:
    return sorted({point["values"][index] for point in points}, key=sort_key)


def _scale(chart: Axes, values: list[Any]) -> dict[Any, float]:
    """Set the x axis up for one key's values, and return the place of each."""
    places: dict[Any, float] = {value: place for place, value in enumerate(values)}
    is_numeric = all(map(is_number, values))
    is_crowded = is_numeric and len(values) > _MAX_TICKS
    if is_crowded or (is_numeric and values[0] > 0):  # to scale, a zero would crowd small values
        places = {value: value for value in values}
        if 0 < 8 * values[0] <= values[-1]:
            chart.set_xscale("log")
            chart.minorticks_off()
    if not is_crowded:
        texts = [printable(rounded(value)) for value in values]
        slanted: Row = {"rotation": 20, "ha": "right"} if len("".join(texts)) > 24 else {}
        chart.set_xticks(list(places.values()), texts, **slanted)
    return places


def draw_profiles(aggregate: Row, look: Look) -> bytes:
    """Draw the share of each method's runs that lie above each normalised score."""
    with _drawing(1, look) as canvas:
        chart = canvas.chart("", "Normalised score", "Share of the runs above it")
        for index, row in enumerate(aggregate["rows"][:MAX_GROUPS]):
            style = canvas.style(look.labels[row["name"]] + failures(row["failed"]))
            chart.plot(aggregate["thresholds"], row["profile"], **style, markevery=(index, 10))
        return canvas.save()
