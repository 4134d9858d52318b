"""What stands between Hydra's sweeper and its launcher, and so sees every job and result."""

import json
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from rlgrad.config.hydra.compose import launcher_replaced, to_config
from rlgrad.config.hydra.errors import plain_errors
from rlgrad.config.hydra.overrides import key_of
from rlgrad.config.hydra.sweeping import Sweep, trial_result
from rlgrad.errors import InputError, TrainingError
from rlgrad.runs.reading import holds_a_run
from rlgrad.sweep.arguments import SweepRequest
from rlgrad.sweep.isolation import can_fork
from rlgrad.sweep.job import JobRunner, Outcome, find_conflict
from rlgrad.sweep.plan import Job, Planner
from rlgrad.sweep.pruning import bars
from rlgrad.sweep.results import Results
from rlgrad.sweep.sharing import become_worker, share_out
from rlgrad.sweep.study import continue_study
from rlgrad.system.signals import StopRequest


@contextmanager
def supervised(request: SweepRequest) -> Iterator[None]:
    """Around Hydra's main function. If that runs a sweep, this ends it with a table."""
    launchers, may_fork, cleanup = [], can_fork(), ExitStack()

    def supervise(build_engine: Callable[[JobRunner], Any], config: Any, loader: Any) -> _Launcher:
        runner = JobRunner(may_fork=may_fork)
        if (sweep := Sweep(config, loader)).is_quiet:
            cleanup.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.INFO)  # Hydra and its engines list every job
        launchers.append(_Launcher(build_engine(runner), runner, request, sweep))
        return launchers[-1]

    try:
        with cleanup, launcher_replaced(supervise, before=partial(continue_study, request)):
            yield
    except (KeyboardInterrupt, TrainingError):
        for launcher in launchers:
            launcher.results.show_unfinished()
        raise
    for launcher in launchers:
        launcher.results.conclude()


class _Launcher:
    def __init__(self, engine: Any, runner: JobRunner, request: SweepRequest, sweep: Sweep) -> None:
        self._engine, self._runner, self._sweep = engine, runner, sweep
        self._planner = Planner(request, sweep)
        self._names_folders = "hydra.sweep.subdir" not in map(key_of, request.arguments)
        self._launched = 0
        self.results, self._request = Results(sweep.folder, sweep.is_quiet), request
        # Hydra overwrites its record of the command before the jobs can be checked.
        self._record = self.results.folder / "multirun.yaml"
        self._earlier_record = self._record.read_bytes() if self._record.exists() else None

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[Any]:
        """Each proposal's mean score, which a search needs and a grid ignores."""
        # Only a grid can be checked for unknown keys: a search's first trials may lack a choice.
        if not self._sweep.is_search:
            self._planner.check_keys(job_overrides)
        plans = [
            self._planner.jobs(proposed, number if self._sweep.is_search else None)
            for number, proposed in enumerate(
                job_overrides, start=initial_job_idx + self._request.finished_trials
            )
        ]
        outcomes = self._run(list(dict.fromkeys(job for plan in plans for job in plan)))
        returns = []
        for plan in plans:
            # The worst score steers a search away. A trial marked as failed would teach it nothing.
            scores = [outcomes[job].score for job in plan]
            score = fmean(-math.inf if value is None else value for value in scores)
            if self._sweep.is_search:
                self.results.trials.append((score, plan))
            returns.append(trial_result(score))
        return returns

    def _run(self, jobs: list[Job]) -> dict[Job, Outcome]:
        completed = list(map(self._completed, jobs))
        configs = [self._sweep.compose(job.overrides) for job in completed]
        for job, config in zip(completed, configs, strict=True):
            self._check(job, config)
        overrides = [
            [*job.overrides, *[f"hydra.sweep.subdir='{job.name}'"] * self._names_folders]
            for job in completed
        ]
        self.results.expect(job.name for job in jobs if self._names_folders)
        with tempfile.TemporaryDirectory() as locks:
            ask_to_save = None
            if (parallel := getattr(self._engine, "joblib", None)) is not None:
                self._runner.share = share = share_out(
                    self._sweep.parallel_jobs, configs, Path(locks)
                )
                parallel.update(initializer=become_worker, initargs=(share.parent,))
                parallel["n_jobs"] = share.jobs
                ask_to_save = partial(_ask_to_save, share.stop_file) if share.jobs > 1 else None
            with StopRequest(ask_to_save) as stop, nullcontext() if ask_to_save else stop.at_once():
                try:
                    returned = self._engine.launch(overrides, initial_job_idx=self._launched)
                except RuntimeError as error:  # joblib and submitit report a dead process this way
                    stop.raise_if_set()
                    cause = str(error).strip().splitlines()[0]
                    raise TrainingError(f"The launcher stopped the sweep: {cause}") from None
                stop.raise_if_set()
        self._launched += len(jobs)
        outcomes = [result.return_value for result in returned]
        self.results.add(outcomes)
        return dict(zip(jobs, outcomes, strict=True))

    def _completed(self, job: Job) -> Job:
        """With a search's bars."""
        extras = []
        if self._sweep.is_search and "train.stop_below" not in map(key_of, job.overrides):
            with suppress(InputError), plain_errors():  # a faulty config fails its own job alone
                config = to_config(self._sweep.compose(job.overrides), job.overrides)
                found = list(bars(self.results.folders, config.train.total_steps))
                extras.append(f"train.stop_below={json.dumps(found, separators=(',', ':'))}")
        return job._replace(overrides=(*job.overrides, *extras))

    def _check(self, job: Job, config: Any) -> None:
        """What would spoil the whole sweep is refused before any job starts."""
        if self._sweep.is_search and config.eval.episodes == 0:
            raise InputError("A search needs each trial's evaluation. Use eval.episodes=1 or more.")
        conflict = None
        if self._names_folders and holds_a_run(folder := self.results.folder / job.name):
            with suppress(InputError), plain_errors():  # a faulty config fails its own job alone
                conflict = find_conflict(to_config(config, job.overrides), folder)
        if conflict:
            if self._earlier_record:
                self._record.write_bytes(self._earlier_record)
            raise InputError(conflict)


def _ask_to_save(stop_file: Path) -> None:
    stop_file.touch()
    os.write(2, b"Saving the jobs that are running. To stop at once, press Ctrl-C again.\n")
