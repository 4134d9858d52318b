"""Ranking the groups of one environment: their figures, the verdict, tiers and the baseline."""

import re
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from rlgrad.config.types import Row, Settings
from rlgrad.report.groups import Group, all_runs, differing_settings, ranked, split
from rlgrad.report.intervals import (
    MIN_SEEDS_FOR_TEST,
    SIGNIFICANCE,
    Interval,
    Verdict,
    difference,
    estimate,
    holm,
    judge,
    p_value_of_lead,
    paired,
    probability_of_improvement,
)
from rlgrad.report.more_seeds import MoreSeeds, more_seeds
from rlgrad.report.progress import Progress
from rlgrad.report.rows import AXES, EVALUATION, Question, Run
from rlgrad.report.scoring import limits_of, seen_range
from rlgrad.report.settings import check_conditions, meets
from rlgrad.runs.names import scalar, short

_MAX_NAMES_IN_A_SENTENCE = 4


class Comparison(NamedTuple):
    """The ranking of one environment."""

    environment: str
    groups: list[Group]  # the best first, and those without a score last
    rows: list[Row]  # for the groups with a score
    verdict: Verdict
    more_seeds: MoreSeeds | None
    baseline: Group | None
    seen: Interval  # the range of all scores and curves

    @property
    def best_run(self) -> Run | None:
        """The best run of the leading group, unless all of them failed."""
        runs = [run for run in self.groups[0].counted if not run.failed]
        return max(runs, key=lambda run: run.merit or 0, default=None)


def compare_groups(
    title: str,
    groups: list[Group],
    question: Question,
    best_over: list[str],
    seen: Interval,
    baseline: Group | None,
    sweeps: Sequence[Progress],
) -> Comparison:
    """Rank the groups, whose runs have their scores. No one wins while a sweep has more to do."""
    groups = ranked(groups)
    scored = [group for group in groups if group.scores]
    tests = _Tests(scored, question)
    unfinished = sum(
        not run.counts and (run.is_unfinished or bool(group.scores))
        for group in groups
        for run in group.runs
    )
    unfinished += sum(len(sweep.unstarted) + sweep.trials_to_come for sweep in sweeps)
    verdict = tests.verdict(unfinished)
    if all(run.failed for run in all_runs(groups)):
        verdict = Verdict("Every run so far has failed.")
    tiers = tests.tiers()
    if len(tiers) > 1 and len(tiers[0]) > 1:
        verdict = verdict._replace(text=verdict.text + tests.what_all_beat(tiers[0]))
    tier_of = {group.name: place for place, tier in enumerate(tiers, 1) for group in tier}
    beside_baseline = tests.beside(baseline) if baseline else {}

    runs = all_runs(groups)
    keys = differing_settings(groups)
    limits = limits_of(runs)
    ranges = {metric: seen_range(runs, [metric]) for metric in question.metrics[1:]}
    rows = []
    for group in scored:
        rival = next((other for other in scored if other is not group), None)
        row = {
            "name": group.name,
            "method": group.method,
            "environment": title,
            **_figures(group, question, seen),
            "tier": tier_of[group.name],
            "best_other": rival and rival.name,
            "beats_best_other": rival and probability_of_improvement(group.merits, rival.merits),
            "p_against_best": verdict.p_values.get(group.method),
            "paired": None if group is scored[0] else tests.paired(group, scored[0]),
            "baseline": beside_baseline.get(group.name),
            "within_limits": sum(run.is_within for run in group.counted) if limits else None,
            "costs": {key: _cost(group, key, limit) for key, limit in limits.items()},
            "metrics": {},
            "findings": findings(group),
            "tags": group.tags,
            "notes": group.notes,
            "settings": {key: group.settings.get(key) for key in keys},
        }
        for metric, metric_range in ranges.items():
            finals = [run.finals[metric] for run in group.counted if metric in run.finals]
            row["metrics"][metric] = estimate(finals, metric_range)
        if best_over:
            row["best"] = {short(key): scalar(group.settings, key) for key in best_over}
            row["tried"] = len(group.tried)
        rows.append(row)
    if verdict.winner:
        verdict = verdict._replace(winner=scored[0].name)
    more = None
    if verdict.seeds_needed:
        in_doubt = [g for g in scored if g in tiers[0] or len(g.scores) < MIN_SEEDS_FOR_TEST]
        more = more_seeds(in_doubt, verdict.seeds_needed, sweeps)
    return Comparison(title, groups, rows, verdict, more, baseline, seen)


def find_baseline(
    groups: list[Group], wish: Sequence[str], is_a_name: bool, configs: Sequence[Settings]
) -> Group | None:
    """Return the scored group of that name, or else the best that meets those conditions.

    `configs` are those of all runs, among which a mistyped condition is found out.
    """
    scored = ranked(group for group in groups if group.scores)
    if is_a_name or not wish:
        return next((group for group in scored if group.method == " ".join(wish)), None)
    conditions = re.split(r" (?=[\w.]+=)", " ".join(wish))
    wanted = check_conditions("--baseline", conditions, configs)
    return next((group for group in scored if meets(group.settings, wanted)), None)


def statistics(group: Group, question: Question, seen: Interval) -> Row:
    """Return a group's scores, with their mean and its interval, and how the agents acted."""
    return {
        "runs": len(group.scores),
        "failed": group.failed,
        "scores": group.scores,
        **estimate(group.scores, seen),
        "actions": question.actions(group.counted),
    }


def findings(group: Group) -> list[Row]:
    """Return one of each code, a warning before a note, with the number of runs that have it."""
    found = [(each, run.path) for run in group.runs for each in run.findings]
    found.sort(key=lambda pair: pair[0]["level"] != "warning")
    alike = split(found, lambda pair: pair[0]["code"])
    return [pairs[0][0] | {"runs": len({path for _, path in pairs})} for pairs in alike]


