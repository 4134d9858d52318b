"""From runs to everything that a report says: scores, rankings, sensitivities and warnings."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from rlgrad.config.keys import evaluation_changes
from rlgrad.config.types import Row
from rlgrad.errors import InputError
from rlgrad.report.aggregates import Baselines, aggregate, baseline_of
from rlgrad.report.groups import (
    Group,
    all_runs,
    differing_settings,
    families,
    group_runs,
    ranked,
    split,
    tuned,
)
from rlgrad.report.intervals import (
    Interval,
    Verdict,
    estimate,
    judge,
    paired,
    probability_of_improvement,
)
from rlgrad.report.rows import AXES, EVALUATION, RETURN, Question, Run
from rlgrad.report.settings import is_number, scalar, short, show, swept_key
from rlgrad.runs.reading import read_sweep_arguments
from rlgrad.system.text import as_overrides, for_shell

_MIN_TRIALS = 8
_REPLACED_ARGUMENTS = ("seed", "hydra.sweep.dir", "hydra.mode", "hydra/engine")


class Comparison(NamedTuple):
    environment: str
    groups: list[Group]  # the best first, and those without a score last
    rows: list[Row]  # for the groups with a score
    verdict: Verdict
    command: str | None  # that adds the seeds which the verdict needs


class Sensitivity(NamedTuple):
    """How the score depends on some keys."""

    environment: str
    keys: list[str]
    lines: dict[str, list[Row]]  # the points of each set of groups
    importance: dict[str, float] | None  # only for a search


@dataclass
class Report:
    question: Question
    runs: list[Run]
    environments: dict[str, list[Group]]  # before the best of any groups are picked
    comparisons: list[Comparison] = field(default_factory=list)
    sensitivities: list[Sensitivity] = field(default_factory=list)
    searches: list[Sensitivity] = field(default_factory=list)
    aggregate: Row | None = None
    notes: list[str] = field(default_factory=list)  # on the method
    warnings: list[str] = field(default_factory=list)


def build_report(runs: list[Run], question: Question, baselines: Baselines) -> Report:
    configs = [run.settings for run in runs if run.settings]
    best_over = [swept_key("--best-over", key, configs) for key in question.best_over]
    against = [swept_key("--against", key, configs) for key in question.against]
    if question.by == "solved" and not any(run.solved for run in runs):
        raise InputError("--by solved: no run was solved. Give a lower score with --target SCORE.")
    sign = -1 if question.minimize or question.by == "solved" else 1
    is_raw = question.metric in (RETURN, EVALUATION) and sign > 0
    report = Report(question, runs, group_runs(runs))
    for title, groups in report.environments.items():
        members = all_runs(groups)
        baseline = baseline_of(title, groups[0].settings, baselines) if is_raw else None
        seen = _give_scores(report, groups[0].prefix, members, baseline)
        report.notes += _own_evaluations(groups)
        report.warnings += _edits(title, members)
        report.searches += _search(title, groups, seen)
        if against:
            others = set(best_over) - set(against)
            lines = tuned(groups, others, sign) if others else groups
            report.sensitivities += _against(title, lines, against, seen)
        if best_over:
            groups = tuned(groups, best_over, sign)
            report.warnings += _tuning_warnings(groups, best_over)
        report.comparisons.append(_compare(title, groups, question, best_over, sign, seen))
    report.notes += _same_gradient(list(chain(*report.environments.values())))
    if best_over:
        report.notes.append(
            f"The best {' and '.join(question.best_over)} is cross-validated: each seed is "
            "scored with the value that was best on the other seeds, so luck does not flatter it."
        )
    if len(report.environments) > 1 and is_raw:
        compared = {each.environment: each.groups for each in report.comparisons}
        report.aggregate = aggregate(compared, baselines, report.notes)
    return report


def seen_range(runs: list[Run], metrics: Container[str], scores: Sequence[float] = ()) -> Interval:
    """Of those metrics' curves and these scores. No true mean is likely to lie far outside it."""
    curves = [y for run in runs for (metric, _), (_, y) in run.curves.items() if metric in metrics]
    values = np.concatenate([scores, *curves])
    return (values.min(), values.max()) if len(values) else (0, 0)


def _give_scores(
    report: Report, prefix: str, runs: list[Run], baseline: Interval | None
) -> Interval:
    """Scores the runs of one environment, notes how, and returns the range that was seen.

    This is the one place that deals with failed runs. Each gets the worst score that was seen, and
    its curve stays there from the failure on, so whatever is made from scores or curves counts it.
    """
    question = report.question
    metric = question.curves[0]
    _draw_levels(runs, question)
    shortest = min((run.steps for run in runs if run.steps and not run.problem), default=0)
    longest = max(run.steps for run in runs)
    grid = np.linspace(0, shortest, 1000)
    scores = [baseline[0]] if baseline else []
    for run in runs:
        score = run.finals.get(question.metric)
        if question.by == "area":
            score = run.fine_curve and np.interp(grid, *run.fine_curve).mean()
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

    if question.by == "solved":
        report.notes.append(
            f"{prefix}A run that failed or never solved counts as {longest:,} steps."
        )
        return 0, longest
    if question.by == "area":
        report.notes.append(
            f"{prefix}The area covers the first {shortest:,} steps, which all finished runs have."
        )
    if failures:
        report.notes.append(
            f"{prefix}A failed run counts as {worst:.4g}, the worst of all runs and random play."
        )
    return seen


