"""Ending a search's trailing runs early."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna

from rlgrad.runs import reading

_RUNGS = 10  # a pruner judges a run after each tenth of its budget


class Pruning:
    """A callback that ends a run when Optuna's pruner finds that it trails the earlier runs.

    It needs only their folders, which it reads once, so it works on any node and with no storage.
    """

    def __init__(self, pruner: Any, direction: Any, earlier: Sequence[Path]) -> None:
        self._pruner = pruner
        self._direction = direction
        self._earlier = earlier
        self._trial: optuna.Trial | None = None
        self._rung = 0
        self._reported = 0

    def __call__(self, row: Mapping[str, Any], run: Any) -> None:
        """Stop the run if it has reached a new rung, and trails there."""
        rung = int(run.progress * _RUNGS)
        is_due = rung != self._rung and 0 < rung < _RUNGS
        self._rung = rung
        if is_due and self._trails(run):
            run.stop("it trailed the search's earlier runs")

    def _trails(self, run: Any) -> bool:
        steps_per_rung = round(run.steps / run.progress) / _RUNGS
        if self._trial is None:
            self._trial = self._study_of_earlier_runs(steps_per_rung).ask()
        rungs = range(self._reported + 1, self._rung + 1)
        self._reported = max(self._reported, self._rung)
        return _report(self._trial, run.folder, rungs, steps_per_rung)

    def _study_of_earlier_runs(self, steps_per_rung: float) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            study_name="runs", pruner=self._pruner, direction=self._direction
        )
        for folder in self._earlier:
            length = reading.read_summary(folder).get("steps", 0)
            rungs = range(1, min(_RUNGS, int(length / steps_per_rung) + 1))
            trial = study.ask()
            _report(trial, folder, rungs, steps_per_rung)
            study.tell(trial, 0)
        return study


def _report(trial: optuna.Trial, folder: Path, rungs: range, steps_per_rung: float) -> bool:
    """Report a run's score at these rungs, and tell whether it trails at the last."""
    steps, scores, _ = reading.series(reading.read_lines(folder), "episode/return")
    trails = False
    for rung in rungs:
        recent = scores[steps <= rung * steps_per_rung][-reading.WINDOW :]
        if len(recent):
            trial.report(recent.mean(), rung)
            trails = trial.should_prune()
    return trails
