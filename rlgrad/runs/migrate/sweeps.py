"""The jobs of a sweep that has no plan, as release 0.1 stored it: only runs and `multirun.yaml`."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rlgrad.config.keys import flatten
from rlgrad.errors import InputError
from rlgrad.runs.plan import Job
from rlgrad.runs.reading import read_config, read_summary

_NEXT_OVERRIDE = re.compile(r",(?=[\w./]+=)")


def job_of_run(folder: Path, name: str) -> Job | None:
    """Return a job for the run in `folder / name`, or None if there is none."""
    with suppress(InputError):
        settings = flatten(read_config(folder / name))
        first_budget = (read_summary(folder / name).get("budgets") or [{}])[0]
        trial = re.match(r"trial=(\d+)(,|$)", name)
        index = int(trial[1]) if trial else None
        return Job(name=name, settings=settings | first_budget, trial=index)
    return None


def stored_jobs(
    folder: Path, arguments: Sequence[str], is_swept: Callable[[str], bool]
) -> list[Job]:
    """Return a job for each run in a folder. `arguments` are of its last grid, if it had one."""
    overrides = [a for a in arguments if not a.lstrip("+").startswith(("-", "hydra"))]
    jobs = []
    for file in sorted(folder.glob("*/config.yaml")):
        if job := job_of_run(folder, file.parent.name):
            parts = _NEXT_OVERRIDE.split(job.name)
            values = {part.partition("=")[0]: part for part in parts}
            for override in overrides:
                key = override.partition("=")[0].lstrip("+")
                job.overrides.append(values.get(key, override) if is_swept(override) else override)
            jobs.append(job)
    return jobs
