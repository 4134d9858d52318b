"""A sweep's plan, `sweep.json` in its folder, and the state of each job. Nothing imports torch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Literal

import filelock
from pydantic import BaseModel, ValidationError, field_validator

from rlgrad.config.keys import flatten, unflatten
from rlgrad.config.schema import BUDGET_KEYS
from rlgrad.config.types import Settings, Summary
from rlgrad.errors import InputError
from rlgrad.runs.atomic import write_atomically
from rlgrad.runs.migrate.settings import upgrade_config
from rlgrad.runs.reading import PLAN_FILE, holds_a_run, read_config, read_error, read_summary

JOB_LOCK = ".job.lock"  # held by the process that runs a job, through all its budgets
_MAX_DEPTH = 4  # of a job's folder within its sweep's
JobState = Literal["waiting", "running", "stopped", "failed", "finished"]


class Job(BaseModel):
    """One run that a sweep wants."""

    name: str  # its folder, within the sweep's
    settings: Settings = {}  # its config by dotted key, with the first budget. Empty if faulty.
    overrides: list[str] = []  # from which that was composed
    choices: dict[str, str] = {}  # the name of each group's file, such as {"algo": "spo"}
    own_keys: list[str] = []  # that the user's files set
    fitted: list[str] = []  # the algorithm's options that follow the number of environments
    extensions: list[Settings] = []  # the later budgets of a run that it repeats
    error: str | None = None  # why its config is faulty
    trial: int | None = None  # in a search

    @field_validator("name")
    @classmethod
    def _check_inside(cls, name: str) -> str:
        for path in (PurePosixPath(name), PureWindowsPath(name)):
            if path.anchor or ".." in path.parts or not path.parts:
                raise ValueError("a job's folder must lie inside its sweep's")
        return name


class Trial(BaseModel):
    """One proposal of a search. It has a job for each seed."""

    index: int
    params: dict[str, Any]
    key: str  # by which a study knows it
    jobs: list[str] = []  # their names. Trials with equal settings share their jobs.


class Plan(BaseModel):
    """All that a sweep's commands have asked for."""

    format: Literal[1] = 1
    arguments: list[str] = []  # of a command that names the whole grid or search
    swept: list[str] = []  # the keys and groups that vary, such as algo, optimizer.lr and seed
    is_search: bool = False
    planned_trials: int = 0  # of a search, including those that have not been proposed yet
    budgets: list[Settings] = []  # to which the sweep was extended, in order
    trials: list[Trial] = []
    jobs: list[Job] = []

    def budgets_of(self, job: Job) -> list[Settings]:
        """Return the budgets that a job spends in turn. Late jobs, too, begin with the first."""
        budgets = [{key: job.settings.get(key) for key in BUDGET_KEYS}]
        for extension in (*job.extensions, *self.budgets):
            if not covers(budgets[-1], budgets[-1] | extension):
                budgets.append(budgets[-1] | extension)
        return budgets


def read_plan(folder: Path) -> Plan | None:
    """Return the plan in a sweep's folder, or None. Raises `InputError` if it is damaged."""
    file = folder / PLAN_FILE
    try:
        plan = Plan.model_validate_json(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValidationError):
        raise InputError(
            f"{file} is damaged, or from a later rlgrad. Delete it and repeat the sweep's command, "
            "which keeps the runs."
        ) from None
    for job in plan.jobs:
        if job.settings:
            job.settings = flatten(upgrade_config(unflatten(job.settings)))
    return plan


def find_job(run: Path) -> tuple[Path, Plan, Job] | None:
    """Return the sweep's folder, the plan and the job of a run, or None if it is in no plan."""
    run = run.absolute()
    for folder in run.parents[:_MAX_DEPTH]:
        with suppress(InputError):
            plan = read_plan(folder)
            for job in plan.jobs if plan else ():
                if plan and folder / job.name == run:
                    return folder, plan, job
    return None


@contextmanager
def editing_plan(folder: Path) -> Iterator[Plan]:
    """Yield the plan, or an empty one, and store it afterwards. Other commands wait meanwhile."""
    with filelock.FileLock(folder / ".sweep.lock"):
        plan = read_plan(folder) or Plan()
        yield plan
        write_atomically(folder / PLAN_FILE, plan.model_dump_json().encode())


def job_state(folder: Path, plan: Plan, job: Job) -> JobState:
    """Return where a job of the sweep in `folder` stands. One that was killed is `stopped`."""
    run = folder / job.name
    summary = read_summary(run)
    if has_spent(run, summary, plan.budgets_of(job)[-1]):
        return "finished"
    if is_locked(run / JOB_LOCK) or is_locked(run / ".lock"):
        return "running"
    if job.error or read_error(run) is not None or summary.get("status") == "failed":
        return "failed"
    return "stopped" if holds_a_run(run) else "waiting"


def job_states(folder: Path, plan: Plan) -> dict[str, JobState]:
    """Return the state of each job, by its name."""
    return {job.name: job_state(folder, plan, job) for job in plan.jobs}


def has_spent(run: Path, summary: Summary, budget: Settings) -> bool:
    """Tell whether a run has finished with this budget, or with a larger one."""
    if summary.get("status") != "finished":
        return False
    present = present_budget(run, summary)
    if covers(present, budget):
        return True
    # No budget extends a run that was told to stop once it is solved.
    is_short = summary.get("steps", 0) < (present["train.total_steps"] or 0)
    is_solved = summary.get("solved") or (is_short and not summary.get("gave_up"))
    return bool(is_solved and _stored_settings(run).get("train.stop_when_solved"))


def present_budget(run: Path, summary: Summary) -> Settings:
    """Return the budget that a run had when it wrote this summary."""
    if summary.get("budgets"):
        return {key: summary["budgets"][-1].get(key) for key in BUDGET_KEYS}
    settings = _stored_settings(run)
    return {key: settings.get(key) for key in BUDGET_KEYS}


def _stored_settings(run: Path) -> Settings:
    with suppress(InputError):
        return flatten(read_config(run))
    return {}


def covers(budget: Settings, other: Settings) -> bool:
    """Tell whether a budget is at least as large as another, in steps and in episodes."""

    def limit(value: Any) -> float:
        return value if isinstance(value, int) else math.inf

    return all(limit(budget.get(key)) >= limit(other.get(key)) for key in BUDGET_KEYS)


def is_locked(file: Path) -> bool:
    """Tell whether a living process holds this lock. It creates no file."""
    if not file.exists():
        return False
    try:
        with filelock.FileLock(file, timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # a folder that this user may only read
        return False
