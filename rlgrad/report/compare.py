"""From runs to everything that a report says: scores, rankings, sensitivities and warnings."""

from dataclasses import dataclass, field
from itertools import chain

from rlgrad.config.types import Row
from rlgrad.errors import InputError
from rlgrad.report import cautions
from rlgrad.report.aggregates import Baselines, aggregate, baseline_of
from rlgrad.report.groups import Group, group_runs, tuned
from rlgrad.report.progress import Progress, sweep_progress
from rlgrad.report.ranking import Comparison, compare_groups, find_baseline
from rlgrad.report.rows import EVALUATION, RETURN, Question, Run, mark_edits
from rlgrad.report.same_gradient import same_gradient_note
from rlgrad.report.scoring import give_scores
from rlgrad.report.sensitivity import Sensitivity, against_keys, search_results
from rlgrad.report.settings import swept_key


@dataclass
class Report:
    """The answer to a question about some runs. Every output is a rendering of it."""

    question: Question
    runs: list[Run]
    environments: dict[str, list[Group]]  # before the best of any groups are picked
    sweeps: list[Progress]
    comparisons: list[Comparison] = field(default_factory=list)
    sensitivities: list[Sensitivity] = field(default_factory=list)
    searches: list[Sensitivity] = field(default_factory=list)
    aggregate: Row | None = None
    notes: list[str] = field(default_factory=list)  # on the method
    warnings: list[str] = field(default_factory=list)


def build_report(runs: list[Run], question: Question, baselines: Baselines) -> Report:
    """Score, group and compare the runs. The scores are written into them."""
    mark_edits(runs)
    configs = [run.named_settings for run in runs if run.settings]
    free = question.free_keys
    best_over = [swept_key("--best-over", key, configs, free) for key in question.best_over]
    against = [swept_key("--against", key, configs, free) for key in question.against]
    is_raw = question.metric in (RETURN, EVALUATION) and question.sign > 0
    sweeps = sweep_progress(runs)
    swept = {key.lstrip("+") for sweep in sweeps if not sweep.is_done for key in sweep.plan.swept}
    report = Report(question, runs, group_runs(runs, free, swept), sweeps)
    methods = {group.method for group in chain(*report.environments.values())}
    is_named = not best_over and " ".join(question.baseline) in methods
    if question.by == "solved" and not any(run.solved for run in runs):
        raise InputError("--by solved: no run was solved. Give a lower score with --target SCORE.")

    for title, groups in report.environments.items():
        baseline = baseline_of(title, groups[0].settings, baselines) if is_raw else None
        seen, notes = give_scores(groups, question, baseline)
        report.notes += notes
        report.notes += cautions.own_evaluations(groups)
        report.warnings += cautions.edits(title, groups)
        report.searches += search_results(title, groups, seen, question)
        if against:
            others = set(best_over) - set(against)
            lines = tuned(groups, others) if others else groups
            report.sensitivities += against_keys(title, lines, against, seen, question)
        if best_over:
            groups = tuned(groups, best_over)
            report.warnings += cautions.tuning_warnings(groups, best_over)
        reference = find_baseline(groups, question.baseline, is_named, configs)
        if question.baseline and reference is None:
            report.notes.append(f"{title} has no finished run of the baseline.")
        comparison = compare_groups(
            title, groups, question, best_over, seen, reference, report.sweeps
        )
        report.comparisons.append(comparison)

    if note := same_gradient_note(run.settings for run in runs):
        report.notes.append(note)
    if best_over:
        report.notes.append(
            f"The best {' and '.join(question.best_over)} is cross-validated: each seed is "
            "scored with the value that was best on the other seeds, so luck does not flatter it."
        )
    if len(report.environments) > 1 and is_raw:
        compared = {each.environment: each.groups for each in report.comparisons}
        report.aggregate = aggregate(compared, baselines, question, report.notes)
    return report
