"""Finding runs and reading their rows of metrics: whole, or reduced to a few short curves."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlgrad.config.types import LEARNING, Row, Settings, Summary
from rlgrad.errors import InputError, suggest
from rlgrad.report import edits
from rlgrad.report.intervals import POINTS, Array
from rlgrad.report.settings import check_conditions, differing_keys, meets, role
from rlgrad.runs import reading
from rlgrad.runs.identity import code_label
from rlgrad.runs.migrate import FORMAT
from rlgrad.runs.names import scalar, short, with_inner_keys, with_typed_names
from rlgrad.runs.reading import WINDOW

RETURN = "episode/return"
EVALUATION = "eval/mean"
AXES = ("steps", "seconds")
_UNFINISHED = {"running": "still running, or killed", "interrupted": "interrupted"}
_NO_RETURNS = ("info/", "eval/info/", "episode/length")
Curve = tuple[Array, Array]


class Question(NamedTuple):
    """What the user asks of the runs."""

    metrics: Sequence[str] = ()  # the first gives the score; with none, the evaluation does
    panels: Sequence[str] = ()  # further metrics, which a run need not have
    smoothing: float = 0.03
    target: float | None = None  # that counts as solved, in place of each run's own
    by: str = "final"  # or area, or solved
    minimize: bool = False
    best_over: Sequence[str] = ()
    against: Sequence[str] = ()
    baseline: Sequence[str] = ()  # a group's name, or conditions such as algo=ppo

    @property
    def curves(self) -> Sequence[str]:
        """The metrics to draw."""
        return self.metrics or [RETURN]

    @property
    def metric(self) -> str:
        """The metric that gives the score."""
        return self.metrics[0] if self.metrics else EVALUATION

    @property
    def score_name(self) -> str:
        """The score, in words."""
        return {
            "final": f"final {self.metric if self.metrics else 'evaluation score'}",
            "area": f"mean {self.curves[0]} over the run",
            "solved": "steps to solve",
        }[self.by]

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and else -1."""
        return -1 if self.minimize or self.by == "solved" else 1

    @property
    def is_evaluation(self) -> bool:
        """Whether the score is the final evaluation's, while the curves are of training."""
        return self.by == "final" and not self.metrics

    @property
    def free_keys(self) -> tuple[str, ...]:
        """The keys that change a return, but not the metrics that are asked for."""
        is_no_return = all(metric.startswith(_NO_RETURNS) for metric in self.curves)
        return ("env.reward_weights",) if is_no_return and self.by != "solved" else ()

    def actions(self, runs: Iterable["Run"]) -> str:
        """Return how the agents acted to earn the score, such as `2 greedy, 1 drawn`."""
        is_evaluated = self.by == "final" and self.metric.startswith("eval/")
        ways = [run.actions(is_evaluated) for run in runs if not run.failed]
        counts = Counter(ways).most_common()
        if len(counts) == 1:
            return ways[0]
        return ", ".join(f"{count} {way}" for way, count in counts) or "-"


@dataclass(eq=False)
class Run:
    """What a report has read of one run, and the score that it gives to it."""

    path: Path
    settings: Settings = field(default_factory=dict)
    summary: Summary = field(default_factory=dict)
    problem: str | None = None  # why it has no score of its own
    failed: bool = False
    curves: dict[tuple[str, str], Curve] = field(default_factory=dict)  # by metric and axis
    finals: dict[str, float] = field(default_factory=dict)  # by metric
    fine_curve: Curve | None = None  # of the first metric, whatever the smoothing
    solved: dict[str, float] | None = None
    findings: list[Row] = field(default_factory=list)
    score: float | None = None  # None if it does not count
    is_within: bool = True  # the limits of its environment, if there are any
    merit: float | None = None  # what it is ranked by: higher is better

    def copy(self) -> "Run":
        """Return a copy that can be scored without changing this one."""
        return replace(self, curves=dict(self.curves), findings=list(self.findings))

    @property
    def named_settings(self) -> Settings:
        """The settings as names and conditions spell them."""
        return with_inner_keys(with_typed_names(self.settings, self.summary.get("choices") or {}))

    @cached_property
    def versions(self) -> dict[edits.Part, str]:
        """The digest of each part of the user's code and data that it ran."""
        return edits.versions(self.settings, self.summary)

    @property
    def seed(self) -> Any:
        """The seed, or the text of a reference to one."""
        return self.settings.get("seed")

    @property
    def steps(self) -> int:
        """The steps of training."""
        return int(self.summary.get("steps", 0))

    @property
    def counts(self) -> bool:
        """Whether it is part of its group's score."""
        return self.failed or not self.problem

    @property
    def is_unfinished(self) -> bool:
        """Whether it is under way, or was stopped and can go on."""
        return not self.failed and self.summary.get("status") in _UNFINISHED

    @property
    def has_target(self) -> bool:
        """Whether there was a score that counts as solved."""
        return bool(self.solved) or self.summary.get("target_score") is not None

    @property
    def evaluation(self) -> Row:
        """The result of the final evaluation, or nothing."""
        return self.summary.get("eval") or {}

    @property
    def constraints(self) -> dict[str, Row]:
        """The limit on each cost, its mean in the evaluation, and whether that met the limit."""
        return self.evaluation.get("constraints") or {}

    def cost(self, key: str) -> float | None:
        """Return the mean of a logged quantity in the evaluation, if that was measured."""
        logged = self.evaluation.get("info", {}).get(key)
        cost: float | None = self.constraints.get(key, {}).get("mean", logged)
        return cost

    def actions(self, is_evaluated: bool) -> str:
        """Return how the agent acted, in its evaluation or else in training."""
        if self.settings["policy"]:
            return "fixed"
        is_greedy = self.evaluation.get("greedy", self.settings["eval.greedy"]) is True
        return "greedy" if is_greedy and is_evaluated else "drawn"


