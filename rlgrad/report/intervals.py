"""How far a few scores can be trusted.

The intervals are Student's. With three to ten samples a bootstrap's are much too narrow, which
`scripts/interval_coverage.py` measures.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import stats

Interval = tuple[float, float]
_TRIMMED_SHARE = 0.25
_PERMUTATIONS = 9999
_MOST_FOR_EXACT = 100  # samples


def mean_interval(samples: Sequence[float], confidence: float = 0.95) -> Interval | None:
    """For the mean of n independent samples, or None for a single one.

        mean +- t(n - 1, (1 + confidence) / 2) * s / sqrt(n)

    s is the standard deviation with n - 1 in its denominator.
    """
    return _trimmed_interval(samples, 0, confidence)


def interquartile_mean(samples: Sequence[float]) -> float:
    """The mean without the floor(n / 4) lowest and the floor(n / 4) highest samples."""
    return float(stats.trim_mean(samples, _TRIMMED_SHARE))


def interquartile_interval(samples: Sequence[float], confidence: float = 0.95) -> Interval | None:
    """For the interquartile mean of n samples, of which h are kept (Yuen 1974).

        IQM +- t(h - 1, (1 + confidence) / 2) * sqrt(W / (h (h - 1)))

    W is the sum of squared deviations once each cut sample is moved to the nearest kept one.
    """
    return _trimmed_interval(samples, _TRIMMED_SHARE, confidence)


def _trimmed_interval(samples: Sequence[float], share: float, confidence: float) -> Interval | None:
    kept = stats.trimboth(samples, share)
    if (h := len(kept)) < 2:
        return None
    squares = len(samples) * np.clip(samples, kept.min(), kept.max()).var()
    half_width = t_quantile(h, confidence) * np.sqrt(squares / (h * (h - 1)))
    return float(kept.mean() - half_width), float(kept.mean() + half_width)


def t_quantile(samples: int, confidence: float = 0.95) -> float:
    """How many standard errors an interval from that many samples reaches to each side."""
    return float(stats.t.ppf((1 + confidence) / 2, samples - 1))


def chance_to_beat(first: Sequence[float], second: Sequence[float]) -> float:
    """P(x > y) + P(x = y) / 2, over all pairs of an x from `first` and a y from `second`."""
    return float((np.sign(np.subtract.outer(first, second)).mean() + 1) / 2)


def luck_p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """How often dealing the same samples out anew takes `chance_to_beat` as far from one half.

    This is the two-sided Mann-Whitney test, by permutation where ties spoil its formula.
    """
    ranks = stats.rankdata([*first, *second]).tolist()
    return _p_value(tuple(sorted(ranks[: len(first)])), tuple(sorted(ranks[len(first) :])))


@cache
def _p_value(first: tuple[float, ...], second: tuple[float, ...]) -> float:
    count = len(first) + len(second)
    if len({*first, *second}) == count <= _MOST_FOR_EXACT:
        return float(stats.mannwhitneyu(first, second, method="exact").pvalue)
    method = stats.PermutationMethod(_PERMUTATIONS, rng=np.random.default_rng(0))
    return float(stats.mannwhitneyu(first, second, method=method).pvalue)
