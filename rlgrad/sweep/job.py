"""One job of a sweep, in whichever process the launcher gives it."""

import signal
import sys
import traceback
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import rlgrad
from rlgrad.config.hydra.compose import current_job, to_config
from rlgrad.config.hydra.errors import plain_errors
from rlgrad.config.keys import differences, flatten, role_of
from rlgrad.config.schema import Config
from rlgrad.config.types import FORMAT, MACHINE
from rlgrad.errors import InputError, TrainingError, in_a_command
from rlgrad.runs.atomic import remove
from rlgrad.runs.migrate import stored_config
from rlgrad.runs.reading import ERROR_FILE, holds_a_run, read_config, read_summary
from rlgrad.sweep.isolation import in_own_process
from rlgrad.sweep.sharing import Share
from rlgrad.system.signals import Interrupted, is_requeue, under_submitit
from rlgrad.system.text import say


@dataclass(frozen=True)
class Outcome:
    folder: Path
    summary: dict[str, Any]
    error: str | None = None

    @property
    def score(self) -> float | None:
        result = None if self.error else self.summary.get("eval")
        return float(result["mean"]) if result else None


@dataclass
class JobRunner:
    """Hydra's task function. It returns a failure instead of raising it, so the sweep goes on."""

    share: Share | None = None
    may_fork: bool = False

    @in_a_command()
    def __call__(self, composed: Any) -> Outcome:
        folder, overrides = current_job()
        if not (self.share and self.share.in_worker):
            return self._apart(composed, folder, overrides, self.may_fork and not under_submitit())
        with suppress(KeyboardInterrupt):  # the sweep's own process knows of it, and waits
            if not self.share.stop_file.exists():
                return self._apart(composed, folder, overrides, sys.platform == "linux")
        return Outcome(folder, read_summary(folder))

    def _apart(self, composed: Any, folder: Path, overrides: list[str], forks: bool) -> Outcome:
        work = partial(self._run, composed, folder, overrides)
        try:
            return in_own_process(work) if forks else work()
        except TrainingError as error:
            return _failure(folder, error)

    def _run(self, composed: Any, folder: Path, overrides: list[str]) -> Outcome:
        try:
            with plain_errors():
                config = to_config(composed, overrides)
            tell = partial(_tell, folder, config.log.quiet)
            if holds_a_run(folder):
                if conflict := find_conflict(config, folder):
                    return Outcome(folder, {}, conflict)  # not a byte is written into that run
                if (summary := read_summary(folder)).get("status") == "finished":
                    tell("finished already")
                    return Outcome(folder, summary)
            remove(folder / ERROR_FILE)
            tell("resuming" if holds_a_run(folder) else "starting")
            with self.share.taken() if self.share else nullcontext():
                summary = _train(config, folder)
        except (Exception, SystemExit) as error:
            if is_requeue(error):
                raise
            return _failure(folder, error)
        tell("finished")
        return Outcome(folder, summary)


def _tell(folder: Path, is_quiet: bool, news: str) -> None:
    if not is_quiet:
        say(f"{folder.name}: {news}")


def find_conflict(config: Config, folder: Path) -> str | None:
    """Why the run in `folder` is not this job, if it is not."""
    changes = differences(stored_config(read_config(folder), ()), config, ignored=MACHINE | FORMAT)
    for key, (saved, wanted) in sorted(changes.items()):
        return (
            f"{folder} holds a run with {key}={saved}, but this sweep has "
            f"{key}={wanted}. Repeat the first command, or use a new hydra.sweep.dir."
        )
    return None


def _train(config: Config, folder: Path) -> dict[str, Any]:
    # A job may go on on another machine. Where a key is `auto`, it keeps what it has resolved.
    settings = flatten(config).items()
    machine = [f"{k}={value}" for k, value in settings if MACHINE in role_of(k) and value != "auto"]
    while True:
        try:
            if holds_a_run(folder):
                return rlgrad.resume(folder, *machine)
            return rlgrad.train(config, folder)
        except Interrupted as stop:
            if not under_submitit():
                raise
            # The run is saved, so now submitit may have its signal. On its own it requeues the job
            # and exits. It lets SIGTERM pass, since Slurm follows that with one of the others.
            signal.raise_signal(stop.signal_number)


def _failure(folder: Path, error: BaseException) -> Outcome:
    if isinstance(error, InputError | TrainingError):
        message, details = " ".join(str(error).splitlines()), ""
    else:
        last_line = str(error).strip().rpartition("\n")[2]  # a worker's error is a traceback
        cause = f"{type(error).__name__}: {last_line}"
        message, details = f"{cause} (traceback in {folder / ERROR_FILE})", traceback.format_exc()
    with suppress(OSError):
        (folder / ERROR_FILE).write_text(f"{message}\n{details}", encoding="utf-8")
    say(f"{folder.name}: failed")
    return Outcome(folder, read_summary(folder), message)
