"""The statistics of one environment's groups, and what they allow one to say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from rlgrad.report import intervals
from rlgrad.report.curves import Band, pooled
from rlgrad.report.groups import Group

_SIGNIFICANCE = 0.05
_FEWEST_SEEDS = 4  # three against three can never reach that level


@dataclass(frozen=True)
class Comparison:
    environment: str
    groups: list[Group]  # the best first, and those without a score last
    rows: list[dict[str, Any]]  # for the groups with a score
    verdict: str


def compare(groups: Sequence[Group], minimize: bool) -> list[Comparison]:
    environments = dict.fromkeys(group.environment for group in groups)
    return [
        _compare(name, [group for group in groups if group.environment == name], minimize)
        for name in environments
    ]


def band(group: Group, axis: str) -> Band | None:
    """Of the runs that count, or while there are none, of those that are under way."""
    runs = group.scored or [run for run in group.runs if not run.failed]
    curves = [run.curves[axis] for run in runs if axis in run.curves]
    return pooled(curves) if curves else None


def _compare(environment: str, groups: list[Group], minimize: bool) -> Comparison:
    ranked = [group for group in groups if group.scores]
    ranked.sort(key=lambda group: fmean(group.scores), reverse=not minimize)
    rows = []
    for group in ranked:
        rival = next((other for other in ranked if other is not group), None)
        chance = _chance_to_win(group, rival, minimize) if rival else None
        rows.append(_row(group) | {"best_other": rival and rival.name, "beats_best_other": chance})
    unscored = [group for group in groups if not group.scores]
    return Comparison(environment, ranked + unscored, rows, _verdict(ranked, minimize))


def _chance_to_win(group: Group, rival: Group, minimize: bool) -> float:
    chance = intervals.chance_to_beat(group.scores, rival.scores)
    return 1 - chance if minimize else chance


def _row(group: Group) -> dict[str, Any]:
    scores, summaries = group.scores, [run.summary for run in group.scored]
    solved = [summary.get("solved") or {} for summary in summaries]

    def median_to_solve(unit: str) -> float | None:
        """A run that never solved counts as slower than all that did."""
        middle: float = median(moment.get(unit, math.inf) for moment in solved)
        return middle if math.isfinite(middle) else None

    return {
        "name": group.name,
        "environment": group.environment,
        "runs": len(scores),
        "failed": sum(run.failed for run in group.runs),
        "mean": fmean(scores),
        "ci": intervals.mean_interval(scores) or (None, None),
        "iqm": intervals.interquartile_mean(scores),
        "iqm_ci": intervals.interquartile_interval(scores) or (None, None),
        "steps": median(summary.get("steps", 0) for summary in summaries),
        "solved": sum(map(bool, solved)),
        "steps_to_solve": median_to_solve("steps"),
        "seconds_to_solve": median_to_solve("seconds"),
        "seeds": [run.settings.get("seed") for run in group.scored],
        "scores": scores,
    }


def _verdict(ranked: list[Group], minimize: bool) -> str:
    if not ranked:
        return "No run has a final score yet."
    leader, *others = ranked
    fewest = min(len(group.scores) for group in ranked)
    if fewest < _FEWEST_SEEDS:
        return (
            f"Too few seeds to tell: a group has only {fewest}. "
            f"A comparison needs at least {_FEWEST_SEEDS} in each, and 10 is better."
        )
    if not others:
        return "There is only one group, so nothing to compare."
    for other in others:
        if len({*leader.scores, *other.scores}) == 1:
            return (
                f"No winner: every seed of {leader.name} and {other.name} scored the same. "
                "See how soon they solved, or use a smaller budget."
            )
        is_ahead = _chance_to_win(leader, other, minimize) > 0.5
        p = intervals.luck_p_value(leader.scores, other.scores)
        if p >= _SIGNIFICANCE or not is_ahead:
            return (
                f"Too few seeds to tell {leader.name} from {other.name}: "
                f"its lead could be luck (p = {p:.2g}). Run more seeds."
            )
    if missing := sum(run.score is None for group in ranked for run in group.runs):
        return (
            f"{leader.name} leads among the finished runs (p < {_SIGNIFICANCE} against each other "
            f"group), but the {missing} that failed or did not finish could change that."
        )
    return f"{leader.name} wins: it beats every other group (p < {_SIGNIFICANCE} against each)."
