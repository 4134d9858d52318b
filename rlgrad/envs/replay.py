"""Saving and restoring an environment that has no `state_dict` of its own."""

import copy
import zlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rlgrad.envs.actions import as_plain
from rlgrad.envs.calls import BEFORE, CallRecord, call
from rlgrad.envs.statistics import WrapperStatistics
from rlgrad.errors import NotRestorableError

# Bounds the memory and the restore time of an episode that never ends.
_MOST_ACTIONS_KEPT = 100_000


class ReplayState(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps how the episode began and the actions and calls since, and restores by a replay.

    That is exact when an episode depends on chance, its wrappers' statistics and the actions
    alone. A replay that ends in another observation, score or random state shows that it does not.
    """

    def __init__(self, env: gym.Env[Any, Any], before_step: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._before_step, self._statistics = before_step, WrapperStatistics(env)
        self._start: dict[str, Any] = {}
        self._actions: list[Any] | None = []
        self._obs: Any = None
        self._score, self._calls = 0.0, CallRecord()

    def note_call(self, name: str, args: Any, kwargs: Any) -> None:
        self._calls.add(len(self._actions or ()), name, args, kwargs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        random = self.np_random.bit_generator.state if seed is None else None
        self._start = {"seed": seed, "random": random, "statistics": self._statistics.all()}
        self._actions, self._score = [], 0.0
        self._calls.begin_episode()
        self._obs, info = self.env.reset(seed=seed, options=options)
        return self._obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._actions is not None and len(self._actions) < _MOST_ACTIONS_KEPT:
            self._actions.append(as_plain(action))
        else:
            self._actions = None
        result = self.env.step(action)
        self._obs = result[0]
        self._score += float(result[1])
        return result

    def state_dict(self) -> dict[str, Any] | None:
        """None once the episode is too long to play again."""
        if self._actions is None:
            return None
        since = {"actions": copy.copy(self._actions), "calls": copy.deepcopy(self._calls.calls)}
        return {**self._start, **since, "outcome": self._outcome()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        def repeat_calls(place: int) -> None:
            for record in calls:
                if record[0] == place:
                    call(self.env, *copy.deepcopy(record[1:]))

        calls = state.get("calls", [])  # earlier runs have none
        repeat_calls(BEFORE)
        if state["random"] is not None:
            self.np_random.bit_generator.state = state["random"]
        self._statistics.load(state.get("statistics", {}))  # earlier runs have none
        self.reset(seed=state["seed"])
        self._calls.calls = calls
        repeat_calls(0)
        for played, action in enumerate(state["actions"], start=1):
            result = self.step(self._before_step(action))
            repeat_calls(played)
            if any(result[2:4]):
                raise NotRestorableError
        # The earliest checkpoints hold no outcome, so their replay cannot be checked.
        if state.get("outcome") not in (None, self._outcome()):
            raise NotRestorableError

    def _outcome(self) -> list[Any]:
        checksum = zlib.crc32(np.asarray(self._obs).tobytes())
        return [checksum, self._score, self.np_random.bit_generator.state]
