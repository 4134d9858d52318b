"""Learning curves with their bands, as a figure."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from rlgrad.report import style
from rlgrad.report.comparison import Comparison, band, seen_range
from rlgrad.report.style import MOST_GROUPS, Look
from rlgrad.system.text import printable

_MOST_BANDS = 8  # more would hide each other
_FEWEST_FOR_A_BAND = 3
_LOGARITHMIC = ("train/kl", "check/kl", "loss/value")


class Panel(NamedTuple):
    metric: str
    axis: str = "steps"


def draw(
    comparisons: Sequence[Comparison],
    panels: Sequence[Panel],
    look: Look,
    kind: str,
    across: int = 2,
) -> bytes:
    """Those charts for each environment, above one legend. `kind` is pdf, png or svg."""
    across = min(across, len(panels))
    down, width = math.ceil(len(panels) / across), look.size[0] * across
    legends = [style.wrapped(_legend(comparison, look), width) for comparison in comparisons]
    heights = [down * look.size[1] + style.legend_height(legend) for legend in legends]
    with style.canvas(width, heights, kind) as (rows, file):
        for row, comparison, legend in zip(rows, comparisons, legends, strict=True):
            for place, panel in enumerate(panels):
                chart = row.add_subplot(down, across, place + 1)
                _draw_chart(chart, comparison, panel, look.seeds)
                chart.set_xlabel(look.xlabel or panel.axis.capitalize())
                is_score = panel.metric == panels[0].metric
                chart.set_ylabel(printable((is_score and look.ylabel) or panel.metric))
            row.suptitle(_title(comparison, look, alone=len(comparisons) == 1))
            style.add_legend(row, legend)
    return file.getvalue()


def _draw_chart(chart: Axes, comparison: Comparison, panel: Panel, with_seeds: bool) -> None:
    groups, (metric, axis) = comparison.groups[:MOST_GROUPS], panel
    least, most = seen_range([run for g in groups for run in g.runs], metric, with_scores=False)
    is_log = metric in _LOGARITHMIC and 0 < least < most / 100
    for index, group in enumerate(groups):
        if (points := band(group, axis, metric)) is None:
            continue
        look, marks = style.line_style(index), (index * 7 % 25 if len(points.x) > 25 else 0, 25)
        chart.plot(points.x, points.mean, **look, markevery=marks, zorder=3)
        if with_seeds:
            for curve in (run.curves.get(metric, {}).get(axis) for run in group.runs):
                chart.plot(*curve or ((), ()), color=look["color"], alpha=0.4, linewidth=0.6)
        elif len(groups) <= _MOST_BANDS and len(group.runs) >= _FEWEST_FOR_A_BAND and not is_log:
            low, high = (end.clip(least, most) for end in (points.low, points.high))
            edge = len(points.x) == 1
            chart.fill_between(points.x, low, high, color=look["color"], alpha=0.18, linewidth=edge)
    if is_log:
        chart.set_yscale("log")
        chart.yaxis.set_major_formatter("{x:g}")
        chart.minorticks_off()
    chart.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
    chart.set_xlim(left=0)


def _legend(comparison: Comparison, look: Look) -> list[str]:
    labels = []
    for group in comparison.groups[:MOST_GROUPS]:
        count = len(group.scores)
        seeds = f"{count} seed{'s' * (count > 1)}" if count else "no final score"
        labels.append(look.labels.get(group.name, f"{group.name} ({seeds})"))
    return labels


def _title(comparison: Comparison, look: Look, alone: bool) -> str:
    title = comparison.environment
    if look.title is not None:
        title = look.title if alone else f"{look.title} {title}"
    if (count := len(comparison.groups)) > MOST_GROUPS:
        title += f" (the best {MOST_GROUPS} of {count} groups)"
    return printable(title)
