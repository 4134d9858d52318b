"""Running one job of a sweep, in whichever process it was given."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

import rlgrad
from rlgrad.config.keys import flatten, unflatten
from rlgrad.config.parsing import parse_config
from rlgrad.config.references import variables_in, without_digests
from rlgrad.config.schema import Config
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, TrainingError, in_a_command
from rlgrad.runs.atomic import remove
from rlgrad.runs.identity import decides_result
from rlgrad.runs.plan import JOB_LOCK, Job, covers, has_spent, is_locked, present_budget
from rlgrad.runs.reading import ERROR_FILE, PLAN_FILE, holds_a_run, read_config, read_summary
from rlgrad.system.redaction import hiding, redacted

_SECONDS_FOR_READERS = 1.0  # which take a job's lock for a moment, to see whether it is running


class Task(NamedTuple):
    """All that a process needs to run a job. It holds no value from the environment."""

    folder: Path  # the run's own
    job: Job
    budgets: list[Settings]
    command: list[str]
    is_typed: bool  # this command has composed the job, so the code that it names is the user's
    trust: bool  # the user has given --trust
    callbacks: Sequence[Any] = ()


class Outcome(NamedTuple):
    """How a task has ended. The run's folder tells the rest."""

    error: str | None = None
    is_elsewhere: bool = False  # another command is running it


def run_task(task: Task) -> Outcome:
    """Train what is missing of a job. It returns a failure, so that the sweep goes on."""
    with hiding(), in_a_command():
        try:
            task.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(task.folder / JOB_LOCK)
            try:
                lock.acquire(timeout=_SECONDS_FOR_READERS)
            except filelock.Timeout:
                return Outcome(is_elsewhere=True)
            try:
                return _run_claimed(task)
            finally:
                lock.release()
        except (Exception, SystemExit) as error:
            return record_failure(task.folder, error)


def _run_claimed(task: Task) -> Outcome:
    from rlgrad.runs.trust import check_trusted, remember  # here, since they import torch

    if is_locked(task.folder / ".lock"):
        return Outcome(is_elsewhere=True)
    remove(task.folder / ERROR_FILE)
    if task.job.error:
        raise InputError(task.job.error)
    values = unflatten(task.job.settings)
    if not (task.is_typed or task.trust):
        check_trusted(parse_config(values, components=()), task.folder.parent / PLAN_FILE)
    config = parse_config(values)
    if task.job.fitted:
        config = config.fitted(task.job.fitted)
    remember(config)
    origin = {"command": task.command, "choices": task.job.choices}
    spend_budgets(config, task.folder, task.budgets, origin, task.callbacks, task.trust)
    return Outcome()


def spend_budgets(
    config: Config,
    folder: Path,
    budgets: Sequence[Settings],
    origin: Mapping[str, Any],
    callbacks: Sequence[Any] = (),
    trust: bool = False,
) -> None:
    """Train a run to the end of each budget in turn, from wherever it stands.

    A schedule depends on the budget, so only this order makes a run equal to one that was extended
    after it had finished. `config` has the first budget.
    """
    if not holds_a_run(folder):
        rlgrad.train(config, folder, callbacks, origin=origin)
        budgets = budgets[1:]
    for index, budget in enumerate(budgets, 1):
        summary = read_summary(folder)
        present = present_budget(folder, summary)
        is_passed = covers(present, budget) and present != budget and index < len(budgets)
        if is_passed or has_spent(folder, summary, budget):
            continue
        larger = {key: value for key, value in budget.items() if value != present[key]}
        extension = {} if covers(present, budget) else larger
        changes = _free_changes(config, folder)
        rlgrad.resume(folder, *changes, extension, callbacks=callbacks, trust=trust)


def _free_changes(config: Config, folder: Path) -> list[Any]:
    """A job may go on on another machine. Where a key is `auto`, it keeps what it has resolved."""
    stored = flatten(read_config(folder))
    changes: list[Any] = []
    for key, value in flatten(config).items():
        is_free = not decides_result(key) and key != "env.autoreset"
        if is_free and value not in ("auto", stored.get(key, value)):
            is_reference = isinstance(value, str) and variables_in(value)
            changes.append(without_digests(f"{key}={value}") if is_reference else {key: value})
    return changes


def record_failure(folder: Path, error: BaseException) -> Outcome:
    """Write a job's `error.txt`, and return its first line as an outcome."""
    file = folder / ERROR_FILE
    message = " ".join(str(error).splitlines())
    details = ""
    if not isinstance(error, InputError | TrainingError):
        last_line = str(error).strip().rpartition("\n")[2]  # a worker's error is a traceback
        message = f"{type(error).__name__}: {last_line} (traceback in {file})"
        details = "".join(traceback.format_exception(error))
    message = redacted(message)  # here, since only this process knows what its config resolved
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{message}\n{redacted(details)}", encoding="utf-8")
    return Outcome(message)
