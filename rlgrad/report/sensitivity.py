"""How the score depends on swept keys: `--against`, and the trials of a search."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from scipy import stats

from rlgrad.report.comparison import is_supported
from rlgrad.report.groups import Group, differing_settings, families
from rlgrad.report.intervals import Interval, mean_interval
from rlgrad.report.settings import short, show, shown

_FEWEST_TRIALS = 8


@dataclass(frozen=True)
class Sensitivity:
    environment: str
    keys: Sequence[str]
    # By the name of each set of groups. A point has `values`, `mean`, `ci` and `runs`.
    lines: dict[str, list[dict[str, Any]]]
    importance: dict[str, float] | None = None  # only for a search


def against(groups: Sequence[Group], keys: Sequence[str], seen: Interval) -> Sensitivity:
    """A search varies all its keys at once, so its trials are one set of scattered points."""
    lines = {
        name: sorted((_point(g, keys, seen) for g in members if g.scores), key=_order)
        for name, members in families(groups, {*keys, *searched_keys(groups)}).items()
    }
    lines = {name: line for name, line in lines.items() if line}
    return Sensitivity(groups[0].environment, keys, lines, {} if searched_keys(groups) else None)


def trials(groups: Sequence[Group], seen: Interval) -> Sensitivity | None:
    found = [group for group in groups if _is_trial(group) and group.scores]
    if not (keys := searched_keys(found)):
        return None
    points = [_point(group, keys, seen) for group in found]
    means = [point["mean"] for point in points]
    shares = {
        short(key): importance([point["values"][place] for point in points], means)
        for place, key in enumerate(keys if len(points) >= _FEWEST_TRIALS else ())
    }
    ordered = dict(sorted(shares.items(), key=lambda item: -item[1]))
    return Sensitivity(groups[0].environment, keys, {"trials": points}, ordered)


def searched_keys(groups: Sequence[Group]) -> list[str]:
    return differing_settings([group for group in groups if _is_trial(group)])


def importance(values: Sequence[Any], scores: Sequence[float]) -> float:
    """The share of the variance of the scores' ranks that one key explains by itself.

    It is the adjusted R^2 of a parabola in the key's ranks, or of one mean for each of its names.
    """
    y = stats.rankdata(scores)
    if is_numeric(values):
        terms = np.vander(stats.rankdata(values) / len(y), 3)
    else:
        names = np.array(list(map(show, values)))
        terms = (names[:, None] == np.unique(names)).astype(float)
    weights, _, rank, _ = np.linalg.lstsq(terms, y)
    if rank >= len(y) or not y.var():
        return 0.0
    unexplained = ((y - terms @ weights) ** 2).sum() / (len(y) - rank)
    return max(0.0, float(1 - unexplained / y.var(ddof=1)))


def is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _is_trial(group: Group) -> bool:
    return group.runs[0].path.name.startswith("trial=")


def _point(group: Group, keys: Sequence[str], seen: Interval) -> dict[str, Any]:
    settings, interval = group.settings, mean_interval(group.scores) or (None, None)
    return {
        "values": [
            settings[key] if is_numeric([settings.get(key)]) else shown(settings, key)
            for key in keys
        ],
        "mean": fmean(group.scores),
        "ci": interval,
        "ci_supported": is_supported(interval, len(group.scores), seen),
        "runs": len(group.scores),
        "scores": group.scores,
    }


def _order(point: dict[str, Any]) -> list[tuple[bool, Any]]:
    return [(isinstance(value, str), value) for value in point["values"]]