def read_metrics(*folders: str | os.PathLike[str]) -> list[Row]:
    """Return every row of every run in or below the folders, ready for `pandas.DataFrame(...)`.

    Each has `run`, `step`, `seed`, its metrics, and the settings that differ between the runs.
    A setting that is a list or a dict becomes text, so that one can group by it.
    """
    if not folders:
        raise InputError('read_metrics needs a folder, such as read_metrics("runs").')
    runs = list(map(_open, _find_runs(Path(folder).expanduser() for folder in folders)))
    keys = ["seed", *differing_keys([run.settings for run in runs if run.settings])]
    table = []
    for run in runs:
        settings = {key: run.settings.get(key) for key in keys}
        settings |= {short(key): scalar(run.settings, key) for key in keys}
        table += [{"run": str(run.path), **row, **settings} for row in _rows(run)]
    return table


def read_runs(folders: Iterable[Path], question: Question, where: Sequence[str] = ()) -> list[Run]:
    """Return the runs in or below the folders that meet the conditions, with their curves."""
    runs = list(map(_open, _find_runs(folders)))
    if where:
        mark_edits(runs)
        runs = [run for run in runs if run.settings]
        wanted = check_conditions("--where", where, [run.named_settings for run in runs])
        runs = [run for run in runs if meets(run.named_settings, wanted)]
    for run in runs:
        _read_curves(run, question)
    for metric in question.metrics:
        if not any(metric in run.finals for run in runs):
            for rows in filter(None, map(_rows, runs)):
                hint = suggest(metric, set().union(*rows) - {"step"})
                raise InputError(f"--metric {metric}: no run has logged it. {hint}")
    return runs


def read_run(path: Path, question: Question) -> Run:
    """Return one run, with its curves."""
    run = _open(path)
    _read_curves(run, question)
    return run


def mark_edits(runs: list[Run]) -> None:
    """Give a `code` setting to each run whose code or data has another version among the runs."""
    edited = edits.edited(run.versions for run in runs)
    for run in runs:
        if own := {
            part: digest for (part, name), digest in run.versions.items() if (part, name) in edited
        }:
            run.settings = run.settings | {edits.CODE: code_label(own)}


def walk(folder: Path) -> Iterator[Path]:
    """Yield the run folders in or below this one."""
    seen = set()
    for path, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(path)
        folders.sort()
        if real in seen:  # links may form a cycle
            folders.clear()
        elif "metrics.jsonl" in files or "summary.json" in files or files == [reading.ERROR_FILE]:
            folders.clear()
            yield Path(path)
        seen.add(real)


def smoothed(x: Array, y: Array, share: float, min_rows: int = 1) -> Curve:
    """Return at most POINTS of the sorted x, each with the mean y in (x - share * last x, x].

    A window reaches further back if it needs to for `min_rows`. It never looks ahead, so a curve
    never shows a score before it was reached.
    """
    ends = np.unique(x.searchsorted(np.linspace(x[0], x[-1], POINTS), "right"))
    starts = x.searchsorted(x[ends - 1] - share * x[-1], "right")
    starts = np.minimum(starts, ends - min_rows).clip(0)
    starts = x.searchsorted(x[starts])  # rows with the same x stay together
    sums = np.r_[0, y.cumsum()]
    return x[ends - 1], (sums[ends] - sums[starts]) / (ends - starts)


