"""Finding runs, and boiling each down to a score and a short curve."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlgrad.config.keys import SCHEMA_FIELDS, defaults, implied
from rlgrad.diagnosis.diagnose import diagnose
from rlgrad.diagnosis.history import History
from rlgrad.errors import InputError, suggest
from rlgrad.report.curves import Array, smoothed
from rlgrad.runs import reading
from rlgrad.runs.formats import FORMAT, completed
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
    curves: dict[str, tuple[Array, Array]] = field(default_factory=dict)  # by "steps", "seconds"
    findings: list[dict[str, str]] = field(default_factory=list)


def read_runs(folders: Iterable[Path], metric: str | None, smoothing: float) -> list[Run]:
    paths = {path.resolve(): path for folder in folders for path in _find(folder)}
    runs = [_read(path, metric, smoothing) for path in paths.values()]
    _add_newer_keys([run.settings for run in runs if run.settings])
    if metric and not any(run.curves for run in runs):
        rows = (reading.parse_rows(reading.read_lines(run.path)) for run in runs)
        if logged := next((set().union(*some) - {"step"} for some in rows if some), None):
            raise InputError(f"--metric {metric}: no run has logged it. {suggest(metric, logged)}")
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
    if found := list(_walk(folder)):
        return found
    raise InputError(f"There is no run in {folder}. Give a folder that rlgrad-train wrote to.")


def _walk(folder: Path) -> Iterator[Path]:
    seen = set()
    for path, folders, files in os.walk(folder, followlinks=True):
        has_records = "metrics.jsonl" in files or "summary.json" in files
        is_run = has_records or files == [reading.ERROR_FILE]
        if is_run:
            yield Path(path)
        is_new = (real := os.path.realpath(path)) not in seen  # links may form a circle
        seen.add(real)
        folders[:] = sorted(folders) if is_new and not is_run else []


def _read(path: Path, metric: str | None, smoothing: float) -> Run:
    summary, error = reading.read_summary(path), reading.read_error(path)
    status = summary.get("status")
    if isinstance(version := summary.get("format"), int) and version > FORMAT:
        return Run(path, left_out=f"has format {version}: install a newer rlgrad")
    if error and not reading.holds_a_run(path):
        return Run(path, left_out=f"failed: {error}", failed=True)
    try:
        settings = completed(reading.read_config(path))
    except InputError:
        return Run(path, left_out="its config.yaml is missing or damaged")
    run = Run(path, settings, summary)

    lines = reading.read_lines(path)
    steps, values = reading.series(lines, metric or DEFAULT_CURVE)
    if len(steps):
        run.curves = _curves(*smoothed(steps, values, smoothing), lines)
    run.findings = _findings(run, lines)
    at = f"at step {summary.get('steps', 0):,}"
    if status == "finished":
        run.score = (
            _final_value(metric, values) if metric else (summary.get("eval") or {}).get("mean")
        )
        if run.score is None:
            run.left_out = f"has no {metric or 'evaluation: try --metric episode/return'}"
    elif status == "failed" or (error and status is None):
        run.left_out, run.failed = f"failed {at}: {error}" if error else f"failed {at}", True
    elif status in _UNFINISHED:
        run.left_out = f"{_UNFINISHED[status]}, {at}"
    else:
        run.left_out = "its summary.json is missing or damaged"
    return run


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


def _curves(steps: Array, values: Array, lines: list[bytes]) -> dict[str, tuple[Array, Array]]:
    timed_steps, seconds = reading.series(lines, "time/seconds")
    if not len(seconds):
        return {"steps": (steps, values)}
    times = np.interp(steps, np.r_[0, timed_steps], np.r_[0, seconds])
    return {"steps": (steps, values), "seconds": (times, values)}


def _final_value(metric: str, values: Array) -> float | None:
    """One episode says little, while any other row is a mean already."""
    rows = WINDOW if metric.startswith(("episode/", "info/")) else 1
    return float(values[-rows:].mean()) if len(values) else None
