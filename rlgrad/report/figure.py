"""Learning curves with their bands, as a figure."""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlgrad.report.comparison import Comparison, band
from rlgrad.system.text import printable

MOST_CURVES = 10
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.")  # for print in grey
_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name must not start a formula
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_AXIS_LABELS = {"steps": "Steps", "seconds": "Seconds"}
_INCHES_PER_LEGEND_LINE = 0.19
_CHARACTERS_PER_INCH = 13


@dataclass(frozen=True)
class Look:
    ylabel: str
    xlabel: str | None = None
    title: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # by group name
    size: Sequence[float] = (5.5, 3.2)  # inches, of one chart without its legend


def draw(comparisons: Sequence[Comparison], axes: Sequence[str], look: Look, kind: str) -> bytes:
    """One row of charts for each environment. `kind` is pdf, png or svg."""
    width = look.size[0] * len(axes)
    legends = [_legend(comparison, look, width) for comparison in comparisons]
    lines = [sum(label.count("\n") + 1 for label in legend) for legend in legends]
    heights = [look.size[1] + _INCHES_PER_LEGEND_LINE * count for count in lines]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        if kind == "svg":  # the viewer's fonts draw an SVG, so no glyph of ours is missed
            warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(width, sum(heights)), layout="constrained")
        rows = figure.subfigures(len(comparisons), squeeze=False, height_ratios=heights)[:, 0]
        for row, comparison, legend in zip(rows, comparisons, legends, strict=True):
            charts = row.subplots(1, len(axes), sharey=True, squeeze=False)[0]
            for chart, axis in zip(charts, axes, strict=True):
                _draw_chart(chart, comparison, axis)
                chart.set_xlabel(look.xlabel or _AXIS_LABELS[axis])
            charts[0].set_ylabel(look.ylabel)
            row.suptitle(_title(comparison, look, alone=len(comparisons) == 1))
            row.legend(charts[0].lines, legend, loc="outside lower center", frameon=False)
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=200)
    return file.getvalue()


def _draw_chart(chart: Axes, comparison: Comparison, axis: str) -> None:
    for index, group in enumerate(comparison.groups[:MOST_CURVES]):
        colour, dashes = _COLOURS[index % len(_COLOURS)], _DASHES[index % len(_DASHES)]
        x, mean, low, high = band(group, axis) or ([], [], [], [])
        chart.plot(x, mean, color=colour, linestyle=dashes, marker="o" if len(x) == 1 else "")
        chart.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=len(x) == 1)
    chart.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
    chart.set_xlim(left=0)
    chart.grid(alpha=0.25)


def _legend(comparison: Comparison, look: Look, width: float) -> list[str]:
    labels = []
    for group in comparison.groups[:MOST_CURVES]:
        count = len(group.scores)
        seeds = f"{count} seed{'s' * (count > 1)}" if count else "no final score"
        label = look.labels.get(group.name, f"{group.name} ({seeds})")
        labels.append(
            textwrap.fill(printable(label), max(10, int((width - 1) * _CHARACTERS_PER_INCH)))
        )
    return labels


def _title(comparison: Comparison, look: Look, alone: bool) -> str:
    title = comparison.environment
    if look.title is not None:
        title = look.title if alone else f"{look.title} {title}"
    if (count := len(comparison.groups)) > MOST_CURVES:
        title += f" (the best {MOST_CURVES} of {count} groups)"
    return printable(title)
