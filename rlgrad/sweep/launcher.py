"""Checking a sweep's jobs, handing them to Hydra's launcher, and showing their results."""

import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from rlgrad.errors import InputError, TrainingError
from rlgrad.frontend.arguments import key_of
from rlgrad.frontend.compose import to_config
from rlgrad.frontend.errors import plain_errors
from rlgrad.frontend.sweeping import Sweep, sweeper_replaced
from rlgrad.runs.reading import holds_a_run, read_error, read_summary
from rlgrad.sweep.arguments import Job, Planner, SweepRequest
from rlgrad.sweep.job import JobRunner, Outcome, find_conflict
from rlgrad.sweep.resources import become_worker, share_out
from rlgrad.system.processes import StopRequest
from rlgrad.system.text import for_shell, number, quiet, say, table


def supervised(request: SweepRequest) -> AbstractContextManager[None]:
    """Around Hydra's main function. If that starts a sweep, rlgrad runs it."""
    # A forked child would hang on any threads or GPU that torch has started.
    may_fork = sys.platform == "linux" and "torch" not in sys.modules
    return sweeper_replaced(lambda sweep: Launcher(request, sweep, JobRunner(may_fork)).run_all())


class Launcher:
    def __init__(self, request: SweepRequest, sweep: Sweep, runner: JobRunner) -> None:
        self.sweep = sweep
        self.runner = runner
        self.planner = Planner(request, sweep)
        self._engine = sweep.launcher(runner)
        self._names_folders = "hydra.sweep.subdir" not in map(key_of, request.arguments)
        self._outcomes: list[Outcome] = []

    def run_all(self) -> None:
        """Raises `TrainingError` if a job of a grid failed, or every trial of a search."""
        best = None
        if self.sweep.is_search:
            from rlgrad.sweep.search import search  # here, since Optuna is an extra

            best = search(self)
        else:
            jobs = self.planner.grid()
            self.runner.total = len(jobs)
            self.run(jobs, 0)
        failed = sum(outcome.error is not None for outcome in self._outcomes)
        folder = for_shell(self.sweep.folder)
        with quiet(self.sweep.is_quiet and not failed):
            self._show_jobs()
            if best:
                say(best)
            say(f"\nCompare:  rlgrad-report {folder}\nCurves:   tensorboard --logdir {folder}")
        if failed and not best:
            raise TrainingError(f"{failed} of {len(self._outcomes)} jobs failed, as listed above.")

    def run(self, jobs: Sequence[Job], first_index: int) -> list[Outcome]:
        """What would spoil the whole sweep is refused before any of these jobs starts."""
        overrides = self.sweep.with_one_batch([job.overrides for job in jobs])
        configs = [self.sweep.compose(given) for given in overrides]
        folders = [self.sweep.folder / job.name for job in jobs if self._names_folders]
        for folder, given, config in zip(folders, overrides, configs, strict=False):
            _refuse_conflict(folder, given, config)
            given.append(f"hydra.sweep.subdir='{folder.name}'")
        if not self.sweep.is_search:
            self.sweep.record()
        elif any(config.eval.episodes == 0 for config in configs):
            raise InputError("A search needs each trial's evaluation. Use eval.episodes=1 or more.")
        try:
            outcomes = self._launch(overrides, configs, first_index)
        except (KeyboardInterrupt, TrainingError):
            # The launcher has returned nothing for these jobs, so their folders must tell.
            self._outcomes += [Outcome(f, read_summary(f), read_error(f)) for f in folders]
            self._show_jobs()
            where = for_shell(f"hydra.sweep.dir={self.sweep.folder}")
            say(f"\nThe sweep is unfinished. To go on, repeat the command with {where}")
            raise
        self._outcomes += outcomes
        return outcomes

    def _launch(self, overrides: list[list[str]], configs: list[Any], index: int) -> list[Outcome]:
        with tempfile.TemporaryDirectory() as locks:
            ask_to_save = None
            if parallel := getattr(self._engine, "joblib", None):
                share = share_out(self.sweep.parallel_jobs, configs, Path(locks))
                parallel.update(
                    n_jobs=share.jobs, initializer=become_worker, initargs=(share.parent,)
                )
                self.runner.share = share
                if share.jobs > 1:
                    ask_to_save = share.ask_to_save
            with StopRequest(ask_to_save) as stop, nullcontext() if ask_to_save else stop.at_once():
                try:
                    return self.sweep.launch(self._engine, overrides, index)
                except RuntimeError as error:  # joblib and submitit report a dead process this way
                    cause = str(error).strip().splitlines()[0]
                    raise TrainingError(f"The launcher stopped the sweep: {cause}") from None
                finally:
                    stop.raise_if_set()

    def _show_jobs(self) -> None:
        rows = [["Job", "Status", "Steps", "Seconds", "Evaluation", "Solved at"]]
        failures = []
        for outcome in self._outcomes:
            name = os.path.relpath(outcome.folder.resolve(), self.sweep.folder.resolve())
            summary = outcome.summary
            status = summary.get("status", "not started").replace("running", "unfinished")
            if outcome.error:
                status = "failed"
                failures.append(f"  {name}: {outcome.error}")
            elif status == "finished" and summary.get("gave_up"):
                status = "ended early"
            solved_at = (summary.get("solved") or {}).get("steps")
            figures = (summary.get("steps"), summary.get("seconds"), outcome.score, solved_at)
            rows.append([name, status, *map(number, figures)])
        say("\n" + table(rows, left=2))
        if failures:
            say("\n".join(["\nFailures:", *failures]))


def _refuse_conflict(folder: Path, overrides: list[str], composed: Any) -> None:
    conflict = None
    if holds_a_run(folder):
        with suppress(InputError), plain_errors():  # a faulty config fails its own job alone
            conflict = find_conflict(to_config(composed, overrides), folder)
    if conflict:
        raise InputError(conflict)
