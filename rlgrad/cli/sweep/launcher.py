"""What stands between Hydra's sweeper and its launcher, and so sees every job and result."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf

from rlgrad.cli.compose import plain_errors, to_config
from rlgrad.cli.overrides import key_of
from rlgrad.cli.sweep.arguments import SweepRequest
from rlgrad.cli.sweep.job import JobRunner, Outcome, find_conflict
from rlgrad.cli.sweep.plan import Job, Planner
from rlgrad.cli.sweep.results import Results
from rlgrad.cli.sweep.sharing import share_out
from rlgrad.errors import InputError, TrainingError
from rlgrad.runs.reading import holds_a_run
from rlgrad.signals import StopRequest


@contextmanager
def supervised(request: SweepRequest) -> Iterator[None]:
    """Around Hydra's main function. If that runs a sweep, this ends it with a table."""
    plugins, launchers = Plugins.instance(), []
    build = plugins.instantiate_launcher

    # Hydra has no hook for this, but every sweeper asks here for its launcher.
    def build_supervised(config: DictConfig, hydra_context: Any, task_function: Any) -> Any:
        runner = JobRunner()
        engine = build(config=config, hydra_context=hydra_context, task_function=runner)
        launchers.append(_Launcher(engine, runner, request, config, hydra_context.config_loader))
        return launchers[-1]

    vars(plugins)["instantiate_launcher"] = build_supervised
    try:
        yield
    except (KeyboardInterrupt, TrainingError):
        for launcher in launchers:
            launcher.results.show_unfinished()
        raise
    finally:
        del vars(plugins)["instantiate_launcher"]
    for launcher in launchers:
        launcher.results.conclude()


class _Launcher:
    def __init__(
        self, engine: Any, runner: JobRunner, request: SweepRequest, sweep: DictConfig, loader: Any
    ) -> None:
        self._engine, self._runner, self._sweep, self._loader = engine, runner, sweep, loader
        self._planner = Planner(request, sweep, self._compose)
        self._is_search = "optuna" in sweep.hydra.sweeper._target_
        self._names_folders = "hydra.sweep.subdir" not in map(key_of, request.arguments)
        self._launched = 0
        self.results = Results(Path(sweep.hydra.sweep.dir))
        # Hydra overwrites its record of the command before the jobs can be checked.
        self._record = self.results.folder / "multirun.yaml"
        self._earlier_record = self._record.read_bytes() if self._record.exists() else None

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> list[JobReturn]:
        """Each proposal's mean score, which a search needs and a grid ignores."""
        if not self._is_search:  # whose first trials may not show every choice
            self._planner.check_keys(job_overrides)
        plans = [
            self._planner.jobs(proposed, number if self._is_search else None)
            for number, proposed in enumerate(job_overrides, start=initial_job_idx)
        ]
        outcomes = self._run(list(dict.fromkeys(job for plan in plans for job in plan)))
        returns = []
        for plan in plans:
            # The worst score steers a search away. A trial marked as failed would teach it nothing.
            scores = [outcomes[job].score for job in plan]
            score = fmean(-math.inf if value is None else value for value in scores)
            if self._is_search:
                self.results.trials.append((score, plan))
            returns.append(JobReturn(status=JobStatus.COMPLETED, _return_value=score))
        return returns

    def _run(self, jobs: list[Job]) -> dict[Job, Outcome]:
        configs = [self._compose(job.overrides) for job in jobs]
        for job, config in zip(jobs, configs, strict=True):
            self._check(job, config)
        overrides = [
            [*job.overrides, *[f"hydra.sweep.subdir='{job.name}'"] * self._names_folders]
            for job in jobs
        ]
        self.results.expect(job.name for job in jobs if self._names_folders)
        with tempfile.TemporaryDirectory() as locks, StopRequest() as stop, stop.at_once():
            if (parallel := getattr(self._engine, "joblib", None)) is not None:
                asked = self._sweep.hydra.launcher.n_jobs
                self._runner.share = share_out(asked, configs, Path(locks))
                parallel["n_jobs"] = self._runner.share.jobs
            try:
                returned = self._engine.launch(overrides, initial_job_idx=self._launched)
            except RuntimeError as error:  # as joblib and submitit report a process that is gone
                cause = str(error).strip().splitlines()[0]
                raise TrainingError(f"The launcher stopped the sweep: {cause}") from None
        self._launched += len(jobs)
        outcomes = [result.return_value for result in returned]
        self.results.add(outcomes)
        return dict(zip(jobs, outcomes, strict=True))

    def _check(self, job: Job, config: DictConfig) -> None:
        """What would spoil the whole sweep is refused before any job starts."""
        if self._is_search and config.eval.episodes == 0:
            raise InputError("A search needs each trial's evaluation. Use eval.episodes=1 or more.")
        conflict = None
        if self._names_folders and holds_a_run(folder := self.results.folder / job.name):
            with suppress(InputError), plain_errors(job.overrides):  # that fails this job alone
                conflict = find_conflict(to_config(config, job.overrides), folder)
        if conflict:
            if self._earlier_record:
                self._record.write_bytes(self._earlier_record)
            raise InputError(conflict)

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        config: DictConfig = self._loader.load_sweep_config(self._sweep, list(overrides))
        return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
