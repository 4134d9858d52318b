"""Saving an environment: by its own `state_dict`, or by replaying its episode."""

import copy
import pickle
import zlib
from collections import deque
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from rlgrad.config.types import State
from rlgrad.envs.conversion import as_typed, checksum
from rlgrad.envs.host.autoreset import AutoresetEnv
from rlgrad.envs.host.instance import Restored
from rlgrad.envs.host.replay import replay
from rlgrad.envs.host.wrappers import (
    KNOWN_WRAPPERS,
    call_member,
    layers,
)
from rlgrad.envs.sequences import PaddedSequences
from rlgrad.errors import NotRestorableError

_MAX_CALLS_OF_A_METHOD = 200  # most calls set a value, and so make the earlier ones needless
_MAX_NUMBERS = 1000  # in an argument that is kept
_LIBRARIES = ("ale_py.", "gymnasium.", "rlgrad.")
_BEFORE = -1  # the position of a call that came before the episode


class RestorableEnv(AutoresetEnv):
    """A plain environment that is restored by its own `state_dict`, or else by a replay.

    A replay is exact when an episode depends on its RNGs, its wrappers' statistics and the actions
    alone. One that ends in another observation, score or random state shows that it does not.
    """

    def __init__(self, *arguments: Any) -> None:
        # Each is [the steps of the episode before it, name, args, kwargs].
        self._calls: list[list[Any]] = []
        self._episode_of_calls: Any = None
        super().__init__(*arguments)
        stateless = (*KNOWN_WRAPPERS, PaddedSequences)
        inner = next(layer for layer in layers(self.env) if type(layer) not in stateless)
        self._saver: Any = next((x for x in (self.env, inner) if hasattr(x, "state_dict")), None)
        self._key = "env" if self._saver in (None, self.env) else "inner_env"
        self._first_attributes = self._attributes()

    def call(self, request: bytes) -> Any:
        """Call a member, and note the call for a replay."""
        answer = super().call(request)
        name, args, kwargs = pickle.loads(request)
        if _can_be_stored([args, kwargs]):
            alike = [call for call in self._current_calls() if call[1] == name]
            if len(alike) == _MAX_CALLS_OF_A_METHOD:
                self._calls = [call for call in self._calls if call is not alike[0]]
            self._calls.append([self._length, name, args, kwargs])
        return answer

    def _current_calls(self) -> list[list[Any]]:
        if self._episode_of_calls is not self._start:
            self._episode_of_calls = self._start
            self._calls = [[_BEFORE, *call[1:]] for call in self._calls]
        return self._calls

    def state_dict(self) -> State:
        """Return what restores the episode that is under way."""
        own = None  # for an episode that is too long to play again
        if self._saver is not None:
            own = self._saver.state_dict()
        elif len(self._actions) == self._length:
            since = {"actions": list(self._actions), "calls": list(self._current_calls())}
            own = self._start | since | {"outcome": self._outcome()}
            own["attributes"] = dict(self._attributes().items() - self._first_attributes.items())
        return {
            self._key: own,
            "random": self.env.np_random.bit_generator.state,
            "obs": [array[self._column].tobytes() for array in self._arrays.obs],
            "mask": self._arrays.mask[self._column].tolist(),
            "info": {
                key: value for key, value in self._info.items() if _can_be_stored([key, value])
            },
            "length": self._length,
            "global_rng": self.rng and self.rng.state_dict(),
        }

    def load_state_dict(self, state: State) -> Restored:
        """Restore that episode, or else begin a new one."""
        rng = self.rng if state["global_rng"] else None
        if rng:
            rng.begin_episode(state["global_rng"]["episode"])  # for a replay
        try:
            self._restore(state)
        except NotRestorableError:
            self._next_episode()
            return Restored(goes_on=False)
        if rng:
            rng.load_state_dict(state["global_rng"])
        for array, saved in zip(self._arrays.obs, state["obs"], strict=True):
            array[self._column] = np.frombuffer(saved, array.dtype).reshape(array.shape[1:])
        self._arrays.mask[self._column] = state["mask"]
        self._info = {**self._info, **state.get("info", {})}
        self._length = state["length"]
        return Restored(goes_on=True, lost=self._lost_attributes(state))

    def _restore(self, state: State) -> None:
        if self._saver is not None and state.get(self._key) is not None:
            self._saver.load_state_dict(state[self._key])
            self.env.np_random.bit_generator.state = state["random"]
            for layer in layers(self.env):
                if isinstance(layer, TimeLimit) and self._saver is not self.env:
                    layer._elapsed_steps = state["length"]
        elif state.get("env"):
            self._replay(state["env"])
        else:
            raise NotRestorableError

    def _replay(self, episode: State) -> None:
        def repeat_calls(position: int) -> None:
            for call in episode["calls"]:
                if call[0] == position:
                    call_member(self.env, *copy.deepcopy(call[1:]))

        def play(action: Any) -> bool:
            typed = as_typed(action, self.env.action_space)
            obs, terminated, truncated, self._info = self._play(typed, action)
            self._arrays.write_obs(self._column, obs)
            repeat_calls(self._length)
            return not (terminated or truncated)

        repeat_calls(_BEFORE)
        if episode["random"] is not None:
            self.env.np_random.bit_generator.state = episode["random"]
        self._statistics.load(episode["statistics"])
        self._reset(episode["seed"])
        self._calls = list(episode["calls"])
        self._episode_of_calls = self._start
        repeat_calls(0)
        replay(episode["actions"], play, episode["outcome"], self._outcome, self.rng)

    def _outcome(self) -> State:
        seen = self._arrays.obs_checksum([self._column])
        return {"obs": seen, "score": self._score, "rng": self.env.np_random.bit_generator.state}

    def _attributes(self) -> dict[str, int]:
        """Return a checksum of each attribute of the user's layers, if a replay is needed."""
        if self._saver is not None:
            return {}
        own = [x for x in layers(self.env) if not type(x).__module__.startswith(_LIBRARIES)]
        return {
            f"{type(layer).__name__}.{name}": zlib.crc32(repr(_fingerprint(value)).encode())
            for layer in own
            for name, value in vars(layer).items()
            if not name.startswith("_np_random")
        }

    def _lost_attributes(self, state: State) -> list[str]:
        """Return those that the replay has left otherwise than they were saved."""
        if self._saver is not None:
            return []
        lost = state["env"].get("attributes", {}).items() - self._attributes().items()
        return [name for name, _ in lost]


def _can_be_stored(value: Any) -> bool:
    if type(value) is dict:
        return _can_be_stored([*value, *value.values()])
    if type(value) in (list, tuple):
        return len(value) <= _MAX_NUMBERS and all(map(_can_be_stored, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.size <= _MAX_NUMBERS
    return value is None or type(value) in (bool, int, float, str)


def _fingerprint(value: Any) -> Any:
    """Return plain data that changes with `value`. Of an object, that is nothing."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value.tolist() if value.size == 1 else checksum([value])
    if isinstance(value, list | tuple | dict | set | deque):
        items = value.values() if isinstance(value, dict) else value
        if isinstance(value, set) or len(value) > _MAX_NUMBERS:
            return len(value)
        return [None if _holds_more(item) else _fingerprint(item) for item in items]
    return value if type(value) in (bool, int, float, str) else None


def _holds_more(value: Any) -> bool:
    return isinstance(value, list | tuple | dict | set | deque)
