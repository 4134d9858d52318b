"""How the score depends on the swept keys."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from rlgrad.config.types import Row
from rlgrad.report.groups import Group, differing_settings, families
from rlgrad.report.intervals import Interval
from rlgrad.report.ranking import Comparison, statistics
from rlgrad.report.rows import Question
from rlgrad.report.settings import is_number
from rlgrad.runs.names import scalar, short, show

_MIN_TRIALS = 8


class Sensitivity(NamedTuple):
    """How the score depends on some keys."""

    environment: str
    keys: list[str]
    lines: dict[str, list[Row]]  # the points of each set of groups
    importance: dict[str, float] | None  # only for a search


def against_keys(
    title: str, groups: list[Group], keys: list[str], seen: Interval, question: Question
) -> Iterator[Sensitivity]:
    """Yield the score against the keys, with a line for each set of otherwise equal groups.

    A search varies all its keys at once, so its trials are one set of scattered points.
    """
    searched = differing_settings(_trials(groups))
    lines = {}
    for method, members in families(groups, keys + searched).items():
        if points := [_point(group, keys, seen, question) for group in members if group.scores]:
            points.sort(key=lambda point: list(map(sort_key, point["values"])))
            lines[groups[0].prefix + method] = points
    if lines:
        yield Sensitivity(title, keys, lines, {} if searched else None)


def against_each_key(comparisons: list[Comparison], question: Question) -> list[list[Sensitivity]]:
    """Return the score against each key that the groups' names show, in each environment."""
    by_key: dict[str, list[Sensitivity]] = {}
    for each in comparisons:
        groups = [g for g in each.groups if not g.settings["policy"] and not _is_trial(g)]
        named = {word.partition("=")[0] for group in groups for word in group.method.split()}
        for key in differing_settings(groups):
            if short(key) in named:
                found = against_keys(each.environment, groups, [key], each.seen, question)
                by_key.setdefault(key, []).extend(found)
    return [found for found in by_key.values() if found]


def search_results(
    title: str, groups: list[Group], seen: Interval, question: Question
) -> Iterator[Sensitivity]:
    """Yield the trials of a search, if there was one, with the importance of each key."""
    trials = _trials(groups)
    if keys := differing_settings(trials):
        points = [_point(group, keys, seen, question) for group in trials]
        means = [point["mean"] for point in points]
        shares = {
            short(key): importance([point["values"][index] for point in points], means)
            for index, key in enumerate(keys)
            if len(points) >= _MIN_TRIALS
        }
        ordered = dict(sorted(shares.items(), key=lambda item: -item[1]))
        yield Sensitivity(title, keys, {"trials": points}, ordered)


def importance(values: list[Any], scores: list[float]) -> float:
    """Return the share of the variance of the scores' ranks that one key explains by itself.

    It is the adjusted R^2 of a parabola in the key's ranks, or of one mean for each of its names.
    """
    y = stats.rankdata(scores)
    if all(map(is_number, values)):
        terms = np.vander(stats.rankdata(values) / len(y), 3)
    else:
        terms = np.array([[a == b for b in set(values)] for a in values], float)
    weights, _, rank, _ = np.linalg.lstsq(terms, y)
    if rank >= len(y) or not y.var():
        return 0.0
    unexplained = ((y - terms @ weights) ** 2).sum() / (len(y) - rank)
    return max(0.0, float(1 - unexplained / y.var(ddof=1)))


def sort_key(value: Any) -> tuple[bool, Any]:
    """Return a key that sorts numbers before text."""
    return isinstance(value, str), value


def _trials(groups: list[Group]) -> list[Group]:
    return [group for group in groups if group.scores and _is_trial(group)]


def _is_trial(group: Group) -> bool:
    return group.runs[0].path.name.startswith("trial=")


def _point(group: Group, keys: list[str], seen: Interval, question: Question) -> Row:
    values = [scalar(group.settings, key) for key in keys]
    return {
        "values": [v if is_number(v) else show(v) for v in values],
        **statistics(group, question, seen),
    }
