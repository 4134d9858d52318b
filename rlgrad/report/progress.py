"""Where the sweeps stand that a report's runs belong to."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlgrad.errors import InputError
from rlgrad.report.rows import Run
from rlgrad.runs.plan import Plan, job_states, read_plan
from rlgrad.system.text import for_shell

_STATES = ("finished", "failed", "running", "stopped", "waiting")
_MAX_DEPTH = 4  # of a job's folder within its sweep's


class Progress(NamedTuple):
    """A sweep's plan, and the state of each job."""

    folder: Path
    plan: Plan
    states: dict[Path, str]  # by the job's folder
    unstarted: list[Path]  # the jobs that are still to come and have no run yet

    @property
    def counts(self) -> dict[str, int]:
        """The number of jobs in each state."""
        counts = Counter(self.states.values())
        return {state: counts[state] for state in _STATES}

    @property
    def trials_to_come(self) -> int:
        """Those that a search has yet to propose."""
        return max(0, self.plan.planned_trials - len(self.plan.trials))

    @property
    def is_done(self) -> bool:
        """Whether every job has finished or failed."""
        return {*self.states.values()} <= {"finished", "failed"} and not self.trials_to_come

    @property
    def text(self) -> str:
        """Where the sweep stands, in a sentence or two."""
        counts = self.counts
        finished = counts.pop("finished")
        counts["not started"] = counts.pop("waiting")
        parts = [f"{finished} of {len(self.states)} jobs have finished"]
        parts += [f"{count} {state}" for state, count in counts.items() if count]
        if self.trials_to_come:
            parts.append(f"{self.trials_to_come} more trials are planned")
        text = f"Sweep {self.folder}: {', '.join(parts)}."
        if self.is_done or counts["running"]:
            return text
        return f"{text} Go on with: {for_shell('rlgrad-train', f'resume={self.folder}')}"


def sweep_progress(runs: Iterable[Run]) -> list[Progress]:
    """Return the progress of each stored sweep that one of these runs is a job of."""
    paths = {run.path for run in runs}
    folders = {folder for path in paths for folder in path.parents[:_MAX_DEPTH]}
    found = []
    for folder in sorted(folders):
        with suppress(InputError):  # the runs can be compared without their damaged plan
            plan = read_plan(folder)
            if plan and any(folder / job.name in paths for job in plan.jobs):
                found.append(_progress(folder, plan))
    return found


def _progress(folder: Path, plan: Plan) -> Progress:
    states = {folder / name: str(state) for name, state in job_states(folder, plan).items()}
    unstarted = [
        path
        for path, state in states.items()
        if state in ("waiting", "running") and not (path / "metrics.jsonl").exists()
    ]
    return Progress(folder, plan, states, unstarted)
