"""How far a few scores can be trusted: intervals, tests, and whether a group has really won.

The intervals are Student's. With three to ten samples a bootstrap's are much too narrow, which
`scripts/interval_coverage.py` measures.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import fmean, variance
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Array = NDArray[np.float64]
Interval = tuple[float, float]
Samples = Sequence[float]
POINTS = 100  # of a curve
MIN_SEEDS_FOR_INTERVAL = 3
MIN_SEEDS_FOR_TEST = 4  # three against three can never reach significance
_MAX_SEEDS = 200
_MAX_SAMPLES_FOR_EXACT = 100
SIGNIFICANCE = 0.05
_POWER = 0.8
_RANK_EFFICIENCY = 3 / math.pi  # of the Mann-Whitney test beside Student's, for normal scores
_OVERSHOOT = 0.1  # of the range of scores: an interval that reaches further says nothing


class Verdict(NamedTuple):
    """Whether the leader of a ranking has really won."""

    text: str
    winner: str | None = None
    p_values: Mapping[str, float] = {}  # of the leader against each other group, corrected
    seeds_needed: int | None = None  # in each group


def mean_interval(samples: Samples, trim: float = 0) -> Interval | None:
    """Return the 95% interval of a mean, or None if fewer than two samples are left for it.

    `trim` is the share of the samples to cut at each end. With h kept (Tukey and McLaughlin 1963):

        mean +- t(h - 1, 0.975) * sqrt(W / (h (h - 1)))

    W is the sum of squared deviations once each cut sample is moved to the nearest kept one.
    With nothing cut, this is Student's interval.
    """
    kept = stats.trimboth(samples, trim)
    h = len(kept)
    if h < 2:
        return None
    squares = len(samples) * np.clip(samples, kept.min(), kept.max()).var()
    half_width = stats.t.ppf(0.975, h - 1) * np.sqrt(squares / (h * (h - 1)))
    return float(kept.mean() - half_width), float(kept.mean() + half_width)


def estimate(samples: Samples, seen: Interval, trim: float = 0) -> dict[str, Any]:
    """Return the mean, its interval, and whether the seeds and the range seen support that."""
    interval = mean_interval(samples, trim)
    margin = _OVERSHOOT * (seen[1] - seen[0])
    is_inside = interval and seen[0] - margin <= interval[0] < interval[1] <= seen[1] + margin
    return {
        "mean": fmean(stats.trimboth(samples, trim)) if samples else None,
        "ci": interval or (None, None),
        "ci_supported": bool(is_inside) and len(samples) >= MIN_SEEDS_FOR_INTERVAL,
    }


def pooled(curves: Sequence[tuple[Array, Array]]) -> Array:
    """Return the x, the mean and the two ends of its interval, [4, points].

    It covers the stretch that every curve does: beyond it, the mean would be of other runs.
    The ends of a single curve's interval are NaN.
    """
    first = max((x[0] for x, _ in curves), default=1)
    last = min((x[-1] for x, _ in curves), default=0)
    if first > last:
        return np.empty((4, 0))
    grid = np.unique(np.linspace(first, last, POINTS))
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    mean = values.mean(0)
    n = len(curves)
    half_width = stats.t.ppf(0.975, n - 1) * values.std(0) / math.sqrt(max(n - 1, 1))
    return np.array([grid, mean, mean - half_width, mean + half_width])


def probability_of_improvement(first: Any, second: Any) -> Any:
    """Return P(x > y) + P(x = y) / 2, over all pairs. [..., n], [..., m] -> [...]."""
    signs = np.sign(np.expand_dims(first, -1) - np.expand_dims(second, -2))
    return (signs.mean((-2, -1)) + 1) / 2


def mann_whitney(first: Samples, second: Samples) -> float:
    """Return the two-sided p-value, by permutation where ties spoil the exact formula."""
    if min(len(first), len(second)) < 2:  # one seed says nothing of its group's spread
        return 1.0
    ranks = stats.rankdata([*first, *second])
    return _p_value(*(tuple(sorted(side)) for side in np.split(ranks, [len(first)])))


@lru_cache(maxsize=10_000)
def _p_value(first: Samples, second: Samples) -> float:
    is_exact = len({*first, *second}) == len(first) + len(second) <= _MAX_SAMPLES_FOR_EXACT
    method = "exact" if is_exact else stats.PermutationMethod(rng=np.random.default_rng(0))
    return float(stats.mannwhitneyu(first, second, method=method).pvalue)


def paired(first: Any, second: Any) -> dict[str, Any]:
    """Return the mean difference on shared episodes, its interval and its p-value.

    Each side is [seeds, episodes].
    An episode's own difficulty cancels out. What is left is the variance of the differences over
    the episodes, and that of each group's mean over its seeds, joined as in Welch's test.
    """
    gaps = np.mean(first, 0) - np.mean(second, 0)
    parts = [x for x in (gaps, np.mean(first, 1), np.mean(second, 1)) if len(x) > 1]
    return _welch(float(gaps.mean()), parts)


def difference(first: Samples, second: Samples) -> dict[str, Any]:
    """Return the difference of two means, with Welch's interval if each has two samples."""
    gap = fmean(first) - fmean(second)
    if min(len(first), len(second)) < 2:
        return {"mean": gap, "ci": (None, None)}
    return _welch(gap, [np.array(first), np.array(second)])


