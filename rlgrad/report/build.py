"""From runs to everything that a report says."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rlgrad.config.keys import evaluation_changes
from rlgrad.errors import InputError
from rlgrad.report import sensitivity
from rlgrad.report.aggregates import Aggregate, aggregate
from rlgrad.report.baselines import Baselines
from rlgrad.report.comparison import Comparison, compare, rescore, seen_range
from rlgrad.report.groups import Group, by_environment, edit_warning, group_runs
from rlgrad.report.runs import DEFAULT_CURVE, Reading, Run
from rlgrad.report.sensitivity import Sensitivity
from rlgrad.report.settings import short
from rlgrad.report.tuning import swept_keys, tuned, tuning_warnings
from rlgrad.system.text import as_overrides


@dataclass(frozen=True)
class Question:
    reading: Reading
    by: str = "final"  # or area, or solved
    minimize: bool = False
    best_over: Sequence[str] = ()
    against: Sequence[str] = ()
    baselines: Baselines = field(default_factory=dict)


@dataclass
class Report:
    question: Question
    all_groups: list[Group]  # before the best of any are picked
    comparisons: list[Comparison] = field(default_factory=list)
    sensitivities: list[Sensitivity] = field(default_factory=list)
    searches: list[Sensitivity] = field(default_factory=list)
    aggregate: Aggregate | None = None
    left_out: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on the method
    warnings: list[str] = field(default_factory=list)

    @property
    def metric(self) -> str | None:
        return next(iter(self.question.reading.metrics), None)

    @property
    def curve_metrics(self) -> Sequence[str]:
        return self.question.reading.metrics or [DEFAULT_CURVE]

    @property
    def score_name(self) -> str:
        return {
            "final": f"final {self.metric or 'evaluation score'}",
            "area": f"mean {self.curve_metrics[0]} over the run",
            "solved": "steps to solve",
        }[self.question.by]

    @property
    def groups(self) -> list[Group]:
        return [group for comparison in self.comparisons for group in comparison.groups]


def build_report(runs: list[Run], question: Question) -> Report:
    configs, by = [run.settings for run in runs if run.settings], question.by
    best_over = swept_keys("--best-over", question.best_over, configs)
    against = swept_keys("--against", question.against, configs)
    if by == "solved" and not any(run.solved for run in runs):
        raise InputError("--by solved: no run was solved. Give a lower score with --target SCORE.")
    report, minimize = Report(question, group_runs(runs)), question.minimize or by == "solved"
    for groups in by_environment(report.all_groups):
        members = [run for group in groups for run in group.runs]
        if by != "final":
            report.notes += _method(by, rescore(members, by), groups)
        seen = seen_range(members, None if by == "solved" else question.reading.curve)
        seen = (0, seen[1]) if by == "solved" else seen
        if against:
            others = [key for key in best_over if key not in against]
            lines = tuned(groups, others, minimize) if others else groups
            report.sensitivities.append(sensitivity.against(lines, against, seen))
        report.searches += filter(None, [sensitivity.trials(groups, seen)])
        report.warnings += filter(None, [edit_warning(groups)])
        report.notes += _own_evaluations(groups)
        if best_over:
            groups = tuned(groups, best_over, minimize)
            report.warnings += tuning_warnings(groups)
        report.comparisons.append(compare(groups, minimize, seen, question.reading.metrics[1:]))
    if best_over:
        report.notes.append(
            f"The best {' and '.join(map(short, best_over))} is cross-validated: each seed is "
            "scored with the value that was best on the other seeds, so luck does not flatter it."
        )
    is_raw = by != "solved" and report.metric in (None, DEFAULT_CURVE, "eval/mean")
    if len(report.comparisons) > 1 and is_raw and not minimize:
        environments = [comparison.groups for comparison in report.comparisons]
        report.aggregate, notes = aggregate(environments, question.baselines)
        report.notes += notes
    report.left_out = [run for run in runs if run.left_out]
    return report


def _own_evaluations(groups: list[Group]) -> list[str]:
    names: dict[str, list[str]] = {}
    for group in groups:
        if changes := evaluation_changes(group.settings):
            names.setdefault(as_overrides(changes), []).append(group.name)
    return [
        f"The evaluation environment of {'; '.join(some)} differs from that of training: it has "
        f"{changes}. The curves show the scores of training."
        for changes, some in names.items()
    ]


def _method(by: str, steps: int, groups: list[Group]) -> list[str]:
    if by == "area":
        return [
            f"{groups[0].prefix}The area covers the first {steps:,} steps, which all runs have."
        ]
    is_cut = any(not run.solved for group in groups for run in group.scored)
    return [f"{groups[0].prefix}A run that never solved counts as {steps:,} steps."] * is_cut
