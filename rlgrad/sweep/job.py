"""One job of a sweep, in whichever process the launcher gives it."""

import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

import rlgrad
from rlgrad.config.keys import differences, flatten, role_of
from rlgrad.config.parsing import parse_config
from rlgrad.config.references import without_digests
from rlgrad.config.schema import Config
from rlgrad.config.types import INTERNAL, MACHINE, Summary
from rlgrad.errors import InputError, TrainingError, in_a_command
from rlgrad.frontend.api import as_overrides
from rlgrad.frontend.compose import current_job, to_config
from rlgrad.frontend.errors import plain_errors
from rlgrad.frontend.sweeping import job_index
from rlgrad.runs.atomic import remove
from rlgrad.runs.reading import ERROR_FILE, holds_a_run, read_config, read_summary
from rlgrad.sweep.resources import Share, in_own_process
from rlgrad.system.processes import (
    Interrupted,
    interrupt,
    preload_training,
    stops_handled,
    under_submitit,
)
from rlgrad.system.text import for_shell, quiet, redacted, say


class Outcome(NamedTuple):
    folder: Path
    summary: Summary
    error: str | None = None

    @property
    def score(self) -> float | None:
        result = None if self.error else self.summary.get("eval")
        return float(result["mean"]) if result else None


@dataclass
class JobRunner:
    """Hydra's task function. It returns a failure instead of raising it, so the sweep goes on."""

    may_fork: bool
    total: int = 0  # jobs in the whole sweep
    share: Share | None = None
    callbacks: Sequence[Any] = ()

    @in_a_command()
    def __call__(self, composed: Any) -> Any:
        folder, overrides = current_job()
        work = partial(self._run, composed, folder, overrides)
        while under_submitit():
            preload_training()
            try:
                with stops_handled(interrupt):
                    return work()
            except Interrupted as stop:
                # The run is saved, so submitit may have its signal. On its own it requeues the job
                # and exits. It lets SIGTERM pass, since Slurm follows that with one of the others.
                signal.raise_signal(stop.signal_number)
        try:
            if not (self.share and self.share.in_worker):
                return in_own_process(work) if self.may_fork else work()
            with suppress(KeyboardInterrupt):  # the sweep's own process knows of it, and waits
                if not self.share.stop_file.exists():
                    return in_own_process(work) if sys.platform == "linux" else work()
            return Outcome(folder, read_summary(folder))
        except TrainingError as error:
            return _failure(folder, error)

    def _run(self, composed: Any, folder: Path, overrides: list[str]) -> Outcome:
        number = job_index() + 1
        label = f"Job {number} of {self.total}, {folder.name}"
        try:
            with plain_errors():
                config = to_config(composed, overrides)
            if conflict := find_conflict(config, folder):
                return Outcome(folder, {}, conflict)  # not a byte is written into that run
            with quiet(config.log.quiet):
                summary = read_summary(folder)
                if summary.get("status") == "finished":
                    say(f"{label}: finished already")
                    return Outcome(folder, summary)
                remove(folder / ERROR_FILE)
                say(f"{label}: {'resuming' if holds_a_run(folder) else 'starting'}")
                with self.share.taken() if self.share else nullcontext():
                    summary = self._train(config, folder)
                say(f"{label}: finished{self._time_left(number, summary['seconds'])}")
        except (Exception, SystemExit) as error:
            return _failure(folder, error)
        return Outcome(folder, summary)

    def _train(self, config: Config, folder: Path) -> Summary:
        if not holds_a_run(folder):
            return rlgrad.train(config, folder, self.callbacks)
        # A job may go on on another machine. Where a key is `auto`, it keeps what it has resolved.
        machine = [
            without_digests(f"{key}={value}")
            for key, value in flatten(config).items()
            if MACHINE in role_of(key) and value != "auto"
        ]
        # The run has the config that the user has just given, so its code is theirs.
        from rlgrad.runs.trust import remember  # here, since the sweep forks before torch loads

        remember(config)
        return rlgrad.resume(folder, *machine, callbacks=self.callbacks)

    def _time_left(self, number: int, seconds: float) -> str:
        """The estimate takes the later jobs to be as long as this one."""
        left = seconds * (self.total - number) / (self.share.jobs if self.share else 1)
        return f", about {tqdm.format_interval(left)} left for all" if left >= 1 else ""


def find_conflict(config: Config, folder: Path) -> str | None:
    """Why the run in `folder` is not this job, if it holds another."""
    if not holds_a_run(folder):
        return None
    changes = differences(parse_config(read_config(folder), ()), config, ignored=MACHINE | INTERNAL)
    if not changes:
        return None
    key = min(changes)
    saved, wanted = changes[key]
    kept = as_overrides(({key: values[0] for key, values in changes.items()},), for_hydra=False)
    # Two plus signs also set a key that none of today's files has.
    advice = "giving: " + for_shell(*(f"++{without_digests(override)}" for override in kept))
    if without_digests(str(saved)) == without_digests(str(wanted)) != str(saved):
        advice = "giving that environment variable its first value."
    return (
        f"{folder} holds a run with {key}={saved}, but this sweep has {key}={wanted}. "
        f"Use a new hydra.sweep.dir, or go on with that run by {advice}"
    )


def _failure(folder: Path, error: BaseException) -> Outcome:
    file = folder / ERROR_FILE
    message = " ".join(str(error).splitlines())
    details = ""
    if not isinstance(error, InputError | TrainingError):
        last_line = str(error).strip().rpartition("\n")[2]  # a worker's error is a traceback
        message = f"{type(error).__name__}: {last_line} (traceback in {file})"
        details = traceback.format_exc()
    message = redacted(message)  # here, since only this process knows what its config resolved
    with suppress(OSError):
        file.write_text(f"{message}\n{redacted(details)}", encoding="utf-8")
    say(f"{folder.name}: failed")
    return Outcome(folder, read_summary(folder), message)
