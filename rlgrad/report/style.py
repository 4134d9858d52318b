"""What all figures share: telling groups apart, fonts, legends and saving."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import matplotlib
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D

from rlgrad.system.text import printable, warn

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.")
_MARKERS = "os^Dv*P" * 3
MOST_GROUPS = 20
_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name must not start a formula
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
_WIDE_FONTS = ("CJK", "Source Han", "WenQuanYi", "Hiragino", "PingFang", "YaHei", "Yu Gothic")
INCHES_PER_LEGEND_LINE = 0.21
_CHARACTERS_PER_INCH = 12


@dataclass(frozen=True)
class Look:
    ylabel: str | None = None
    xlabel: str | None = None
    title: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # by group name
    size: Sequence[float] = (5.5, 3.2)  # inches, of one chart without its legend
    seeds: bool = False  # also draw each run


def line_style(index: int) -> dict[str, Any]:
    """No two of the first 21 have the same marker, so they differ even in grey."""
    lap, place = divmod(index, len(_COLOURS))
    return {
        "color": _COLOURS[place],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[place + 2 * lap],
        "fillstyle": ("full", "none", "left")[lap],
        "markersize": 6,
        "linewidth": 1.4,
    }


def wrapped(labels: Sequence[str], inches: float) -> list[str]:
    width = max(10, int((inches - 1) * _CHARACTERS_PER_INCH))
    return [textwrap.fill(printable(label), width) for label in labels]


def legend_height(labels: Sequence[str]) -> float:
    return INCHES_PER_LEGEND_LINE * sum(label.count("\n") + 1 for label in labels)


def add_legend(figure: SubFigure, labels: Sequence[str]) -> None:
    lines = [Line2D([], [], **line_style(index)) for index in range(len(labels))]
    figure.legend(lines, labels, loc="outside lower center", frameon=False, handlelength=4)


@contextmanager
def canvas(width: float, heights: Sequence[float], kind: str) -> Iterator[tuple[Any, io.BytesIO]]:
    """One subfigure for each height, and the file that holds them once the block has ended."""
    fonts = {"font.family": ["DejaVu Sans", *_installed_wide_fonts()[:1]]}
    style: Any = _STYLE | (fonts if kind != "svg" else {})
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure, file = Figure(figsize=(width, sum(heights)), layout="constrained"), io.BytesIO()
        yield figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0], file
        figure.savefig(file, format=kind, dpi=200)
    # The viewer's fonts draw an SVG, so no glyph of ours is missed there.
    if kind != "svg" and any("Glyph" in str(each.message) for each in caught):
        warn("Some letters in the figure have no font here. Install one for them, or plot to .svg.")


@cache
def _installed_wide_fonts() -> list[str]:
    names = {font.name for font in fontManager.ttflist}
    return sorted(name for name in names if any(part in name for part in _WIDE_FONTS))
