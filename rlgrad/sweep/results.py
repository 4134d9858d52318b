"""The table at the end of a sweep."""

import math
from collections.abc import Iterable
from pathlib import Path

from rlgrad.errors import TrainingError
from rlgrad.runs.reading import read_error, read_summary
from rlgrad.sweep.job import Outcome
from rlgrad.sweep.plan import Job
from rlgrad.system.text import for_shell, number, quiet, say, table


class Results:
    def __init__(self, folder: Path, is_quiet: bool = False) -> None:
        self.folder, self._is_quiet = folder, is_quiet
        self.trials: list[tuple[float, list[Job]]] = []  # of a search, each with its mean score
        self._outcomes: list[Outcome] = []
        self._awaited: list[Path] = []

    @property
    def folders(self) -> list[Path]:
        return [outcome.folder for outcome in self._outcomes]

    def expect(self, names: Iterable[str]) -> None:
        self._awaited = [self.folder / name for name in names]

    def add(self, outcomes: Iterable[Outcome]) -> None:
        self._outcomes += outcomes
        self._awaited = []

    def show_unfinished(self) -> None:
        """The launcher has returned nothing for its last jobs, so their folders must tell."""
        self.add([Outcome(path, read_summary(path), read_error(path)) for path in self._awaited])
        self._show_jobs()
        where = for_shell(f"hydra.sweep.dir={self.folder}")
        say(f"\nThe sweep is unfinished. To go on, repeat the command with {where}")

    def conclude(self) -> None:
        """Raises `TrainingError` if a job of a grid failed, or every trial of a search."""
        with quiet(self._is_quiet and not any(outcome.error for outcome in self._outcomes)):
            self._conclude()

    def _conclude(self) -> None:
        self._show_jobs()
        score, jobs = max(self.trials, key=lambda trial: trial[0], default=(-math.inf, []))
        if found := math.isfinite(score):
            settings = [o for o in jobs[0].overrides if not o.startswith("seed=")]
            say(f"\nBest of {len(self.trials)} trials, with a mean score of {number(score)}:")
            say(f"  rlgrad-train {for_shell(*settings)}")
            say("The best of many is partly luck. Confirm it on other seeds.")
        folder = for_shell(self.folder)
        say(f"\nCompare:  rlgrad-report {folder}\nCurves:   tensorboard --logdir {folder}")
        failed = sum(outcome.error is not None for outcome in self._outcomes)
        if failed and not found:
            raise TrainingError(f"{failed} of {len(self._outcomes)} jobs failed, as listed above.")

    def _show_jobs(self) -> None:
        header = ("Job", "Status", "Steps", "Seconds", "Evaluation", "Solved at")
        say("\n" + table([header, *map(self._row, self._outcomes)], left=2))
        if failures := [f"  {self._name(o)}: {o.error}" for o in self._outcomes if o.error]:
            say("\n".join(["\nFailures:", *failures]))

    def _row(self, outcome: Outcome) -> tuple[str, ...]:
        summary = outcome.summary
        status = "failed" if outcome.error else summary.get("status", "not started")
        status = "ended early" if status == "finished" and summary.get("gave_up") else status
        solved_at = (summary.get("solved") or {}).get("steps")
        figures = (summary.get("steps"), summary.get("seconds"), outcome.score, solved_at)
        return (self._name(outcome), status.replace("running", "unfinished"), *map(number, figures))

    def _name(self, outcome: Outcome) -> str:
        folder, sweep = outcome.folder.resolve(), self.folder.resolve()
        return str(folder.relative_to(sweep) if folder.is_relative_to(sweep) else outcome.folder)
