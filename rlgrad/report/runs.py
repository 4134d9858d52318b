"""Finding runs, and boiling each down to a score and a few short curves."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from rlgrad.config.keys import SCHEMA_FIELDS, defaults, implied
from rlgrad.diagnostics.diagnose import diagnose
from rlgrad.diagnostics.history import History
from rlgrad.errors import InputError, suggest
from rlgrad.report.curves import Array, integral, smoothed
from rlgrad.report.settings import matching
from rlgrad.runs import reading
from rlgrad.runs.migrate import FORMAT, completed
from rlgrad.runs.scores import WINDOW

DEFAULT_CURVE = "episode/return"
_UNFINISHED = {"running": "still running, or killed", "interrupted": "interrupted"}


@dataclass
class Run:
    path: Path
    settings: dict[str, Any] = field(default_factory=dict)  # the config, flat
    summary: dict[str, Any] = field(default_factory=dict)
    score: float | None = None
    left_out: str | None = None  # why it has no part in the statistics
    failed: bool = False
    # By metric, and then by "steps" or "seconds".
    curves: dict[str, dict[str, tuple[Array, Array]]] = field(default_factory=dict)
    finals: dict[str, float] = field(default_factory=dict)  # by metric
    area: tuple[Array, Array] | None = None  # under the first metric's curve, up to each step
    solved: dict[str, float] | None = None
    findings: list[dict[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Reading:
    """What to take from each run."""

    metrics: Sequence[str] = ()  # the first gives the score; with none, the evaluation does
    panels: Sequence[str] = ()  # further ones, which a run need not have
    smoothing: float = 0.03
    target: float | None = None  # that counts as solved, in place of each run's own

    @property
    def curve(self) -> str:
        return self.metrics[0] if self.metrics else DEFAULT_CURVE


def open_runs(folders: Iterable[Path], where: Sequence[str] = ()) -> list[Run]:
    """With their settings and summaries, and nothing from their metrics yet."""
    paths = {path.resolve(): path for folder in folders for path in _find(folder)}
    runs = [_open(path) for path in paths.values()]
    _add_newer_keys([run.settings for run in runs if run.settings])
    return list(compress(runs, matching(where, [run.settings for run in runs]))) if where else runs


def read_runs(folders: Iterable[Path], wanted: Reading, where: Sequence[str] = ()) -> list[Run]:
    runs = open_runs(folders, where)
    for run in runs:
        if run.settings:
            _read_metrics(run, wanted)
            _judge(run, wanted.metrics[0] if wanted.metrics else None)
    for metric in wanted.metrics:
        if not any(metric in run.curves for run in runs):
            rows = (reading.parse_rows(reading.read_lines(run.path)) for run in runs)
            if logged := next((set().union(*some) - {"step"} for some in rows if some), None):
                hint = suggest(metric, logged)
                raise InputError(f"--metric {metric}: no run has logged it. {hint}")
    return runs


def _add_newer_keys(configs: list[dict[str, Any]]) -> None:
    """A run that is older than a key gets its implied value, and so equals a run that kept that."""

    def owner(config: dict[str, Any], key: str) -> str:
        return "" if key in SCHEMA_FIELDS else str(config.get(f"{key.split('.')[0]}._target_"))

    seen = dict.fromkeys((key, owner(config, key)) for config in configs for key in config)
    for config in configs:
        for key, target in seen:
            if key in implied() and target == owner(config, key):
                config.setdefault(key, implied()[key])


def _find(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder. Give runs, or a folder of them such as runs/.")
    if found := list(walk(folder)):
        return found
    raise InputError(f"There is no run in {folder}. Give a folder that rlgrad-train wrote to.")


def walk(folder: Path) -> Iterator[Path]:
    seen = set()
    for path, folders, files in os.walk(folder, followlinks=True):
        has_records = "metrics.jsonl" in files or "summary.json" in files
        is_run = has_records or files == [reading.ERROR_FILE]
        if is_run:
            yield Path(path)
        is_new = (real := os.path.realpath(path)) not in seen  # links may form a circle
        seen.add(real)
        folders[:] = sorted(folders) if is_new and not is_run else []


def _open(path: Path) -> Run:
    summary, error = reading.read_summary(path), reading.read_error(path)
    if isinstance(version := summary.get("format"), int) and version > FORMAT:
        return Run(path, left_out=f"has format {version}: install a newer rlgrad")
    if error and not reading.holds_a_run(path):
        return Run(path, left_out=f"failed: {error}", failed=True)
    try:
        settings = completed(reading.read_config(path))
    except InputError:
        return Run(path, left_out="its config.yaml is missing or damaged")
    return Run(path, settings, summary, solved=summary.get("solved"))


def _read_metrics(run: Run, wanted: Reading) -> None:
    lines = reading.read_lines(run.path)
    # Most lines are episodes, so the others are sifted out once for all the metrics in them.
    others = [line for line in lines if b'"episode/return"' not in line or b'"time/' in line]
    timed_steps, seconds = reading.series(others, "time/seconds")
    for metric in dict.fromkeys([wanted.curve, *wanted.metrics, *wanted.panels]):
        steps, values = reading.series(others if metric in wanted.panels else lines, metric)
        if not len(steps):
            continue
        x, y = smoothed(steps, values, wanted.smoothing)
        run.curves[metric], run.finals[metric] = {"steps": (x, y)}, _final_value(metric, values)
        if len(seconds):
            times = np.interp(x, np.r_[0, timed_steps], np.r_[0, seconds])
            run.curves[metric]["seconds"] = times, y
        if metric == wanted.curve:
            run.area = integral(steps, values, run.summary.get("steps") or steps[-1])
    if wanted.target is not None:
        steps, scores = reading.series(lines, DEFAULT_CURVE)
        sums = np.r_[0, scores.cumsum()]
        reached = steps[WINDOW - 1 :][sums[WINDOW:] - sums[:-WINDOW] >= WINDOW * wanted.target]
        run.solved = {"steps": reached[0]} if len(reached) else None
        if run.solved and len(seconds):
            run.solved["seconds"] = np.interp(reached[0], np.r_[0, timed_steps], np.r_[0, seconds])
    run.findings = _findings(run, lines)


def _judge(run: Run, metric: str | None) -> None:
    summary, error = run.summary, reading.read_error(run.path)
    status, at = summary.get("status"), f"at step {summary.get('steps', 0):,}"
    if status == "finished":
        run.score = run.finals.get(metric) if metric else (summary.get("eval") or {}).get("mean")
        if run.score is None:
            run.left_out = f"has no {metric or 'evaluation: try --metric episode/return'}"
    elif status == "failed" or (error and status in (None, "running")):
        run.left_out, run.failed = f"failed {at}: {error}" if error else f"failed {at}", True
    elif status in _UNFINISHED:
        run.left_out = f"{_UNFINISHED[status]}, {at}"
    else:
        run.left_out = "its summary.json is missing or damaged"


def _findings(run: Run, lines: list[bytes]) -> list[dict[str, str]]:
    """A run from before there were findings is diagnosed now."""
    try:
        if (found := run.summary.get("findings")) is None:
            history = History(
                reading.parse_rows(lines), defaults(SCHEMA_FIELDS) | run.settings, run.summary
            )
            found = diagnose(history)
        return [{key: str(f[key]) for key in ("code", "level", "message")} for f in found]
    except (KeyError, TypeError, ValueError):  # its files were edited, or are damaged
        return []


def _final_value(metric: str, values: Array) -> float:
    """One episode says little, while any other row is a mean already."""
    rows = WINDOW if metric.startswith(("episode/", "info/")) else 1
    return float(values[-rows:].mean())
