"""Learning curves: smoothing one run's points, and pooling several runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlgrad.report.intervals import t_quantile

Array = NDArray[np.float64]
POINTS = 100


class Band(NamedTuple):
    """A mean over runs with its 95% interval, which is NaN for one run. All are [points]."""

    x: Array
    mean: Array
    low: Array
    high: Array


def smoothed(x: Array, y: Array, share: float) -> tuple[Array, Array]:
    """At most POINTS of the rising x, each with the mean of the y in (x - share * last x, x].

    The window only looks back, so a curve never shows a score before it was reached.
    """
    ends = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], POINTS), side="right"))
    starts = np.searchsorted(x, x[ends - 1] - share * x[-1], side="right").clip(max=ends - 1)
    sums = np.concatenate([[0], y.cumsum()])
    return x[ends - 1], (sums[ends] - sums[starts]) / (ends - starts)


def pooled(curves: Sequence[tuple[Array, Array]]) -> Band | None:
    """Over the stretch that every curve covers: beyond it, the mean would be of other runs."""
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if first > last:
        return None
    grid = np.unique(np.linspace(first, last, POINTS))
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    mean, n = values.mean(0), len(curves)
    half_width = t_quantile(n) * values.std(0, ddof=1) / math.sqrt(n) if n > 1 else math.nan
    return Band(grid, mean, mean - half_width, mean + half_width)


def integral(x: Array, y: Array, end: float) -> tuple[Array, Array]:
    """POINTS places from 0 to `end`, and the area under the curve up to each.

    The curve is straight between its points, and level before the first and after the last.
    """
    x, y = np.r_[0, x, max(end, x[-1])], np.r_[y[0], y, y[-1]]
    places = np.linspace(0, end, POINTS + 1)
    return places, np.interp(places, x, np.r_[0, (np.diff(x) * (y[1:] + y[:-1]) / 2).cumsum()])
