"""Saving an environment: by its own `state_dict`, or by replaying its episode."""

import copy
import pickle
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from rlgrad.config.types import State
from rlgrad.envs.conversion import as_typed, checksum
from rlgrad.envs.host.autoreset import AutoresetEnv
from rlgrad.envs.host.wrappers import (
    KNOWN_WRAPPERS,
    call_member,
    is_bundled,
    layers,
)
from rlgrad.errors import NotRestorableError

_MAX_CALLS_OF_A_METHOD = 200  # most calls set a value, and so make the earlier ones needless
_MAX_NUMBERS = 1000  # in an argument that is kept
_BEFORE = -1  # the position of a call that came before the episode


class RestorableEnv(AutoresetEnv):
    """Without a `state_dict` of its own, an environment is restored by a replay.

    That is exact when an episode depends on its RNGs, its wrappers' statistics and the actions
    alone. A replay that ends in another observation, score or random state shows that it does not.
    """

    def __init__(self, *arguments: Any) -> None:
        # Each is [the steps of the episode before it, name, args, kwargs].
        self._calls: list[list[Any]] = []
        self._episode_of_calls: Any = None
        super().__init__(*arguments)
        inner = next(layer for layer in layers(self.env) if type(layer) not in KNOWN_WRAPPERS)
        self._saver: Any = next((x for x in (self.env, inner) if hasattr(x, "state_dict")), None)
        self._key = "env" if self._saver in (None, self.env) else "inner_env"

    def call(self, request: bytes) -> Any:
        """The request is pickled, so that each environment gets its own copy of the arguments."""
        answer = call_member(self.env, *pickle.loads(request))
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
        own = None  # for an episode that is too long to play again
        if self._saver is not None:
            own = self._saver.state_dict()
        elif len(self._actions) == self._length:
            since = {"actions": list(self._actions), "calls": list(self._current_calls())}
            own = self._start | since | {"outcome": self._outcome()}
        return {
            self._key: own,
            "random": self.env.np_random.bit_generator.state,
            "obs": [self._record[name].tobytes() for name in self._layout.obs_fields],
            "mask": self._record["mask"].tolist(),
            "length": self._length,
            "global_rng": self.rng and self.rng.state_dict(),
        }

    def load_state_dict(self, state: State) -> bool:
        """False if the episode had to restart instead."""
        rng = self.rng if state["global_rng"] else None
        if rng:
            rng.begin_episode(state["global_rng"]["episode"])  # for a replay
        try:
            self._restore(state)
        except NotRestorableError:
            self._next_episode()
            return False
        if rng:
            rng.load_state_dict(state["global_rng"])
        for index, part in enumerate(self._layout.parts):
            array = np.frombuffer(state["obs"][index], part.dtype).reshape(part.shape)
            self._record[self._layout.obs_fields[index]] = array
        self._record["mask"] = state["mask"]
        self._length = state["length"]
        return True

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

        repeat_calls(_BEFORE)
        if episode["random"] is not None:
            self.env.np_random.bit_generator.state = episode["random"]
        self._statistics.load(episode["statistics"])
        self._reset(episode["seed"])
        self._calls = list(episode["calls"])
        self._episode_of_calls = self._start
        repeat_calls(0)
        for action in episode["actions"]:
            if self.rng:
                self.rng.begin_step()
            obs, terminated, truncated, _ = self._play(as_typed(action, self.env.action_space))
            self._layout.write_obs(self._record, obs)
            repeat_calls(self._length)
            if terminated or truncated:
                raise NotRestorableError
        if not episode["outcome"].items() <= self._outcome().items():
            raise NotRestorableError

    def _outcome(self) -> State:
        seen = checksum([self._record[name] for name in self._layout.obs_fields])
        return {"obs": seen, "score": self._score, "rng": self.env.np_random.bit_generator.state}


def _can_be_stored(value: Any) -> bool:
    if type(value) is dict:
        return _can_be_stored([*value, *value.values()])
    if type(value) in (list, tuple):
        return len(value) <= _MAX_NUMBERS and all(map(_can_be_stored, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.size <= _MAX_NUMBERS
    return value is None or type(value) in (bool, int, float, str)


def simulator_state(sim: Any) -> State | None:
    """None without a `state_dict`. A replay cannot work, since its environments share an RNG."""
    if hasattr(sim, "state_dict"):
        own = sim.state_dict()
    elif type(sim).__name__ == "CartPoleVectorEnv" and is_bundled(sim):  # all its state is arrays
        own = {name: value for name, value in vars(sim).items() if isinstance(value, np.ndarray)}
    else:
        return None
    return {"own": copy.deepcopy(own), "random": sim.np_random.bit_generator.state}


def restore_simulator(sim: Any, saved: State | None) -> bool:
    if saved is None or simulator_state(sim) is None:
        return False
    getattr(sim, "load_state_dict", vars(sim).update)(saved["own"])
    sim.np_random.bit_generator.state = saved["random"]
    return True
