"""The statistics of one environment's groups, and what they allow one to say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np

from rlgrad.report import intervals
from rlgrad.report.commands import add_seeds
from rlgrad.report.curves import Band, pooled
from rlgrad.report.groups import Group
from rlgrad.report.intervals import Interval
from rlgrad.report.runs import Run
from rlgrad.report.verdict import judge

_FEWEST_FOR_AN_INTERVAL = 3
_OVERSHOOT = 0.1  # of the range of scores: an interval that reaches further says nothing


@dataclass(frozen=True)
class Comparison:
    environment: str
    groups: list[Group]  # the best first, and those without a score last
    rows: list[dict[str, Any]]  # for the groups with a score
    verdict: str
    winner: str | None
    seeds_needed: int | None
    command: str | None  # that adds them


def rescore(runs: Sequence[Run], by: str) -> int:
    """Scores one environment's finished runs by `area` or `solved`. Returns the steps covered.

    An area covers the steps that all have. A run that never solved counts as the longest one.
    """
    finished = [run for run in runs if run.summary.get("status") == "finished"]
    lengths = [run.summary.get("steps", 0) for run in finished]
    steps = min(lengths, default=0) if by == "area" else max(lengths, default=0)
    for run in finished:
        is_repeat = run.left_out and run.score is not None
        if by == "solved":
            run.score = float(run.solved["steps"] if run.solved else steps)
        else:
            run.score = float(np.interp(steps, *run.area) / steps) if run.area and steps else None
        if not is_repeat:
            run.left_out = "has no curve" if run.score is None else None
    return int(steps)


def seen_range(runs: Sequence[Run], metric: str | None, with_scores: bool = True) -> Interval:
    """Of the scores and of that metric's curves. No true mean is likely to lie far outside it."""
    values = [run.score for run in runs if with_scores and run.score is not None]
    for curve in (run.curves[metric]["steps"][1] for run in runs if metric in run.curves):
        values += [curve.min(), curve.max()]
    return float(min(values, default=0)), float(max(values, default=0))


def is_supported(interval: Sequence[float | None], seeds: int, seen: Interval) -> bool:
    (low, high), margin = interval, _OVERSHOOT * (seen[1] - seen[0])
    if low is None or high is None or low == high or seeds < _FEWEST_FOR_AN_INTERVAL:
        return False
    return seen[0] - margin <= low and high <= seen[1] + margin


def band(group: Group, axis: str, metric: str) -> Band | None:
    """Of the runs that count, or while there are none, of those that are under way."""
    runs = group.scored or [run for run in group.runs if not run.failed]
    curves = [curve for run in runs if (curve := run.curves.get(metric, {}).get(axis))]
    return pooled(curves) if curves else None


def compare(
    groups: Sequence[Group], minimize: bool, seen: Interval, metrics: Sequence[str]
) -> Comparison:
    """`metrics` are shown beside the score."""
    ranked = [group for group in groups if group.scores]
    ranked.sort(key=lambda group: fmean(group.scores), reverse=not minimize)
    scores = {group.name: [-s if minimize else s for s in group.scores] for group in ranked}
    missing = sum(run.score is None for group in ranked for run in group.runs)
    at_their_best = {group.name: group.tuning["best_scores"] for group in ranked if group.tuning}
    tried = {group.name: group.tuning["tried"] for group in ranked if group.tuning}
    verdict, rows = judge(scores, missing, at_their_best, tried), []
    everyone = [run for group in groups for run in group.runs]
    ranges = {metric: seen_range(everyone, metric, with_scores=False) for metric in metrics}
    for group in ranked:
        rival = next((other.name for other in ranked if other is not group), None)
        chance = intervals.chance_to_beat(scores[group.name], scores[rival]) if rival else None
        row = _row(group)
        row |= {"best_other": rival, "beats_best_other": chance}
        row |= {f"{k}_supported": is_supported(row[k], row["runs"], seen) for k in ("ci", "iqm_ci")}
        row["p_against_best"] = verdict.p_values.get(group.name)
        row["metrics"] = {metric: _beside(group, metric, ranges[metric]) for metric in metrics}
        row |= {key: group.tuning[key] for key in ("best", "tried") if group.tuning}
        rows.append(row | {"findings": group.findings})
    command = add_seeds(ranked, verdict.seeds_needed) if verdict.seeds_needed else None
    ordered = ranked + [group for group in groups if not group.scores]
    outcome = verdict.text, verdict.winner, verdict.seeds_needed
    return Comparison(groups[0].environment, ordered, rows, *outcome, command)


def _beside(group: Group, metric: str, seen: Interval) -> dict[str, Any]:
    values = [run.finals[metric] for run in group.scored if metric in run.finals]
    interval = intervals.mean_interval(values) or (None, None)
    mean, supported = fmean(values) if values else None, is_supported(interval, len(values), seen)
    return {"mean": mean, "ci": interval, "ci_supported": supported}


def _row(group: Group) -> dict[str, Any]:
    scores, summaries = group.scores, [run.summary for run in group.scored]
    solved = [run.solved or {} for run in group.scored]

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
