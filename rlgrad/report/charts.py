"""Figures of final scores: against swept keys, over a search's trials, and across environments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rlgrad.report import style
from rlgrad.report.aggregates import Aggregate
from rlgrad.report.sensitivity import Sensitivity, is_numeric
from rlgrad.report.settings import short
from rlgrad.report.style import MOST_GROUPS, Look
from rlgrad.system.text import number, printable

_MOST_TICKS = 8
_ACROSS = 3
Points = Sequence[dict[str, Any]]


def draw_against(found: Sequence[Sensitivity], look: Look, kind: str) -> bytes:
    """Lines for one key, and for two a heat map for each set of groups."""
    if len(found[0].keys) == 2:
        return _draw_maps(found, look, kind)
    width, height = look.size
    names = [list(each.lines)[:MOST_GROUPS] for each in found]
    legends = [style.wrapped([look.labels.get(n, n) for n in some], width) for some in names]
    heights = [height + style.legend_height(legend) for legend in legends]
    with style.canvas(width, heights, kind) as (rows, file):
        for row, each, legend in zip(rows, found, legends, strict=True):
            chart, lines = row.subplots(), list(each.lines.values())[:MOST_GROUPS]
            places = _scale(chart, [point["values"][0] for line in lines for point in line])
            for index, line in enumerate(lines):
                xs = [places[point["values"][0]] for point in line]
                _draw_line(chart, xs, line, index, is_scatter=each.importance is not None)
            chart.set(xlabel=look.xlabel or short(each.keys[0]), ylabel=look.ylabel)
            row.suptitle(printable(each.environment if look.title is None else look.title))
            style.add_legend(row, legend)
    return file.getvalue()


def _draw_line(chart: Axes, xs: list[float], points: Points, index: int, is_scatter: bool) -> None:
    """Where the seeds cannot support an interval, they are shown themselves."""
    look = style.line_style(index)
    if is_scatter:
        look["linestyle"] = ""
    chart.plot(xs, [point["mean"] for point in points], **look)
    for x, point in zip(xs, points, strict=True):
        if point["ci_supported"]:
            chart.plot([x, x], point["ci"], "_-", color=look["color"], linewidth=1, alpha=0.7)
        elif point["runs"] > 1:
            chart.plot([x] * point["runs"], point["scores"], ".", color=look["color"], alpha=0.5)


def _scale(chart: Axes, values: Sequence[Any]) -> dict[Any, float]:
    """Sets the x axis up for these values, and returns the place of each."""
    ordered = _ordered(values)
    places = {value: float(place) for place, value in enumerate(ordered)}
    if is_numeric(ordered):
        if ordered[0] > 0 and ordered[-1] >= 8 * ordered[0]:
            chart.set_xscale("log")
            chart.xaxis.set_major_formatter("{x:g}")
            chart.minorticks_off()
        is_spread = (
            len(ordered) > _MOST_TICKS or ordered[0] > 0
        )  # else a zero crowds the small ones
        places = {value: value for value in ordered} if is_spread else places
    if len(ordered) <= _MOST_TICKS or not is_numeric(ordered):
        chart.set_xticks(list(places.values()), _texts(ordered))
    return places


def _draw_maps(found: Sequence[Sensitivity], look: Look, kind: str) -> bytes:
    maps = [(each, name) for each in found for name in list(each.lines)[:MOST_GROUPS]]
    with style.canvas(look.size[0], [look.size[1]] * len(maps), kind) as (rows, file):
        for row, (each, name) in zip(rows, maps, strict=True):
            chart, points = row.subplots(), each.lines[name]
            means = [point["mean"] for line in each.lines.values() for point in line]
            xs, ys = (_ordered([point["values"][axis] for point in points]) for axis in (0, 1))
            grid = np.full((len(ys), len(xs)), np.nan)
            for point in points:
                x, y = xs.index(point["values"][0]), ys.index(point["values"][1])
                grid[y, x], is_dark = point["mean"], 2 * point["mean"] < min(means) + max(means)
                if len(xs) <= _MOST_TICKS:
                    colour = "white" if is_dark else "black"
                    chart.text(x, y, number(point["mean"], 3), ha="center", va="center", c=colour)
            image = chart.imshow(
                grid, "viridis", aspect="auto", origin="lower", vmin=min(means), vmax=max(means)
            )
            row.colorbar(image, label=look.ylabel)
            chart.set_xticks(range(len(xs)), _texts(xs), rotation=90 * (len(xs) > _MOST_TICKS))
            chart.set_yticks(range(len(ys)), _texts(ys))
            chart.set(xlabel=look.xlabel or short(each.keys[0]), ylabel=short(each.keys[1]))
            chart.grid(False)
            row.suptitle(printable(f"{look.title or ''} {look.labels.get(name, name)}".strip()))
    return file.getvalue()


def draw_trials(search: Sensitivity, ylabel: str) -> bytes:
    down, points = math.ceil(len(search.keys) / _ACROSS), search.lines["trials"]
    with style.canvas(11, [2.8 * down], "svg") as ((row,), file):
        for place, key in enumerate(search.keys):
            chart, values = (
                row.add_subplot(down, _ACROSS, place + 1),
                [p["values"][place] for p in points],
            )
            places = _scale(chart, values)
            chart.plot([places[value] for value in values], [p["mean"] for p in points], "o")
            chart.set(xlabel=short(key), ylabel=None if place % _ACROSS else ylabel)
    return file.getvalue()


def draw_profiles(found: Aggregate, look: Look, kind: str) -> bytes:
    rows, (width, height) = found.rows[:MOST_GROUPS], look.size
    legend = style.wrapped([row["name"] for row in rows], width)
    with style.canvas(width, [height + style.legend_height(legend)], kind) as ((figure,), file):
        chart = figure.subplots()
        for index, row in enumerate(rows):
            marks = (index % 10, 10)
            chart.plot(found.thresholds, row["profile"], **style.line_style(index), markevery=marks)
        chart.set(xlabel="Normalised score", ylabel="Share of the runs above it")
        style.add_legend(figure, legend)
    return file.getvalue()


def _ordered(values: Sequence[Any]) -> list[Any]:
    return sorted(set(values), key=lambda value: (isinstance(value, str), value))


def _texts(values: Sequence[Any]) -> list[str]:
    return [printable(value) if isinstance(value, str) else f"{value:.4g}" for value in values]
