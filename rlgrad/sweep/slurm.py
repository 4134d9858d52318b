"""Running a sweep's jobs through submitit, on a Slurm cluster or on its local stand-in."""

import logging
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import submitit

from rlgrad.errors import InputError, TrainingError
from rlgrad.frontend.sweeping import SweepSettings
from rlgrad.sweep.executors import Ended
from rlgrad.sweep.job import Outcome, Task, record_failure, run_task
from rlgrad.system.processes import Interrupted, StopRequest, interrupt, stops_handled
from rlgrad.training.preload import preload_training

_SECONDS_BETWEEN_LOOKS = 1.0
# submitit takes these as they are, and the others with the cluster's name before them.
_COMMON_OPTIONS = (
    *("name", "timeout_min", "mem_gb", "nodes", "cpus_per_task", "gpus_per_node"),
    *("tasks_per_node", "stderr_to_stdout"),
)


class Submitit:
    """Submits the tasks that start together as one job array."""

    shows_jobs = False

    def __init__(self, settings: SweepSettings, slots: int, stop: StopRequest) -> None:
        self.slots = slots
        self._stop = stop
        self._variables = settings.variables
        self._running: list[tuple[Task, Any]] = []
        logging.getLogger("submitit").setLevel(logging.WARNING)
        cluster = settings.launcher.removeprefix("submitit_")
        options = {
            key if key in _COMMON_OPTIONS else f"{cluster}_{key}": value
            for key, value in settings.launcher_options.items()
            if key not in ("_target_", "submitit_folder")
        }
        at_start: Any = {key: options.pop(key) for key in list(options) if "max_num_timeout" in key}
        try:
            folder = settings.launcher_options["submitit_folder"]
            self._executor = submitit.AutoExecutor(folder, cluster, **at_start)
            self._executor.update_parameters(**options)
        except (RuntimeError, NameError, ValueError) as error:
            raise InputError(f"hydra/launcher={settings.launcher}: {_cause(error)}") from None

    def room(self) -> int:
        """Return how many more tasks may be in the queue."""
        return self.slots - len(self._running)

    def start(self, tasks: Sequence[Task]) -> None:
        """Submit these tasks."""
        try:
            jobs = self._executor.map_array(_Requeued(self._variables), tasks)
        except RuntimeError as error:
            raise TrainingError(f"The launcher stopped the sweep: {_cause(error)}") from None
        self._running += zip(tasks, jobs, strict=True)

    def wait(self, show: Callable[[Task, str], None]) -> Ended:
        """Return the tasks that have ended. A signal ends the waiting, and leaves them queued."""
        with self._stop.at_once():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            is_done = [job.done() for _, job in self._running]
            pairs = list(zip(self._running, is_done, strict=True))
            self._running = [each for each, done in pairs if not done]
            return [(task, _outcome(task, job)) for (task, job), done in pairs if done]

    def ask_to_stop(self) -> None:
        """Do nothing: the jobs stay in the queue until `scancel`."""

    def close(self) -> None:
        """Do nothing, since no job runs as a child of this process."""


def _outcome(task: Task, job: Any) -> Outcome:
    try:
        outcome: Outcome = job.results()[0]
    except RuntimeError as error:  # as submitit reports a dead process
        return record_failure(task.folder, TrainingError(f"{_cause(error)} ({job.paths.stderr})"))
    return outcome


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


class _Requeued:
    """The function on the node. When its time is up, the job saves and enters the queue again."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = dict(variables)

    def __call__(self, task: Task) -> Outcome:
        os.environ.update(self._variables)
        preload_training()
        while True:
            try:
                with stops_handled(interrupt):
                    return run_task(task)
            except Interrupted as stop:
                # The run is saved, so submitit may have its signal. On its own it requeues the job
                # and exits. It lets SIGTERM pass, since Slurm follows that with one of the others.
                signal.raise_signal(stop.signal_number)

    def checkpoint(self, task: Task) -> Any:
        return submitit.helpers.DelayedSubmission(self, task)
