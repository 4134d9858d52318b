"""Where a sweep's jobs run: in a pool of processes on this machine, or in this very process."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Protocol

from rlgrad.errors import TrainingError
from rlgrad.runs.reading import read_summary
from rlgrad.sweep.job import Outcome, Task, record_failure, run_task
from rlgrad.sweep.resources import MemoryWatch, Shares
from rlgrad.sweep.worker import Worker, variables_set
from rlgrad.system.processes import Interrupted, StopRequest

Ended = list[tuple[Task, Outcome]]
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_MEASURES = 1.0


class Executor(Protocol):
    """Runs tasks, and says when it has room for more."""

    slots: int  # the most tasks at once
    shows_jobs: bool  # whether each job prints as a single run does

    def room(self) -> int:
        """Return how many tasks may start now. It is at least one if none is running."""

    def start(self, tasks: Sequence[Task]) -> None:
        """Start these tasks."""

    def wait(self, show: Callable[[Task, str], None]) -> Ended:
        """Wait a moment, show the running tasks' warnings, and return those that have ended."""

    def ask_to_stop(self) -> None:
        """Make each running task save and stop. A signal's handler may call this."""

    def close(self) -> None:
        """End all that still runs on this machine."""


class LocalPool:
    """A new process for each job, so that a crash or a leak stays that job's own."""

    def __init__(
        self,
        shares: Shares,
        memory: MemoryWatch,
        variables: Mapping[str, str],
        fork: bool,
        shows_jobs: bool,
    ) -> None:
        self.slots = shares.slots
        self.shows_jobs = shows_jobs
        self._shares = shares
        self._memory = memory
        self._variables = variables
        self._fork = fork
        self._running: dict[int, tuple[Task, Worker]] = {}  # by slot
        self._logged_at_start: dict[int, int] = {}
        self._memory_room = 0
        self._measured_at: float | None = None
        self._is_stopping = False

    def room(self) -> int:
        """Return the free slots, as far as the memory allows."""
        now = time.monotonic()
        if self._measured_at is None or now - self._measured_at > _SECONDS_BETWEEN_MEASURES:
            running = self._running.items()
            trains = {worker.pid: self._trains(slot, task) for slot, (task, worker) in running}
            self._memory_room = self._memory.room(trains)
            self._measured_at = now
        room = min(self.slots - len(self._running), self._memory_room)
        return room if self._running else max(1, room)

    def start(self, tasks: Sequence[Task]) -> None:
        """Start each task in the first free slot."""
        for task in tasks:
            slot = min(set(range(self.slots)) - self._running.keys())
            variables = {**self._shares.variables(slot), **self._variables}
            self._logged_at_start[slot] = _logged_bytes(task)
            worker = Worker(partial(run_task, task), variables, self._fork, not self.shows_jobs)
            self._running[slot] = task, worker
            self._memory_room = max(0, self._memory_room - 1)

    def wait(self, show: Callable[[Task, str], None]) -> Ended:
        """Return the tasks that have ended. One whose process has died gets an `error.txt`."""
        handles = [handle for _, worker in self._running.values() for handle in worker.handles]
        wait(handles, _SECONDS_BETWEEN_LOOKS)
        ended = []
        for slot, (task, worker) in list(self._running.items()):
            if worker.poll(partial(show, task)):
                del self._running[slot]
                self._measured_at = None
                ended.append((task, self._outcome(task, worker)))
        return ended

    def ask_to_stop(self) -> None:
        """Pass the signal on to each job, once."""
        self._is_stopping = True
        for _, worker in list(self._running.values()):
            worker.ask_to_stop()

    def close(self) -> None:
        """Kill the jobs that are left."""
        for _, worker in self._running.values():
            worker.close()

    def _outcome(self, task: Task, worker: Worker) -> Outcome:
        try:
            outcome: Outcome = worker.result()
        except Interrupted:
            return Outcome()
        except TrainingError as error:
            is_finished = read_summary(task.folder).get("status") == "finished"
            if self._is_stopping or (is_finished and len(task.budgets) == 1):
                return Outcome()
            return record_failure(task.folder, error)
        return outcome

    def _trains(self, slot: int, task: Task) -> bool:
        return _logged_bytes(task) > self._logged_at_start[slot]


def _logged_bytes(task: Task) -> int:
    with suppress(OSError):
        return (task.folder / "metrics.jsonl").stat().st_size
    return 0


class InProcess:
    """One job after another in this process, for a Python program that has loaded torch."""

    slots = 1
    shows_jobs = True

    def __init__(self, stop: StopRequest, variables: Mapping[str, str]) -> None:
        self._stop = stop
        self._variables = variables
        self._waiting: list[Task] = []

    def room(self) -> int:
        """Return one, unless a task is about to run."""
        return 1 - len(self._waiting)

    def start(self, tasks: Sequence[Task]) -> None:
        """Note the task that the next `wait` runs."""
        self._waiting += tasks

    def wait(self, show: Callable[[Task, str], None]) -> Ended:
        """Run the task to its end."""
        task = self._waiting.pop()
        with self._stop.at_once(), variables_set(self._variables):
            return [(task, run_task(task))]

    def ask_to_stop(self) -> None:
        """Do nothing, since a signal reaches the job itself."""

    def close(self) -> None:
        """Do nothing, since no other process was started."""