def _draw_levels(runs: list[Run], question: Question) -> None:
    """A fixed policy's curves are level lines, as long as the longest of the others."""
    for metric, axis in product(question.curves, AXES):
        ends = (run.curves[metric, axis][0][-1] for run in runs if (metric, axis) in run.curves)
        x = np.array([0, max(ends, default=0) or 1])
        for run in runs:
            if run.settings["policy"] and metric in run.finals:
                run.curves[metric, axis] = x, np.full(2, run.finals[metric])
                run.fine_curve = run.fine_curve or run.curves[metric, axis]


def _paired(groups: list[Group]) -> dict[str, Row]:
    """Each group beside the first, episode by episode, if all runs have played the same ones."""
    runs = [run for group in groups for run in group.counted]
    episodes = {(run.settings["eval.seed"], run.settings["eval.episodes"]) for run in runs}
    if len(episodes) != 1 or None in episodes.pop() or any(run.failed for run in runs):
        return {}
    best, *others = ([run.summary["eval"]["returns"] for run in g.counted] for g in groups)
    return {g.name: paired(other, best) for g, other in zip(groups[1:], others, strict=True)}


def _compare(
    title: str,
    groups: list[Group],
    question: Question,
    best_over: list[str],
    sign: int,
    seen: Interval,
) -> Comparison:
    groups = ranked(groups, sign)
    scored = [group for group in groups if group.scores]

    def signed(group: Group) -> list[float]:
        return [sign * score for score in group.scores]

    pairs = _paired(scored) if question.by == "final" and question.metric == EVALUATION else {}
    verdict = judge(
        {group.name: signed(group) for group in scored},
        sum(not run.counts for run in all_runs(scored)),
        {group.name: signed(group.tried[0]) for group in scored if best_over},
        {group.name: len(group.tried) for group in scored if best_over},
        {name: pair["p"] for name, pair in pairs.items()},
    )
    keys = differing_settings(groups)
    rows = []
    for group in scored:
        runs = group.counted
        rival = next((other for other in scored if other is not group), None)
        iqm, iqm_ci, is_supported = estimate(group.scores, seen, trim=0.25).values()
        row: Row = {
            "name": group.name,
            "environment": title,
            **_statistics(group, seen),
            "iqm": iqm,
            "iqm_ci": iqm_ci,
            "iqm_ci_supported": is_supported,
            "steps": median(run.steps for run in runs),
            "solved": sum(bool(run.solved) for run in runs),
            "seeds": [run.seed for run in runs],
            "best_other": rival and rival.name,
            "beats_best_other": rival and probability_of_improvement(signed(group), signed(rival)),
            "p_against_best": verdict.p_values.get(group.name),
            "paired": pairs.get(group.name),
            "metrics": {},
            "findings": findings(group),
            "settings": {key: group.settings.get(key) for key in keys},
        }
        for unit in AXES:  # a run that never solved counts as slower than all that did
            middle = median(run.solved[unit] if run.solved else np.inf for run in runs)
            row[f"{unit}_to_solve"] = middle if middle < np.inf else None
        for metric in question.metrics[1:]:
            finals = [run.finals[metric] for run in runs if metric in run.finals]
            row["metrics"][metric] = estimate(finals, seen_range(all_runs(groups), [metric]))
        if best_over:
            row["best"] = {short(key): scalar(group.settings, key) for key in best_over}
            row["tried"] = len(group.tried)
        rows.append(row)
    command = _add_seeds(scored, verdict.seeds_needed) if verdict.seeds_needed else None
    return Comparison(title, groups, rows, verdict, command)


def _statistics(group: Group, seen: Interval) -> Row:
    scores = group.scores
    return {"runs": len(scores), "failed": group.failed, "scores": scores, **estimate(scores, seen)}


def findings(group: Group) -> list[Row]:
    """One of each code, a warning before a note, with the number of runs that have it."""
    found = [(each, run.path) for run in group.runs for each in run.summary.get("findings") or ()]
    found.sort(key=lambda pair: pair[0]["level"] != "warning")
    alike = split(found, lambda pair: pair[0]["code"])
    return [pairs[0][0] | {"runs": len({path for _, path in pairs})} for pairs in alike]


