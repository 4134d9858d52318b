"""An Optuna study that several commands may share. It holds the trials' values and scores."""

import logging
import math
import os
import secrets
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import optuna
import psutil
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from rlgrad.config.types import Settings
from rlgrad.errors import InputError
from rlgrad.frontend.sweeping import SearchSettings
from rlgrad.runs.identity import Code, edited_parts
from rlgrad.runs.plan import Trial
from rlgrad.system.text import warn

NEW_STUDY = "Use a new hydra.sweeper.study_name."
_KEY = "rlgrad_trial"  # the attribute that ties a trial to a sweep's plan
_OWNER = "rlgrad_process"  # and the one that says which process is running it
_IDENTITY = "rlgrad_identity"  # the study's: what all its trials have in common


class Study:
    """The study of one search. Without a storage, each command builds it from the plan."""

    def __init__(self, settings: SearchSettings, space: Mapping[str, Any]) -> None:
        for name in ("optuna", "alembic"):  # they would announce each study and each table
            logging.getLogger(name).setLevel(logging.WARNING)
        self._settings = settings
        self._space = space
        # The worst score steers a search away. A trial marked as failed would teach it nothing.
        self.worst = -math.inf if settings.direction == "maximize" else math.inf
        self._storage = _open_storage(settings.storage)
        self._study = optuna.create_study(
            storage=self._storage,
            sampler=settings.make_sampler(0),
            study_name=settings.study_name,
            direction=settings.direction,
            load_if_exists=True,
        )
        self._process = [socket.gethostname(), os.getpid(), psutil.Process().create_time()]
        direction = self._study.direction.name.lower()
        if direction != settings.direction:
            raise InputError(f"That study has hydra.sweeper.direction={direction}. Give the same.")

    def check_same(self, settings: Settings, code: Code, own: Sequence[Trial]) -> None:
        """Raise `InputError` if the stored trials had other fixed settings or other code."""
        searched = [key.lstrip("+") for key in self._space]
        stored = self._study.user_attrs.get(_IDENTITY)
        if stored is None or not self._trials():
            self._check_unlabelled(own)
            identity = {"settings": settings, "code": code, "searched": searched}
            self._study.set_user_attr(_IDENTITY, identity)
            return
        varied = tuple(f"{key}." for key in (*searched, *stored["searched"]))
        keys = sorted(settings.keys() & stored["settings"].keys())
        keys.sort(key=lambda key: key not in ("env.id", "env.game") and "_target_" not in key)
        for key in keys:
            old = stored["settings"][key]
            is_varied = any(name.startswith(f"{key}.") for name in varied)
            if old != settings[key] and not is_varied:
                raise InputError(
                    f"That study's trials had {key}={old}, but this search has "
                    f"{key}={settings[key]}, so their scores say nothing about it. {NEW_STUDY}"
                )
        if edited := edited_parts(stored["code"], code):
            raise InputError(
                f"The code or data of {', '.join(edited)} has changed since that study's trials. "
                f"Undo the edit to go on with it. Otherwise: {NEW_STUDY}"
            )

    def _check_unlabelled(self, own: Sequence[Trial]) -> None:
        """Release 0.1 did not store what a study was for. Only the trials' runs can tell."""
        complete = self._trials(TrialState.COMPLETE)
        if not complete or any(self._find(trial, complete) for trial in own):
            return
        unknown = "That study does not say what its trials trained on, and this folder has none."
        if len(complete) >= self._settings.n_trials:
            raise InputError(f"{unknown} Give their hydra.sweep.dir. Otherwise: {NEW_STUDY}")
        warn(f"{unknown} They are taken to have had this command's environment and settings.")

    def unscored(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return those of a plan's trials that have no score, after adding any that are missing."""
        stored = self._trials(TrialState.COMPLETE, TrialState.RUNNING)
        by_key = {each.user_attrs.get(_KEY): each for each in stored}
        unscored = []
        for trial in trials:
            found = by_key.get(trial.key) or self._find(trial, stored)
            if found is None:
                self._add(trial)
            if found is None or found.state == TrialState.RUNNING:
                unscored.append(trial)
        return unscored

    def claim(self, trial: Trial) -> None:
        """Mark a trial as this process's, so that other commands count it as running."""
        if found := self._find(trial, self._trials(TrialState.RUNNING)):
            self._set_attribute(found, _KEY, trial.key)
            self._set_attribute(found, _OWNER, self._process)

    def release(self) -> None:
        """Mark this process's unfinished trials as nobody's."""
        for trial in self._trials(TrialState.RUNNING):
            if trial.user_attrs.get(_OWNER) == self._process:
                self._set_attribute(trial, _OWNER, None)

    def count(self, own: Sequence[Trial]) -> int:
        """Return the number of trials that have a score or will get one."""
        keys = {trial.key for trial in own}
        running = [
            trial
            for trial in self._trials(TrialState.RUNNING)
            if trial.user_attrs.get(_KEY) in keys or _is_alive(trial.user_attrs.get(_OWNER))
        ]
        return len(running) + self.scored_count()

    def scored_count(self) -> int:
        """Return the number of trials that have a score."""
        return len(self._trials(TrialState.COMPLETE))

    def propose(self, least_index: int) -> Trial:
        """Return a new trial, whose values suit the scores so far."""
        asked = self._study.ask()
        trial = Trial(index=max(least_index, asked.number), params={}, key=secrets.token_hex(8))
        self._study.sampler = self._settings.make_sampler(trial.index)
        try:
            trial.params = {key: _suggest(asked, key, kind) for key, kind in self._space.items()}
        except ValueError as error:  # such as other choices than the stored trials had
            self._study.tell(asked, state=TrialState.FAIL)
            raise InputError(f"{error} {NEW_STUDY}") from None
        asked.set_user_attr(_KEY, trial.key)
        asked.set_user_attr(_OWNER, self._process)
        return trial

    def tell(self, trial: Trial, score: float, excesses: Mapping[str, float]) -> None:
        """Give a trial its score, and how far it is over each constraint's limit."""
        if found := self._find(trial, self._trials(TrialState.RUNNING)):
            # Another command may be doing the same.
            with suppress(optuna.exceptions.UpdateFinishedTrialError):
                for key, excess in excesses.items():
                    optuna.Trial(self._study, self._id_of(found)).set_constraint(key, excess)
                self._study.tell(found.number, score, skip_if_finished=True)

    def best(self, own: Sequence[Trial]) -> tuple[Trial, float, bool] | None:
        """Return the best trial, its score and whether it is within its limits, or None."""

        def excess(trial: FrozenTrial) -> float:
            return sum(max(0.0, value) for value in trial.constraints.values())

        def rank(trial: FrozenTrial) -> tuple[bool, float, float]:
            score = trial.values[0]
            return score == self.worst, excess(trial), score if self.worst > 0 else -score

        best = min(self._trials(TrialState.COMPLETE), key=rank, default=None)
        if best is None:
            return None
        trial = next((trial for trial in own if self._find(trial, [best])), None)
        trial = trial or Trial(index=best.number, params=best.params, key="")
        return trial, best.values[0], not excess(best)

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)

    def _find(self, trial: Trial, among: Sequence[FrozenTrial]) -> FrozenTrial | None:
        """By its key, or by its values if release 0.1 stored it."""
        for stored in among:
            key = stored.user_attrs.get(_KEY)
            if key == trial.key or (key is None and stored.params == trial.params):
                return stored
        return None

    def _add(self, trial: Trial) -> None:
        params = {k: v for k, v in trial.params.items() if lies_in(self._space.get(k), v)}
        stored = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=params,
            distributions={key: self._space[key] for key in params},
            user_attrs={_KEY: trial.key},
        )
        try:
            self._study.add_trial(stored)
        except ValueError as error:
            raise InputError(f"{error} {NEW_STUDY}") from None

    def _id_of(self, trial: FrozenTrial) -> int:
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        return self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)

    def _set_attribute(self, trial: FrozenTrial, name: str, value: Any) -> None:
        with suppress(optuna.exceptions.UpdateFinishedTrialError):
            self._storage.set_trial_user_attr(self._id_of(trial), name, value)


