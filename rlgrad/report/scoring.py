"""Giving each run its score, and its place beside the limits and the rules of its environment."""

from collections.abc import Container, Sequence
from itertools import product
from statistics import fmean

import numpy as np

from rlgrad.report.groups import Group, all_runs, ranked
from rlgrad.report.intervals import Interval
from rlgrad.report.rows import AXES, RETURN, Question, Run
from rlgrad.system.text import number

LOSES_TO_RULE = "loses_to_rule"


def seen_range(runs: list[Run], metrics: Container[str], scores: Sequence[float] = ()) -> Interval:
    """Return the range of those metrics' curves and of these scores.

    No true mean is likely to lie far outside it.
    """
    curves = [y for run in runs for (metric, _), (_, y) in run.curves.items() if metric in metrics]
    values = np.concatenate([scores, *curves])
    return (values.min(), values.max()) if len(values) else (0, 0)


def give_scores(
    groups: list[Group], question: Question, baseline: Interval | None
) -> tuple[Interval, list[str]]:
    """Score the runs of one environment. Return the range that was seen, and notes on the method.

    This is the one place that deals with failed runs. Each gets the worst score that was seen, and
    its curve stays there from the failure on, so whatever is made from scores or curves counts it.
    """
    runs = all_runs(groups)
    metric = question.curves[0]
    _draw_levels(runs, question)
    shortest = min((run.steps for run in runs if run.steps and not run.problem), default=0)
    longest = max(run.steps for run in runs)
    grid = np.linspace(0, shortest, 1000)
    scores = [baseline[0]] if baseline else []
    for run in runs:
        score = run.finals.get(question.metric)
        if question.by == "area":
            score = np.interp(grid, *run.fine_curve).mean() if run.fine_curve else None
        if score is not None:
            scores.append(score)
        if question.by == "solved":
            score = run.solved["steps"] if run.solved else longest
        if score is None and not run.problem:
            run.problem = f"has no {question.score_name}: try --metric {RETURN}"
        run.score = score if run.counts else None

    seen = seen_range(runs, (metric, question.metric), scores)
    worst = max(seen) if question.minimize else min(seen)
    failures = [run for run in runs if run.failed]
    for axis in AXES:
        key = metric, axis
        end = max((run.curves[key][0][-1] for run in runs if key in run.curves), default=0)
        for run in failures:
            x, y = run.curves.get(key, ([0], [worst]))
            run.curves[key] = np.r_[x, x[-1], end], np.r_[y, worst, worst]
            run.score = longest if question.by == "solved" else worst
            run.solved = None

    notes = []
    if question.by == "solved":
        notes.append(f"A run that failed or never solved counts as {longest:,} steps.")
        seen = 0, longest
    else:
        if question.by == "area":
            notes.append(
                f"The area covers the first {shortest:,} steps, which all finished runs have."
            )
        if failures:
            notes.append(
                f"A failed run counts as {worst:.4g}, the worst of all runs and random play."
            )
    if limits_of(runs):
        notes.append("A run that is within its limits ranks above every run that is not.")
    _give_merits(runs, question.sign, seen)
    _tell_of_better_rule(groups)
    return seen, [groups[0].prefix + note for note in notes]


def limits_of(runs: list[Run]) -> dict[str, float]:
    """Return the loosest limit that any of the runs has on each cost."""
    limits: dict[str, float] = {}
    for run in runs:
        for key, result in run.constraints.items():
            limits[key] = max(result["limit"], limits.get(key, -np.inf))
    return limits


def _give_merits(runs: list[Run], sign: int, seen: Interval) -> None:
    """Turn each score so that higher is better, and put runs beyond a limit below all others.

    The penalty is so large that groups rank by their share of runs within the limits, and only
    then by their mean.
    """
    limits = limits_of(runs)
    penalty = (seen[1] - seen[0] or 1) * (len(runs) ** 2 + 1)
    for run in runs:
        run.is_within = all(_meets(run, key, limit) for key, limit in limits.items())
        if run.score is not None:
            run.merit = sign * run.score - (0 if run.is_within else penalty)


def _meets(run: Run, key: str, limit: float) -> bool:
    """A run without a limit of its own, such as a rule, is held to that of the others."""
    if run.failed:
        return False
    if key in run.constraints:
        return bool(run.constraints[key]["met"])
    cost = run.cost(key)
    return cost is not None and cost <= limit


def _tell_of_better_rule(groups: list[Group]) -> None:
    """Add a finding to each trained run that ranks below the best hand-written rule."""
    rules = [g for g in groups if g.scores and g.settings["policy"] not in (None, "random")]
    if not rules:
        return
    rule = ranked(rules)[0]
    for run in all_runs(groups):
        if run.problem or run.settings["policy"] or run.merit is None:
            continue
        if run.merit < fmean(rule.merits):
            breach = "" if run.is_within else " beyond the limits"
            message = (
                f"It loses to the rule {rule.settings['policy']}, with {number(run.score)}{breach} "
                f"against {number(fmean(rule.scores))}. Try a larger train.total_steps, or start "
                f"from the rule with imitate.policy={rule.settings['policy']}."
            )
            run.findings.append({"code": LOSES_TO_RULE, "level": "warning", "message": message})


def _draw_levels(runs: list[Run], question: Question) -> None:
    """Give each fixed policy level lines for curves, as long as the longest of the others."""
    for metric, axis in product(question.curves, AXES):
        ends = (run.curves[metric, axis][0][-1] for run in runs if (metric, axis) in run.curves)
        x = np.array([0, max(ends, default=0) or 1])
        for run in runs:
            if run.settings["policy"] and metric in run.finals:
                run.curves[metric, axis] = x, np.full(2, run.finals[metric])
                run.fine_curve = run.fine_curve or run.curves[metric, axis]