def _add_seeds(groups: list[Group], needed: int) -> str:
    """The command that adds seeds to the sweeps which these groups came from."""
    runs = all_runs(groups)
    first = 1 + max((run.seed for run in runs if is_number(run.seed)), default=0)
    seeds = f"seed=range({first},{first + needed - min(len(group.scores) for group in groups)})"
    commands = []
    for folder in dict.fromkeys(run.path.parent for run in runs):
        arguments = read_sweep_arguments(folder)
        if arguments is None or "hydra/sweeper=optuna" in arguments:
            return f"rlgrad-train -m {for_shell(seeds)}, with each group's own arguments"
        kept = [a for a in arguments if a.partition("=")[0].lstrip("+") not in _REPLACED_ARGUMENTS]
        commands.append(for_shell("rlgrad-train", "-m", *kept, seeds, f"hydra.sweep.dir={folder}"))
    return " && ".join(commands)


def _against(
    title: str, groups: list[Group], keys: list[str], seen: Interval
) -> Iterator[Sensitivity]:
    """A search varies all its keys at once, so its trials are one set of scattered points."""
    searched = differing_settings(_trials(groups))
    lines = {}
    for method, members in families(groups, keys + searched).items():
        if points := [_point(group, keys, seen) for group in members if group.scores]:
            points.sort(key=lambda point: list(map(sort_key, point["values"])))
            lines[groups[0].prefix + method] = points
    if lines:
        yield Sensitivity(title, keys, lines, {} if searched else None)


def _search(title: str, groups: list[Group], seen: Interval) -> Iterator[Sensitivity]:
    trials = _trials(groups)
    if keys := differing_settings(trials):
        points = [_point(group, keys, seen) for group in trials]
        means = [point["mean"] for point in points]
        shares = {
            short(key): importance([point["values"][index] for point in points], means)
            for index, key in enumerate(keys)
            if len(points) >= _MIN_TRIALS
        }
        ordered = dict(sorted(shares.items(), key=lambda item: -item[1]))
        yield Sensitivity(title, keys, {"trials": points}, ordered)


def importance(values: list[Any], scores: list[float]) -> float:
    """The share of the variance of the scores' ranks that one key explains by itself.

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
    """Numbers come before text."""
    return isinstance(value, str), value


def _trials(groups: list[Group]) -> list[Group]:
    return [g for g in groups if g.scores and g.runs[0].path.name.startswith("trial=")]


def _point(group: Group, keys: list[str], seen: Interval) -> Row:
    values = [scalar(group.settings, key) for key in keys]
    return {"values": [v if is_number(v) else show(v) for v in values], **_statistics(group, seen)}


def _tuning_warnings(groups: list[Group], keys: list[str]) -> Iterator[str]:
    scored = [group for group in groups if group.scores and not group.settings["policy"]]
    for group in scored:
        best = group.tried[0]
        tied = differing_settings(g for g in group.tried if sum(g.scores) == sum(best.scores))
        for key in keys:
            value = best.settings.get(key)
            numbers: Any = set(
                filter(is_number, (other.settings.get(key) for other in group.tried))
            )
            # Nothing lies beyond zero, and a value that makes runs fail is too extreme already.
            if len(numbers) < 2 or key in tied or not value or best.failed:
                continue
            if edge := {min(numbers): "lowest", max(numbers): "highest"}.get(value):
                yield (
                    f"The best value for {group.name} may lie beyond the range: "
                    f"{key}={value} is the {edge} that was tried."
                )
    efforts = {
        "tuning, in settings tried": {group.name: len(group.tried) for group in scored},
        "budgets, in steps": {group.name: group.settings["train.total_steps"] for group in scored},
    }
    for what, amounts in efforts.items():
        if len(set(amounts.values())) > 1:
            listed = (f"{k} {v:,}" if is_number(v) else f"{k} {v}" for k, v in amounts.items())
            yield f"The groups had unequal {what}: {', '.join(listed)}."


def _edits(title: str, runs: list[Run]) -> Iterator[str]:
    examples = {source: run.path for run in runs for source in run.summary.get("env_sources", ())}
    if len(examples) > 1:
        yield (
            f"The code or data of {title} was edited between or during these runs, so their "
            f"scores may not be comparable. Report each side alone. A run of each: {show(examples)}"
        )


def _own_evaluations(groups: list[Group]) -> Iterator[str]:
    for alike in split(groups, lambda group: evaluation_changes(group.settings)):
        if changes := evaluation_changes(alike[0].settings):
            yield (
                f"The evaluation environment of {'; '.join(group.name for group in alike)} differs "
                f"from that of training: it has {as_overrides(changes)}. "
                "The curves show the scores of training."
            )


def _same_gradient(groups: list[Group]) -> Iterator[str]:
    algorithms = {scalar(group.settings, "algo._target_") for group in groups}
    losses = {group.settings.get("algo.loss") for group in groups}
    if {"reinforce", "gradient_scaling"} <= algorithms and "cross_entropy" in losses:
        yield (
            "Gradient scaling with algo.loss=cross_entropy has the same gradient as REINFORCE. "
            "With matching settings, as their presets have, they differ only by rounding."
        )