def _welch(gap: float, parts: Sequence[Array]) -> dict[str, Any]:
    """Return the interval and the p-value of a gap whose error comes from these samples' means."""
    variances = np.array([x.var(ddof=1) / len(x) for x in parts])
    if not variances.any():
        return {"mean": gap, "ci": (gap, gap), "p": float(gap == 0)}
    freedom = variances.sum() ** 2 / (variances**2 / [len(x) - 1 for x in parts]).sum()
    error = variances.sum() ** 0.5
    half_width = float(error * stats.t.ppf(0.975, freedom))
    p_value = 2 * stats.t.sf(abs(gap) / error, freedom)
    return {"mean": gap, "ci": (gap - half_width, gap + half_width), "p": float(p_value)}


def p_value_of_lead(
    leader: Samples, rival: Samples, extra_tuning: float = 1, on_episodes: float = 0
) -> float:
    """Return the p-value of a lead, before any correction for the number of rivals.

    A leader that has tried k times as many settings may have been luckier, so its p-value is
    multiplied by sqrt(k), which is enough in simulations. Seeds that share their episodes share
    their luck, so the p-value `on_episodes` counts too.
    """
    return math.sqrt(max(1, extra_tuning)) * max(mann_whitney(leader, rival), on_episodes)


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Correct p-values for their number.

    The k-th smallest of m is multiplied by m - k + 1, and none falls below an earlier one.
    """
    corrected: dict[str, float] = {}
    for name in sorted(p_values, key=p_values.__getitem__):
        scaled = (len(p_values) - len(corrected)) * p_values[name]
        corrected[name] = max([min(1.0, scaled), *corrected.values()])
    return corrected


def seeds_needed(first: Samples, second: Samples, level: float) -> int | None:
    """Return the seeds in each group for an 80% chance to show the gap, or None if it is too small.

    n = (z(1 - level / 2) + z(0.8))^2 * (var_1 + var_2) / gap^2, and a little more for ranks.
    """
    fewest = next(n for n in range(MIN_SEEDS_FOR_TEST, 99) if 2 / math.comb(2 * n, n) < level)
    if min(len(first), len(second)) < 2:
        return max(fewest, 5)
    gap = fmean(first) - fmean(second)
    if not gap:
        return None
    z = stats.norm.ppf(1 - level / 2) + stats.norm.ppf(_POWER)
    count = z**2 * (variance(first) + variance(second)) / gap**2 / _RANK_EFFICIENCY + 1
    return max(fewest, math.ceil(count)) if count <= _MAX_SEEDS else None


def judge(
    ranked: Mapping[str, Samples],
    unfinished: int = 0,
    at_their_best: Mapping[str, Samples] = {},
    tried: Mapping[str, int] = {},
    on_episodes: Mapping[str, float] = {},
) -> Verdict:
    """Decide whether the leader has won. `ranked` has each group's scores, the highest mean first.

    Cross-validated scores share their choice of a setting, and so can all be unlucky together.
    The leader's must therefore beat each rival `at_their_best`: its best setting, luck included.
    `tried` and `on_episodes` are for `p_value_of_lead`.
    """
    if not ranked:
        return Verdict("No run has a final score yet.")
    leader, *others = ranked
    scores = ranked[leader]
    rivals = {name: at_their_best.get(name, ranked[name]) for name in others}
    fewest = min(map(len, ranked.values()))
    p_values: dict[str, float] = {}
    still_to_come = "unfinished run" if unfinished == 1 else f"{unfinished} unfinished runs"

    def undecided(text: str, rival: str) -> Verdict:
        if unfinished:
            return Verdict(f"{text} Wait for the {still_to_come}.", None, p_values)
        count = seeds_needed(scores, ranked[rival], SIGNIFICANCE / len(rivals))
        if count is None:
            advice = f"Even {_MAX_SEEDS} seeds would hardly show so small a gap."
        else:
            count = max(count, fewest + 2)
            advice = f"If the gap is real, about {count} seeds in each group would show it."
        return Verdict(f"{text} {advice}", None, p_values, count)

    if fewest < MIN_SEEDS_FOR_TEST:
        text = (
            f"Too few seeds to tell: a group has only {fewest}. "
            f"A comparison needs at least {MIN_SEEDS_FOR_TEST} in each, and 10 is better."
        )
        return undecided(text, others[0]) if others else Verdict(text)
    if not others:
        return Verdict("There is only one group, so nothing to compare.")
    for name, rival in rivals.items():
        extra_tuning = tried.get(leader, 1) / tried.get(name, 1)
        p_values[name] = p_value_of_lead(scores, rival, extra_tuning, on_episodes.get(name, 0))
    p_values = holm(p_values)
    for name, rival in rivals.items():
        if len({*scores, *rival}) == 1:
            text = (
                f"No winner: every seed of {leader} and {name} scored the same. "
                "Compare them --by area, or use another budget."
            )
            return Verdict(text, None, p_values)
        if on_episodes.get(name, 0) >= SIGNIFICANCE > mann_whitney(scores, rival):
            text = (
                f"Too few episodes to tell {leader} from {name}: its lead could be due to the "
                f"shared ones (p = {p_values[name]:.2g}). Raise eval.episodes."
            )
            return Verdict(text, None, p_values)
        if p_values[name] >= SIGNIFICANCE or probability_of_improvement(scores, rival) <= 0.5:
            text = (
                f"Too few seeds to tell {leader} from {name}: its lead could be luck "
                f"(p = {p_values[name]:.2g})."
            )
            return undecided(text, name)
    test = f"p < {SIGNIFICANCE} against each"
    if len(rivals) > 1:
        test += f", corrected for {len(rivals)} tests"
    if unfinished:
        text = f"{leader} leads ({test}), but the {still_to_come} could change that."
        return Verdict(text, None, p_values)
    return Verdict(f"{leader} wins: it beats every other group ({test}).", leader, p_values)
