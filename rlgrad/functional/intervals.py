"""How far a mean of a few scores can be trusted."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.special import stdtrit


def mean_interval(samples: Sequence[float], confidence: float = 0.95) -> tuple[float, float] | None:
    """Student's interval for the mean of n independent samples, or None for a single one.

        mean +- t(n - 1, (1 + confidence) / 2) * s / sqrt(n)

    s is the standard deviation with n - 1 in its denominator.
    """
    if (n := len(samples)) < 2:
        return None
    half_width = float(stdtrit(n - 1, (1 + confidence) / 2)) * stdev(samples) / math.sqrt(n)
    return fmean(samples) - half_width, fmean(samples) + half_width