def _figures(group: Group, question: Question, seen: Interval) -> Row:
    runs = group.counted
    middle_half = estimate(group.scores, seen, trim=0.25)
    has_target = question.target is not None or any(run.has_target for run in runs)
    row = {
        **statistics(group, question, seen),
        "iqm": middle_half["mean"],
        "iqm_ci": middle_half["ci"],
        "iqm_ci_supported": middle_half["ci_supported"],
        "steps": median(run.steps for run in runs),
        "has_target": has_target,
        "solved": sum(bool(run.solved) for run in runs),
        "seeds": [run.seed for run in runs],
    }
    for unit in AXES:  # a run that never solved counts as slower than all that did
        middle = median(run.solved[unit] if run.solved else np.inf for run in runs)
        row[f"{unit}_to_solve"] = middle if middle < np.inf else None
    return row


def _cost(group: Group, key: str, loosest_limit: float) -> Row:
    costs = [cost for run in group.counted if (cost := run.cost(key)) is not None]
    limit = limits_of(group.counted).get(key, loosest_limit)
    return {"limit": limit, "mean": float(np.mean(costs)) if costs else None, "costs": costs}


class _Tests:
    """The significance tests between the groups of one ranking, which are given best first."""

    def __init__(self, groups: list[Group], question: Question) -> None:
        self._groups = groups
        runs = [run for group in groups for run in group.counted]
        episodes = {(run.settings["eval.seed"], run.settings["eval.episodes"]) for run in runs}
        self._share_episodes = (
            question.by == "final"
            and question.metric == EVALUATION
            and len(episodes) == 1
            and None not in episodes.pop()
            and not any(run.failed for run in runs)
        )

    def paired(self, first: Group, second: Group) -> Row | None:
        """Return the difference episode by episode, if all runs have played the same ones."""
        if not self._share_episodes:
            return None
        sides = ([run.evaluation["returns"] for run in g.counted] for g in (first, second))
        return paired(*sides)

    def _p_on_episodes(self, first: Group, second: Group) -> float:
        if not all(run.is_within for run in first.counted + second.counted):
            return 0  # the limits decide between these two, and not the returns
        pair = self.paired(first, second)
        return pair["p"] if pair else 0

    def verdict(self, unfinished: int) -> Verdict:
        """Return whether the first group has won, in words that leave the environment out."""
        tuned = [group for group in self._groups if group.tried]
        return judge(
            {group.method: group.merits for group in self._groups},
            unfinished,
            {group.method: group.tried[0].merits for group in tuned},
            {group.method: len(group.tried) for group in tuned},
            {g.method: self._p_on_episodes(self._groups[0], g) for g in self._groups[1:]},
        )

    def _p_value(self, better: Group, worse: Group) -> float:
        rival = worse.tried[0].merits if worse.tried else worse.merits
        if probability_of_improvement(better.merits, rival) <= 0.5:
            return 1.0
        extra_tuning = len(better.tried) / len(worse.tried) if worse.tried else 1
        on_episodes = self._p_on_episodes(better, worse)
        return p_value_of_lead(better.merits, rival, extra_tuning, on_episodes)

    def _beaten(self, group: Group, among: list[Group]) -> set[str]:
        """Return the names of those that it beats, corrected for the number of the others."""
        p_values = {g.name: self._p_value(group, g) for g in among if g is not group}
        return {name for name, p in holm(p_values).items() if p < SIGNIFICANCE}

    def tiers(self) -> list[list[Group]]:
        """Cut the ranking, so that the first group of a tier beats every group of a later one."""
        tiers = []
        left = self._groups
        while left:
            beaten = self._beaten(left[0], left)
            end = 1 + max(place for place, group in enumerate(left) if group.name not in beaten)
            tiers.append(left[:end])
            left = left[end:]
        return tiers

    def what_all_beat(self, tier: list[Group]) -> str:
        """Return a sentence on the groups that every group of the first tier beats."""
        below = self._groups[len(tier) :]
        names = set.intersection(*(self._beaten(group, self._groups) for group in tier))
        beaten = [group for group in below if group.name in names]
        level = f"(p < {SIGNIFICANCE} against each)"
        if beaten:
            return f" {_listed(tier)} each beat {_listed(beaten)} {level}."
        return f" {tier[0].method} beats {_listed(below)} {level}."

    def beside(self, baseline: Group) -> dict[str, Row]:
        """Return each other group's difference from the baseline, and whether that is real."""
        place = self._groups.index(baseline)
        above = self._groups[:place]
        below = self._groups[place + 1 :]
        p_values = {group.name: self._p_value(group, baseline) for group in above}
        p_values |= {group.name: self._p_value(baseline, group) for group in below}
        p_values = holm(p_values)
        results = {}
        for side, groups in (("better", above), ("worse", below)):
            for group in groups:
                gap = self.paired(group, baseline) or difference(group.scores, baseline.scores)
                p_value = p_values[group.name]
                results[group.name] = {
                    "name": baseline.name,
                    "difference": gap["mean"],
                    "ci": gap["ci"],
                    "p": p_value,
                    "verdict": side if p_value < SIGNIFICANCE else "undecided",
                }
        return results


def _listed(groups: list[Group]) -> str:
    if len(groups) > _MAX_NAMES_IN_A_SENTENCE:
        return f"the {len(groups)} groups from {groups[0].method} to {groups[-1].method}"
    *others, last = (group.method for group in groups)
    return f"{', '.join(others)} and {last}" if others else last