def lies_in(distribution: Any, value: Any) -> bool:
    """Tell whether an Optuna distribution can give this value."""
    try:
        optuna.trial.create_trial(value=0, params={"x": value}, distributions={"x": distribution})
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _suggest(trial: optuna.Trial, key: str, distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(key, distribution.choices)
    is_integer = isinstance(distribution, IntDistribution)
    suggest: Any = trial.suggest_int if is_integer else trial.suggest_float
    options = {"step": distribution.step, "log": distribution.log}
    return suggest(key, distribution.low, distribution.high, **options)


def _is_alive(owner: list[Any] | None) -> bool:
    """A process on another machine counts as alive until it says otherwise."""
    if owner is None:
        return False
    host, pid, started = owner
    if host != socket.gethostname():
        return True
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return bool(abs(process.create_time() - started) < 2 and process.status() != "zombie")
    return False


def _open_storage(url: str | None) -> optuna.storages.BaseStorage:
    if url is None:
        return optuna.storages.InMemoryStorage()
    for _ in range(3):  # two commands that create a database together get in each other's way
        try:
            storage = optuna.storages.RDBStorage(url, skip_compatibility_check=True)
            if storage.get_current_version() != storage.get_head_version():
                storage.upgrade()
            return storage
        except (
            ImportError,
            AssertionError,
            SQLAlchemyError,
            optuna.exceptions.OptunaError,
        ) as error:
            cause = type(error).__name__  # without its text, since a URL may hold a password
    raise InputError(
        f"hydra.sweeper.storage cannot be opened ({cause}). Give a URL such as "
        "sqlite:///study.db, in a folder that exists, and install its driver."
    )
