"""One result across several environments, as in Agarwal et al. 2021.

Each function takes one array of normalised scores for each environment. Every environment counts
equally, however many seeds it has.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from rlgrad.report.baselines import Baselines, baseline_of
from rlgrad.report.curves import Array
from rlgrad.report.groups import Group
from rlgrad.report.intervals import Interval
from rlgrad.report.settings import environment_name

_RESAMPLES = 2000
_FEWEST_SEEDS = 3
_THRESHOLDS = 60
_MOST_METHODS_PAIRED = 6  # beyond that, only the best is set against each other one


@dataclass(frozen=True)
class Aggregate:
    environments: list[str]
    rows: list[dict[str, Any]]  # the best first
    improvements: list[dict[str, Any]]
    thresholds: list[float]  # of each row's `profile`


def pooled_iqm(scores: Sequence[Array]) -> Array:
    """The mean of all N scores, less floor(N / 4) at each end. [..., n] -> [...]."""
    values = np.concatenate(scores, axis=-1)
    weights = np.concatenate([np.full(s.shape[-1], 1 / s.shape[-1] / len(scores)) for s in scores])
    order, cut = values.argsort(-1), len(weights) // 4 / len(weights)
    kept = np.diff(weights[order].cumsum(-1).clip(cut, 1 - cut), prepend=cut)
    result: Array = (np.take_along_axis(values, order, -1) * kept).sum(-1) / (1 - 2 * cut)
    return result


def improvement(first: Sequence[Array], second: Sequence[Array]) -> Array:
    """The mean over environments of P(x > y) + P(x = y) / 2. [..., n], [..., m] -> [...]."""
    pairs = zip(first, second, strict=True)
    signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
    result: Array = (np.mean(signs, axis=0) + 1) / 2
    return result


def profile(scores: Sequence[Array], thresholds: Array) -> Array:
    """For each threshold, the share of the runs that scored more."""
    result: Array = np.mean([(some > thresholds[:, None]).mean(1) for some in scores], axis=0)
    return result


def stratified_interval(
    statistic: Callable[..., Array], *samples: Sequence[Array]
) -> Interval | None:
    """A 95% bootstrap interval that draws seeds anew within each environment.

    With few seeds the plain one is too narrow. So it is widened by sqrt(n / (n - 1)), which is
    what resampling takes from the deviation, and by Student's quantile over the normal one.
    """
    counts = [len(some) for scores in samples for some in scores]
    if (n := min(counts)) < _FEWEST_SEEDS:
        return None
    random = np.random.default_rng(0)
    drawn = [
        [random.choice(some, (_RESAMPLES, len(some))) for some in scores] for scores in samples
    ]
    centre, ends = statistic(*samples), np.quantile(statistic(*drawn), [0.025, 0.975])
    freedom = (n - 1) * max(1, len(counts) // 3)  # only the middle environments decide an IQM
    widening = np.sqrt(n / (n - 1)) * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975)
    low, high = centre + widening * (ends - centre)
    return float(low), float(high)


def aggregate(
    environments: Sequence[Sequence[Group]], baselines: Baselines
) -> tuple[Aggregate | None, list[str]]:
    """Of the groups whose name is found in every environment. Also notes on what is left out."""
    scores, lacking = {}, []
    for groups in environments:
        title = groups[0].environment
        if ends := baseline_of([title, environment_name(groups[0].settings)], baselines):
            scores[title] = {
                group.name.removeprefix(group.prefix): (np.array(group.scores) - ends[0])
                / (ends[1] - ends[0])
                for group in groups
                if group.scores
            }
        else:
            lacking.append(title)
    notes = [
        f"The result across environments needs a random and a reference score for "
        f"{', '.join(lacking)}. Give them with --baselines FILE.csv."
    ] * bool(lacking)
    if len(scores) < 2:
        return None, notes
    names = dict.fromkeys(name for methods in scores.values() for name in methods)
    methods = {
        n: [some[n] for some in scores.values()]
        for n in names
        if all(n in s for s in scores.values())
    }
    if partial := [name for name in names if name not in methods]:
        notes.append(f"Not run in every environment, so not aggregated: {'; '.join(partial)}.")
    return (_aggregate(list(scores), methods) if methods else None), notes


def _aggregate(environments: list[str], methods: dict[str, list[Array]]) -> Aggregate:
    every = np.concatenate([some for scores in methods.values() for some in scores])
    thresholds = np.linspace(min(0, every.min()), every.max(), _THRESHOLDS)
    ranked = sorted(methods, key=lambda name: -pooled_iqm(methods[name]))
    rows = [
        {
            "name": name,
            "runs": sum(map(len, methods[name])),
            "iqm": float(pooled_iqm(methods[name])),
            "iqm_ci": stratified_interval(pooled_iqm, methods[name]) or (None, None),
            "mean": float(np.mean([some.mean() for some in methods[name]])),
            "median": float(np.median([some.mean() for some in methods[name]])),
            "scores": dict(zip(environments, (s.tolist() for s in methods[name]), strict=True)),
            "profile": profile(methods[name], thresholds).tolist(),
        }
        for name in ranked
    ]
    improvements = []
    for first, second in combinations(ranked, 2):
        if len(ranked) <= _MOST_METHODS_PAIRED or first == ranked[0]:
            interval = stratified_interval(improvement, methods[first], methods[second])
            chance = float(improvement(methods[first], methods[second]))
            ends = np.clip(interval, 0, 1).tolist() if interval else (None, None)
            improvements.append(
                {"first": first, "second": second, "probability": chance, "ci": ends}
            )
    return Aggregate(environments, rows, improvements, thresholds.tolist())
