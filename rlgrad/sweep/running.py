"""Handing a sweep's jobs to an executor whenever it has room, until all have ended."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from rlgrad.frontend.sweeping import SUBMITIT_LAUNCHERS
from rlgrad.runs.plan import Job, job_state
from rlgrad.sweep.executors import Executor, InProcess, LocalPool
from rlgrad.sweep.job import Outcome, Task
from rlgrad.sweep.progress import Progress
from rlgrad.sweep.resources import MemoryWatch, share_out, visible_gpus
from rlgrad.sweep.sweep import Sweep
from rlgrad.system.processes import StopRequest
from rlgrad.system.text import for_shell, printable, say

if TYPE_CHECKING:
    from rlgrad.sweep.search import Search

_TRIALS_ON_A_CLUSTER = 2


class Runner:
    """Runs the jobs of one command. `outcomes` then holds how each has ended, by its name."""

    def __init__(self, sweep: Sweep, search: "Search | None") -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._sweep = sweep
        self._search = search
        self._options = sweep.options
        self._stop = StopRequest(self._ask_to_stop)
        self._waiting: list[Task] = []
        self._busy: set[str] = set()  # the names of the jobs that wait or run here
        self._running = 0
        self._notes_said = 0

    def prepare(self, jobs: Sequence[Job]) -> None:
        """Choose the executor for these jobs. Raises `InputError` for a faulty launcher."""
        settings = self._sweep.request.settings
        count = len(jobs)
        limit = settings.max_jobs
        if self._search and settings.search:
            seeds = len(self._sweep.request.seeds)
            count = settings.search.n_trials * seeds
            jobs = [*jobs, self._search.example.job]
            trials = settings.search.n_jobs
            if settings.launcher in SUBMITIT_LAUNCHERS:
                trials = trials or _TRIALS_ON_A_CLUSTER
            limit = trials and trials * seeds
        count = max(1, min(count, limit or count))
        self._executor = self._choose_executor(jobs, count)

    def run(self, jobs: Sequence[Job]) -> None:
        """Run what is missing of these jobs, and any trials. Raises `Interrupted` if stopped."""
        self._enqueue(self._search.unfinished() if self._search else jobs)
        # With the seeds last, the first jobs show how long each setting takes, and how it scores.
        if not self._search:
            seeds = {str(job.settings.get("seed")): None for job in jobs}
            places = {seed: place for place, seed in enumerate(seeds)}
            self._waiting.sort(key=lambda task: places[str(task.job.settings.get("seed"))])
        states = [job_state(self._sweep.folder, self._sweep.plan, job) for job in jobs]
        finished = states.count("finished")
        to_come = self._search.jobs_to_come() if self._search else 0
        total = finished + len(self._waiting) + to_come
        executor = self._executor
        self._progress = Progress(total, finished, executor.slots, executor.shows_jobs)
        self._announce(len(self._waiting) + to_come, finished)
        with self._stop, closing(executor):
            try:
                while self._start_tasks():
                    self._collect()
            finally:
                self._progress.clear()
            self._stop.raise_if_set()
        if self._search:
            self._search.score_trials(self._busy)

    def _choose_executor(self, jobs: Sequence[Job], count: int) -> Executor:
        request = self._sweep.request
        settings = request.settings
        if settings.launcher in SUBMITIT_LAUNCHERS:
            from rlgrad.sweep.slurm import Submitit  # here, since submitit is an extra

            return Submitit(settings, count, self._stop)
        from rlgrad.system.device import usable_memory  # here, since it imports torch

        is_serial = request.hydra_overrides.get("hydra/launcher") == "hydra/launcher=basic"
        n_jobs = settings.launcher_options.get("n_jobs", 1 if is_serial else -1)
        is_chosen = "n_jobs" in settings.launcher_options
        if (
            self._options.had_torch and not is_chosen
        ):  # a new process would lack the program's state
            return InProcess(self._stop, settings.variables)
        gpus = self._sweep.call(visible_gpus)
        shares = share_out(n_jobs, [job.settings for job in jobs], count, gpus)
        memory = MemoryWatch(usable_memory())
        return LocalPool(shares, memory, settings.variables, self._options.forks, is_serial)

    def _announce(self, count: int, finished: int) -> None:
        self._say_notes()
        done = f" ({finished} finished already)" if finished else ""
        if not count:
            say(f"Nothing is left to train{done}.")
            return
        at_once = min(count, self._executor.slots)
        folder = for_shell(self._sweep.folder)
        say(f"Training {count} job{'s' * (count > 1)}{done}, {at_once} at a time.")
        say(f"To watch: tensorboard --logdir {folder}")

    def _say_notes(self) -> None:
        for note in self._sweep.notes[self._notes_said :]:
            self._progress.clear()
            say(printable(note))
        self._notes_said = len(self._sweep.notes)

    def _enqueue(self, jobs: Sequence[Job]) -> None:
        sweep = self._sweep
        for job in jobs:
            state = job_state(sweep.folder, sweep.plan, job)
            if state == "finished" or job.name in self._busy or job.name in self.outcomes:
                continue
            if state == "running":
                self.outcomes[job.name] = Outcome(is_elsewhere=True)
                continue
            budgets = sweep.plan.budgets_of(job)
            is_typed = job.name in sweep.typed
            run = sweep.folder / job.name
            command = list(self._options.command)
            self._waiting.append(Task(run, job, budgets, command, is_typed, self._options.trust))
            self._busy.add(job.name)

    def _start_tasks(self) -> bool:
        """Start what there is room for, and tell whether any job is running."""
        room = self._executor.room()
        while self._search and len(self._waiting) < room and not self._stop:
            jobs = self._search.propose(self._busy)
            if jobs is None:
                break
            self._enqueue(jobs)
            self._say_notes()
        if self._stop:
            self._executor.ask_to_stop()  # also a job that started while the signal came
        elif tasks := self._waiting[:room]:
            del self._waiting[:room]
            if self._search:
                tasks = [t._replace(callbacks=self._search.callbacks(t.job)) for t in tasks]
            for task in tasks:
                self._progress.start(task)
            self._executor.start(tasks)
            self._running += len(tasks)
        return self._running > 0

    def _collect(self) -> None:
        self._progress.show(self._waiting)
        ended = self._executor.wait(self._progress.warn)
        for task, outcome in ended:
            self._running -= 1
            self._busy.remove(task.job.name)
            self.outcomes[task.job.name] = outcome
            self._progress.end(task, job_state(self._sweep.folder, self._sweep.plan, task.job))
        if ended and self._search:
            self._search.score_trials(self._busy)
            to_come = self._search.jobs_to_come()
            self._progress.expect(len(self._waiting) + to_come)

    def _ask_to_stop(self) -> None:
        self._executor.ask_to_stop()
        if self._running and isinstance(self._executor, LocalPool):
            # `print` could be in use by the code that this signal has interrupted.
            os.write(2, b"\nSaving the running jobs. To stop at once, press Ctrl-C again.\n")