def _episode_curve(settings: Settings, rows: Array) -> tuple[Array, Array, int]:
    """Put each episode at the step by which all that began no later than it had ended.

    Of parallel episodes the shortest end first, so the order of their ends shows trends that
    the policy never had. When an episode begins says nothing about its length.
    The third result is the number of episodes that begin together.
    """
    steps, values, lengths = rows
    ranks = settings["train.ranks"]
    batch = settings.get("algo.episodes_per_update")
    if isinstance(batch, int):  # the environments wait until the whole batch has ended
        batch = min(batch * ranks, len(steps))
        ended = steps[batch - 1 :: batch].repeat(batch)
        return ended, values[: len(ended)], batch
    num_envs = settings["env.num_envs"] * ranks
    if isinstance(num_envs, str):  # a reference to a variable; the first episode tells the number
        num_envs = round(steps[0] / lengths[0])
    starts = np.ceil(steps / num_envs) - lengths  # in steps of one environment
    order = starts.argsort()
    starts.sort()
    ended = np.maximum.accumulate(steps[order])[starts.searchsorted(starts, "right") - 1]
    # The long ones among the last episodes were cut off, so the short ones must go too.
    last_start = steps[-1] / num_envs - lengths[len(lengths) // 2 :].max()
    kept = starts <= max(last_start, starts[0])
    return ended[kept], values[order][kept], num_envs


def _find_runs(folders: Iterable[Path]) -> list[Path]:
    paths = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(
                f"{folder} is no folder. Give runs, or a folder of them such as runs/."
            )
        found = {path.resolve(): path for path in walk(folder)}
        if not found:
            raise InputError(
                f"There is no run in {folder}. Give a folder that rlgrad-train wrote to."
            )
        paths.update(found)
    return list(paths.values())


def _open(path: Path) -> Run:
    summary = reading.read_summary(path)
    error = reading.read_error(path)
    version = summary.get("format")
    if isinstance(version, int) and version > FORMAT:
        return Run(path, problem=f"has format {version}: install a newer rlgrad")
    try:
        run = Run(path, reading.read_settings(path), summary)
        run.findings = list(summary.get("findings") or ())
    except InputError:
        problem = f"failed: {error}" if error else "its config.yaml is missing or damaged"
        return Run(path, problem=problem)
    if run.settings["policy"]:  # nothing that is about learning applies to it
        run.settings = {
            k: v
            for k, v in run.settings.items()
            if k in ("policy", "seed") or not role(k) & LEARNING
        }
    status = summary.get("status")
    if status == "failed" or (error and status in (None, "running")):
        run.failed = True
        run.problem = f"failed at step {run.steps:,}: {error or 'see its output'}"
    elif status in _UNFINISHED:
        run.problem = f"{_UNFINISHED[status]}, at step {run.steps:,}"
    elif status != "finished":
        run.problem = "its summary.json is missing or damaged"
    return run


def _rows(run: Run) -> list[Row]:
    return reading.parse_rows(reading.read_lines(run.path))


def _read_curves(run: Run, question: Question) -> None:
    if not run.settings:
        return
    lines = reading.read_lines(run.path)
    clock = np.c_[[0, 0], reading.series(lines, "time/seconds")[:2]]
    for metric in {*question.curves, *question.panels, question.metric}:
        steps, values, lengths = rows = reading.series(lines, metric)
        if not len(steps):
            continue
        # One episode says little, while any other row is a mean already.
        last_rows = WINDOW if metric.startswith(("episode/", "info/")) else 1
        run.finals[metric] = values[-last_rows:].mean()
        min_rows = 1
        if lengths.all():
            steps, values, min_rows = _episode_curve(run.settings, rows)
        x, y = run.curves[metric, "steps"] = smoothed(steps, values, question.smoothing, min_rows)
        if clock.any():
            run.curves[metric, "seconds"] = np.interp(x, *clock), y
        if metric == question.curves[0]:
            run.fine_curve = smoothed(steps, values, 1 / POINTS, min_rows)
    if run.evaluation and not question.metrics:
        run.finals[EVALUATION] = run.evaluation["mean"]
    if run.evaluation and run.settings["policy"]:
        _take_from_evaluation(run, question)
    elif question.target is None:
        run.solved = run.summary.get("solved")
    else:
        steps, scores, _ = reading.series(lines, RETURN)
        sums = np.r_[0, scores.cumsum()]
        reached = steps[WINDOW - 1 :][sums[WINDOW:] - sums[:-WINDOW] >= WINDOW * question.target]
        if len(reached):
            run.solved = {"steps": reached[0], "seconds": np.interp(reached[0], *clock)}


def _take_from_evaluation(run: Run, question: Question) -> None:
    """Fill in the figures of a fixed policy, whose only episodes are those of its evaluation."""
    run.finals |= {f"info/{key}": value for key, value in run.evaluation.get("info", {}).items()}
    run.finals[RETURN] = run.evaluation["mean"]
    target = run.summary.get("target_score") if question.target is None else question.target
    if target is not None and run.evaluation["mean"] >= target:
        run.solved = {"steps": 0, "seconds": 0}
