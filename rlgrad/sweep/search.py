"""`hydra/sweeper=optuna`: Optuna proposes each trial's settings, and is told its score."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import optuna
import yaml
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from rlgrad.config.references import without_digests
from rlgrad.errors import InputError, TrainingError
from rlgrad.frontend.arguments import parse
from rlgrad.frontend.sweeping import SearchSettings
from rlgrad.runs import reading
from rlgrad.runs.atomic import write_atomically
from rlgrad.sweep.arguments import shortened
from rlgrad.system.text import for_shell, number

if TYPE_CHECKING:
    from rlgrad.sweep.launcher import Launcher

_RUNGS = 10  # a pruner judges a run after each tenth of its budget

for _name in ("optuna", "alembic"):  # they would announce each study and each part of a database
    logging.getLogger(_name).setLevel(logging.WARNING)


def search(launcher: "Launcher") -> str | None:
    """Run the trials that are missing. Returns a text on the best, unless all have failed."""
    sweep = launcher.sweep
    settings = sweep.search_settings()
    space = sweep.search_space()
    study = _open_study(settings)
    # The worst score steers a search away. A trial that is marked as failed would teach it nothing.
    worst = -math.inf if settings.direction == "maximize" else math.inf

    def runs_of(index: int) -> list[Path]:
        return sorted(sweep.folder.glob(f"trial={index:03},*"))

    def jobs_of(trial: Any, index: int) -> list[Any]:
        return launcher.planner.jobs([f"{k}={v}" for k, v in trial.params.items()], index)

    def ask(index: int) -> optuna.Trial:
        # A trial whose folder exists keeps its settings, whatever the sampler would propose today.
        begun = max((_params_of(run, space) for run in runs_of(index)), key=len, default=None)
        if begun:
            study.enqueue_trial(begun)
        study.sampler = settings.make_sampler(index)
        try:
            return study.ask(space)
        except ValueError as error:  # such as other choices than the stored trials had
            raise InputError(f"{error} Use a new hydra.sweeper.study_name.") from None

    done = len(study.get_trials(states=[TrialState.COMPLETE]))
    for start in range(done, settings.n_trials, settings.n_jobs):
        indices = range(start, min(start + settings.n_jobs, settings.n_trials))
        trials = list(map(ask, indices))
        plans = list(map(jobs_of, trials, indices))
        seeds = len(plans[0])
        launcher.runner.total = settings.n_trials * seeds
        if settings.pruner:
            earlier = [run for index in range(start) for run in runs_of(index)]
            launcher.runner.callbacks = [Pruning(settings, earlier)]
        outcomes = launcher.run([job for plan in plans for job in plan], start * seeds)
        scores = [worst if outcome.score is None else outcome.score for outcome in outcomes]
        for trial, score in zip(trials, np.reshape(scores, (-1, seeds)).mean(1), strict=True):
            study.tell(trial, score, skip_if_finished=True)

    best = study.best_trial
    result = {"name": "optuna", "best_params": best.params, "best_value": best.value}
    sweep.folder.mkdir(parents=True, exist_ok=True)
    write_atomically(sweep.folder / "optimization_results.yaml", yaml.safe_dump(result).encode())
    if best.value == worst:
        if done >= settings.n_trials:
            raise TrainingError("Every stored trial failed. Use a new hydra.sweeper.study_name.")
        return None
    (overrides,) = sweep.with_one_batch([jobs_of(best, 0)[0].overrides])
    command = for_shell(*(override for override in overrides if not override.startswith("seed=")))
    return (
        f"\nBest of {max(done, settings.n_trials)} trials, with a mean score of "
        f"{number(best.value)}:\n  rlgrad-train {command}\n"
        "The best of many is partly luck. Confirm it on other seeds."
    )


def _open_study(settings: SearchSettings) -> optuna.Study:
    storage = None
    if settings.storage:
        try:
            storage = optuna.storages.RDBStorage(settings.storage, skip_compatibility_check=True)
            storage.upgrade()  # which does nothing unless an older Optuna wrote it
        except (ImportError, SQLAlchemyError, optuna.exceptions.OptunaError) as error:
            # The error's text is left out, since a URL may hold a password.
            raise InputError(
                f"hydra.sweeper.storage cannot be opened ({type(error).__name__}). Give a URL "
                "such as sqlite:///study.db, in a folder that exists, and install its driver."
            ) from None
    study = optuna.create_study(
        storage=storage,
        study_name=settings.study_name,
        direction=settings.direction,
        load_if_exists=True,
    )
    direction = study.direction.name.lower()
    if direction != settings.direction:
        raise InputError(f"That study has hydra.sweeper.direction={direction}. Give the same.")
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)  # its folder brings it back
    return study


def _params_of(run: Path, space: Mapping[str, Any]) -> dict[str, Any]:
    """The values that an earlier run had, where they lie in the search space."""
    try:
        config = reading.read_config(run)
    except InputError:  # it failed before it began
        return {}
    params = {}
    for key, distribution in space.items():
        value: Any = None
        with suppress(KeyError, TypeError):
            value = reduce(getitem, key.lstrip("+").split("."), config)
        if hasattr(distribution, "choices"):
            value = without_digests(value) if isinstance(value, str) else value
            texts = {f"{key}={choice}".lstrip("+"): choice for choice in distribution.choices}
            found = [text for text in texts if value is not None and parse(text).value() == value]
            # A config has no key for a group's choice, and holds 10k as 10000.
            found += [text for text in texts if shortened(text) in run.name.split(",")]
            if found:
                params[key] = texts[found[0]]
        elif isinstance(value, int | float) and distribution.low <= value <= distribution.high:
            params[key] = distribution.to_external_repr(value)
    return params


class Pruning:
    """A callback that ends a run when Optuna's pruner finds that it trails the earlier runs.

    It needs only their folders, so it works with any launcher and with no storage.
    """

    def __init__(self, settings: SearchSettings, earlier: Sequence[Path]) -> None:
        self._pruner = settings.make_pruner()
        self._direction = settings.direction
        self._lengths = {run: reading.read_summary(run).get("steps", 0) for run in earlier}
        self._rung = 0

    def __call__(self, row: Mapping[str, Any], run: Any) -> None:
        rung = int(run.progress * _RUNGS)
        is_due = rung != self._rung and 0 < rung < _RUNGS
        self._rung = rung
        if is_due and self._trails(run):
            run.stop("it trailed the search's earlier runs")

    def _trails(self, run: Any) -> bool:
        steps_per_rung = round(run.steps / run.progress) / _RUNGS
        study = optuna.create_study(
            study_name="runs", pruner=self._pruner, direction=self._direction
        )
        for folder, length in [*self._lengths.items(), (run.folder, run.steps)]:
            steps, scores, _ = reading.series(reading.read_lines(folder), "episode/return")
            trial = study.ask()
            trails = False
            for rung in range(1, self._rung + 1):
                step = rung * steps_per_rung
                recent = scores[steps <= step][-reading.WINDOW :]
                if step <= length and len(recent):
                    trial.report(recent.mean(), rung)
                    trails = trial.should_prune()
            study.tell(trial, 0)
        return trails
