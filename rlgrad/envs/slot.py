"""The step contract, and one environment that fulfils it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.replay import ReplayState
from rlgrad.errors import InputError, NotRestorableError

EnvFactory = Callable[..., gym.Env[Any, Any]]
Steps = NDArray[np.void]  # one `step_dtype` record for each slot


class Viewer(Protocol):
    """Is shown an environment after each step, before any reset."""

    def show(self, env: gym.Env[Any, Any], episode_over: bool) -> None: ...

    def close(self) -> None: ...


def to_env_action(action: Any, space: gym.Space[Any]) -> Any:
    """A fresh object, so that an environment that changes it changes nothing of ours."""
    if isinstance(space, gym.spaces.Box):
        return np.clip(action, space.low, space.high).astype(space.dtype)
    assert isinstance(space, gym.spaces.Discrete)
    return int(action + space.start)


def step_dtype(env: gym.Env[Any, Any]) -> np.dtype[np.void]:
    """What goes into and comes out of one slot in a step, as a record in shared memory."""
    observations, actions = env.observation_space, env.action_space
    if not isinstance(observations, gym.spaces.Box):
        raise InputError(
            f"The environment's observations are {observations}, but rlgrad takes Box only. "
            "Wrap it in gymnasium.wrappers.FlattenObservation."
        )
    if not isinstance(actions, gym.spaces.Discrete | gym.spaces.Box):
        raise InputError(
            f"The environment's actions are {actions}, but rlgrad takes Discrete or Box only."
        )
    pixel_or_float = np.uint8 if observations.dtype == np.uint8 else np.float32
    action_type = np.int64 if isinstance(actions, gym.spaces.Discrete) else np.float32
    fields: list[Any] = [
        ("action", action_type, actions.shape),
        ("active", bool),  # an inactive slot sits this step out
        ("obs", pixel_or_float, observations.shape),  # of the next episode, if this one ended
        ("reward", np.float32),  # raw
        ("terminated", bool),
        ("truncated", bool),  # never together with `terminated`
        ("final_obs", pixel_or_float, observations.shape),  # valid where truncated
        ("return_ends", bool),  # terminated, or a life or a point, which is no reset
        ("score", np.float64),  # raw, of the episode up to and including this step
        ("length", np.int64),
    ]
    return np.dtype(fields, align=True)


class Slot:
    """Steps one environment, resets it in the step that ends an episode, and keeps its score."""

    def __init__(
        self, env: gym.Env[Any, Any], seed: int, record: np.void, max_episode_steps: int | None
    ) -> None:
        self._env: Any = env if hasattr(env, "state_dict") else ReplayState(env)
        self._action_space = env.action_space
        self._record = record
        self.viewers: Sequence[Viewer] = ()
        self._max_episode_steps = max_episode_steps
        self._score, self._length = 0.0, 0
        self._reset(seed)

    def step(self) -> None:
        record = self._record
        if not record["active"]:
            record["reward"] = 0
            record["terminated"] = record["truncated"] = record["return_ends"] = False
            return
        action = to_env_action(record["action"], self._action_space)
        obs, reward, terminated, truncated, info = self._env.step(action)
        self._score += float(reward)
        self._length += 1
        truncated = truncated or self._length == self._max_episode_steps
        record["reward"] = reward
        record["terminated"] = terminated
        record["truncated"] = truncated and not terminated
        record["return_ends"] = terminated or info.get("return_ends", False)
        record["score"] = self._score
        record["length"] = self._length
        for viewer in self.viewers:
            viewer.show(self._env, terminated or truncated)
        if terminated or truncated:
            record["final_obs"] = obs
            self._reset()
        else:
            record["obs"] = obs

    def _reset(self, seed: int | None = None) -> None:
        self._record["obs"], _ = self._env.reset(seed=seed)
        self._score, self._length = 0.0, 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "env": self._env.state_dict(),
            "obs": self._record["obs"].tobytes(),
            "score": self._score,
            "length": self._length,
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the episode had to restart instead."""
        try:
            if state["env"] is None:
                raise NotRestorableError
            self._env.load_state_dict(state["env"])
        except NotRestorableError:
            self._reset()
            return False
        obs = self._record["obs"]
        self._record["obs"] = np.frombuffer(state["obs"], obs.dtype).reshape(obs.shape)
        self._score, self._length = state["score"], state["length"]
        return True

    def close(self) -> None:
        self._env.close()


class SlotGroup:
    """The slots that one process steps."""

    def __init__(
        self,
        envs: Iterator[gym.Env[Any, Any]],
        seeds: dict[int, int],
        steps: Steps,
        max_episode_steps: int | None,
        viewers: Sequence[Viewer] = (),
    ) -> None:
        self._slots = [
            Slot(next(envs), seed, steps[slot], max_episode_steps) for slot, seed in seeds.items()
        ]
        self._slots[0].viewers = viewers

    def step(self) -> None:
        for slot in self._slots:
            slot.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [slot.state_dict() for slot in self._slots]

    def load_state_dict(self, states: list[dict[str, Any]]) -> list[bool]:
        pairs = zip(self._slots, states, strict=True)
        return [slot.load_state_dict(state) for slot, state in pairs]

    def close(self) -> None:
        for slot in self._slots:
            slot.close()
