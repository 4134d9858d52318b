"""One command's view of a sweep: its request, and the plan that it shares with other commands."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from rlgrad.config.keys import GROUPS
from rlgrad.errors import InputError
from rlgrad.frontend.arguments import is_swept
from rlgrad.runs.migrate.sweeps import stored_jobs
from rlgrad.runs.plan import Job, Plan, editing_plan, read_plan
from rlgrad.runs.reading import holds_a_run, read_sweep_arguments
from rlgrad.sweep.composing import Point, WantedJob, compose_jobs, repeat_jobs
from rlgrad.sweep.planning import Planner
from rlgrad.sweep.request import Request
from rlgrad.sweep.worker import call_in_child
from rlgrad.training.preload import preload_training

_Result = TypeVar("_Result")


class Options(NamedTuple):
    """What a command says besides its overrides."""

    command: Sequence[str]  # as each run stores it
    is_preview: bool
    trust: bool
    had_torch: bool  # at its start, as a Python program may have, but no command

    @property
    def forks(self) -> bool:
        """Whether forking is safe. A child would hang on any threads that torch has started."""
        return sys.platform == "linux" and not self.had_torch


class Sweep:
    """A request and its plan. Nothing is written before the first `editing`."""

    def __init__(self, request: Request, options: Options, is_resumed: bool) -> None:
        self.request = request
        self.folder = request.folder
        self.is_resumed = is_resumed
        self.notes: list[str] = []  # for the user, in the order in which they came up
        self.typed: set[str] = set()  # the jobs that this command has composed, by name
        self.options = options
        if holds_a_run(self.folder):
            raise InputError(f"{self.folder} holds a single run. Use a new hydra.sweep.dir.")
        self.plan = read_plan(self.folder) or self._plan_of_runs()
        if options.forks:
            preload_training()  # once, and not in every job

    def call(self, work: Callable[[], _Result]) -> _Result:
        """Call a function that imports the user's code or starts CUDA, apart from any job."""
        return call_in_child(work) if self.options.forks else work()

    def compose(self, points: Sequence[Point], is_tried_only: bool = False) -> list[WantedJob]:
        """Return the job of each point."""
        if self.request.repeated:
            work = partial(repeat_jobs, self.request, points, self.options.trust)
        else:
            will_run = not (self.options.is_preview or is_tried_only)
            work = partial(compose_jobs, self.request, self.plan, points, will_run)
        jobs, notes = self.call(work)
        if not is_tried_only:
            self.note(*notes)
        return jobs

    def add(self, plan: Plan, wanted: Sequence[WantedJob], may_differ: bool = False) -> list[Job]:
        """Return the plan's job for each wanted one, after adding those that it lacks."""
        planner = Planner(self.folder, plan)
        jobs = planner.add(wanted, may_differ or self.is_resumed)
        self.typed.update(job.name for job in jobs)
        if planner.edited:
            self.note(
                f"The code or data of {', '.join(sorted(planner.edited))} has changed, so the jobs "
                "that ran before are trained again, in folders that begin with code=."
            )
        return jobs

    def note(self, *texts: str) -> None:
        """Keep each text for the user, once."""
        self.notes += [text for text in texts if text not in self.notes]

    @contextmanager
    def editing(self) -> Iterator[Plan]:
        """Yield the plan as it is on the disk now, and store it afterwards."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with editing_plan(self.folder) as plan:
                if not plan.jobs:
                    plan.jobs = self._plan_of_runs().jobs
                self.plan = plan
                yield plan
        except OSError as error:
            raise InputError(
                f"The sweep's folder {self.folder} cannot be written: {error.strerror}. "
                "Choose another with hydra.sweep.dir=PATH."
            ) from None

    def _plan_of_runs(self) -> Plan:
        arguments = stored_arguments(self.folder) or []
        jobs = stored_jobs(self.folder, arguments, is_swept)
        for job in jobs:
            with suppress(InputError):  # a file may be gone, or the name may hide a swept choice
                job.choices = self.request.composer.choices(job.overrides) if arguments else {}
        return Plan(jobs=jobs)


def stored_arguments(folder: Path) -> list[str] | None:
    """Return the arguments that the sweep in this folder has stored, or None."""
    arguments = read_sweep_arguments(folder)
    if arguments is None or read_plan(folder):
        return arguments
    # Release 0.1 marked the options that only some swept choices have.
    is_marked = any(is_swept(a) for a in arguments if a.partition("=")[0] in GROUPS)
    return [a.removeprefix("++") if is_marked else a for a in arguments]
