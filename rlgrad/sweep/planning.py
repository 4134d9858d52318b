"""Adding the jobs that a command wants to a sweep's plan, so that no run is trained twice."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from rlgrad.config.keys import declared_key
from rlgrad.config.references import variables_in, without_digests
from rlgrad.config.schema import BUDGET_KEYS
from rlgrad.config.types import Settings
from rlgrad.errors import InputError
from rlgrad.frontend.api import as_overrides
from rlgrad.runs.identity import Code, code_label, decides_result, edited_parts
from rlgrad.runs.migrate.sweeps import job_of_run
from rlgrad.runs.plan import Job, Plan, covers, job_state
from rlgrad.runs.reading import holds_a_run, read_summary
from rlgrad.sweep.composing import WantedJob
from rlgrad.system.text import for_shell


class Planner:
    """Finds each wanted job in a plan, by its settings and code and never by its name."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder = folder
        self.plan = plan
        self.edited: set[str] = set()  # the parts whose edits have made jobs new
        # A sweep over the precision, say, has jobs that differ in nothing that decides a result.
        self._swept = {
            "device.name" if key == "device" else declared_key(key) for key in plan.swept
        }
        self._alike: dict[str, list[Job]] = defaultdict(list)
        self._by_name: dict[str, Job] = {}
        for job in plan.jobs:
            self._index(job)

    def add(self, wanted: Sequence[WantedJob], may_differ: bool) -> list[Job]:
        """Return the plan's job for each wanted one, after adding those that it lacks.

        Unless `may_differ`, this raises `InputError` if a new job's folder holds another run.
        """
        for job, _ in wanted:
            if job.name not in self._by_name and (found := job_of_run(self.folder, job.name)):
                self._append(found)
        in_use = {found.name for each in wanted if (found := self._find(each))}
        jobs = []
        for each in wanted:
            job = self._find(each) or self._add_new(each, in_use, may_differ)
            job.settings |= {k: v for k, v in each.job.settings.items() if not self._counts(k)}
            job.error = each.job.error
            job.choices = job.choices or each.job.choices
            job.overrides = job.overrides or each.job.overrides
            in_use.add(job.name)
            jobs.append(job)
        return jobs

    def _find(self, wanted: WantedJob) -> Job | None:
        alike = self._alike[self._identity(wanted.job)]
        same = [job for job in alike if not self._edits(job, wanted.code)]
        return min(same, key=lambda job: job.name != wanted.job.name, default=None)

    def _add_new(self, wanted: WantedJob, in_use: Collection[str], may_differ: bool) -> Job:
        job = wanted.job.model_copy(deep=True)
        for earlier in list(self._alike[self._identity(job)]):
            self.edited.update(self._edits(earlier, wanted.code))
            job.name = f"code={code_label(wanted.code)},{wanted.job.name}"
            if job_state(self.folder, self.plan, earlier) in ("stopped", "failed"):
                self._remove(earlier)  # going on with it would mix two versions of the code
        holder = self._by_name.get(job.name)
        if holder and holder.name not in in_use:
            run = self.folder / holder.name
            is_idle = job_state(self.folder, self.plan, holder) != "running"
            if is_idle and not holds_a_run(run) and not (may_differ and holder.settings):
                self._remove(holder)
            elif job.settings and holder.settings and not may_differ:
                raise InputError(self._conflict(holder, job))
        name = job.name
        while job.name in self._by_name or holds_a_run(self.folder / job.name):
            text = job.name + self._identity(job)
            job.name = f"id={hashlib.sha256(text.encode()).hexdigest()[:6]},{name}"
        self._append(job)
        return job

    def _edits(self, job: Job, code: Code) -> list[str]:
        summary = read_summary(self.folder / job.name)
        if not summary.get("steps") and summary.get("status") != "finished":
            return []
        stored = summary.get("code") or {}
        latest = {part: digests.rpartition("+")[2] for part, digests in stored.items()}
        return edited_parts(latest, code)

    def _counts(self, key: str) -> bool:
        return key in self._swept or decides_result(key)

    def _identity(self, job: Job) -> str:
        settings = {key: value for key, value in job.settings.items() if self._counts(key)}
        return json.dumps(settings or job.overrides, sort_keys=True)

    def _index(self, job: Job) -> None:
        self._alike[self._identity(job)].append(job)
        self._by_name[job.name] = job

    def _append(self, job: Job) -> None:
        self.plan.jobs.append(job)
        self._index(job)

    def _remove(self, job: Job) -> None:
        self.plan.jobs.remove(job)
        self._alike[self._identity(job)].remove(job)
        del self._by_name[job.name]

    def _conflict(self, stored: Job, wanted: Job) -> str:
        keys = sorted(
            key
            for key in stored.settings | wanted.settings
            if stored.settings.get(key) != wanted.settings.get(key) and self._counts(key)
        )
        key = keys[0] if keys else "seed"
        old = stored.settings.get(key)
        new = wanted.settings.get(key)
        kept = typed_overrides({key: stored.settings.get(key) for key in keys})
        # Two plus signs also set a key that none of today's files has.
        advice = "giving: " + for_shell(*(f"++{override}" for override in kept))
        if without_digests(str(old)) == without_digests(str(new)) != str(old):
            advice = "giving that environment variable its first value."
        resume = for_shell(f"resume={self.folder}")
        other_way = f"To add these jobs beside the others, use -m {resume} {key}=VALUE."
        if {*keys} & {*BUDGET_KEYS}:
            other_way = f"To extend every job, use {resume} train.total_steps=N."
        return (
            f"{self.folder / stored.name} holds a run with {key}={old}, but this sweep has "
            f"{key}={new}. {other_way} Otherwise use a new hydra.sweep.dir, or go on with that "
            f"run by {advice}"
        )


def typed_overrides(settings: Settings) -> list[str]:
    """Return stored values as a user types them, with each reference as `${oc.env:NAME}`."""
    overrides = []
    for key, value in settings.items():
        for override in as_overrides(({key: value},), for_hydra=False):
            is_reference = variables_in(value)
            overrides.append(
                without_digests(override.replace("\\${", "${")) if is_reference else override
            )
    return overrides


def extend(plan: Plan, budget: Settings) -> None:
    """Add a budget for every job. Raises `InputError` if it is lower than a job has already."""
    for key, value in budget.items():
        if key in plan.swept:
            raise InputError(f"This sweep varies {key}. To add a value of it, add -m.")
        for job in plan.jobs:
            present = plan.budgets_of(job)[-1]
            if job.settings and not covers(present | {key: value}, present):
                raise InputError(
                    f"{key}={value}: {job.name} has {key}={present[key] or 'null'} already, and a "
                    "sweep's budget can only grow. For shorter runs, start a new sweep."
                )
    if budget and plan.budgets[-1:] != [budget]:
        plan.budgets.append(budget)
