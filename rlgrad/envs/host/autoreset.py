"""The environments that one process steps, each of which fulfils the step contract."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.snapshot import ReplayState, Saver, call, is_bundled
from rlgrad.envs.host.validation import Checked, close_safely
from rlgrad.envs.masks import find_mask, flat_mask, mask_method
from rlgrad.envs.spaces import as_typed, choice_counts, to_env_action
from rlgrad.envs.steps import StepOptions, Steps, Viewer
from rlgrad.envs.tally import Tally
from rlgrad.errors import NotRestorableError

_NOTHING = nullcontext()


class AutoresetEnv:
    """Resets its environment in the very step that ends an episode, and keeps the score."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        seed: int,
        record: np.void,
        options: StepOptions,
        viewers: Sequence[Viewer],
    ) -> None:
        self._checked = Checked(env, wide=not options.legacy)
        self._saver = Saver(self._checked, self._before_replayed_step)
        self._env, self._action_space = self._saver.env, env.action_space
        self._record, self._options, self._viewers = record, options, viewers
        self._choices = choice_counts(env.action_space) if record["mask"].size else None
        self._tally, self._mask_method = Tally(options.log_info), mask_method(env)
        self._takes_int = options.legacy and isinstance(env.action_space, gym.spaces.Discrete)
        self._next_seeds: list[int] = []
        self.chance = None
        if not (options.legacy or is_bundled(env)):
            seed %= 2**31  # many simulators take a signed 32-bit seed
            self.chance = IsolatedRNG(seed)
            for offset, space in enumerate((env.action_space, env.observation_space), start=1):
                space.seed(seed + offset)
        with self.chance or _NOTHING:
            self._reset(seed)

    def _before_replayed_step(self, action: Any) -> Any:
        """Returns the stored action in the type that the environment was given."""
        if self.chance:
            self.chance.begin_step()
        return int(action) if self._takes_int else as_typed(action, self._action_space)

    def call(self, request: bytes) -> Any:
        """Pickled, so that each environment gets its own copy of the arguments."""
        name, args, kwargs = pickle.loads(request)
        if isinstance(self._env, ReplayState):
            self._env.note_call(name, args, kwargs)
        return call(self._checked.env, name, args, kwargs)

    def restart(self, seeds: list[int]) -> None:
        """Drops the episode that is under way. The next ones begin with these seeds."""
        self._next_seeds = list(seeds)
        self._reset()

    def step(self) -> None:
        record = self._record
        if not record["active"]:
            record["reward"] = 0
            record["terminated"] = record["truncated"] = record["return_ends"] = False
            return
        action = to_env_action(record["action"], self._action_space)
        if self._takes_int:
            action = int(action)
        obs, reward, terminated, truncated, info = self._env.step(action)
        self._score += float(reward)
        self._length += 1
        truncated = truncated or self._length == self._options.max_episode_steps
        record["reward"] = float(reward)
        record["terminated"] = terminated
        record["truncated"] = truncated and not terminated
        record["return_ends"] = terminated or info.get("return_ends", False)
        record["score"] = self._score
        record["length"] = self._length
        if self._options.log_info:
            record["info"] = self._tally.add(info)
        for viewer in self._viewers:
            viewer.show(self._env, terminated or truncated)
        if terminated or truncated:
            record["final_obs"] = obs
            record["episode_info"] = self._tally.results()
            self._reset()
        else:
            self._observe(obs, info)

    def _reset(self, seed: int | None = None) -> None:
        self._score, self._length, self._tally.seen = 0.0, 0, {}
        shared = self._next_seeds.pop(0) if self._next_seeds else None  # with the rest of a group
        if self.chance:
            self.chance.begin_episode(shared)
        self._observe(*self._env.reset(seed=seed if shared is None else shared))

    def _observe(self, obs: NDArray[Any], info: Mapping[str, Any]) -> None:
        self._record["obs"] = obs
        if self._choices is not None:
            mask = info.get("action_mask")
            if mask is None and not self._options.legacy:
                mask = find_mask(self._checked.unpacked, info, self._mask_method)
            self._record["has_mask"] = mask is not None
            flags = True if mask is None else flat_mask(mask, self._choices, self._action_space)
            self._record["mask"] = flags

    def state_dict(self) -> dict[str, Any]:
        return {
            **self._saver.state_dict(),
            "obs": self._record["obs"].tobytes(),
            "mask": self._record["mask"].tolist(),
            "score": self._score,
            "length": self._length,
            "info": dict(self._tally.seen),
            "chance": self.chance and self.chance.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the episode had to restart instead."""
        chance = self.chance if state.get("chance") else None
        if chance:
            chance.begin_episode(state["chance"]["episode"])  # for a replay
        try:
            self._saver.load_state_dict(state, state["length"])
        except NotRestorableError:
            self._reset()
            return False
        if chance:
            chance.load_state_dict(state["chance"])
        obs = self._record["obs"]
        self._record["obs"] = np.frombuffer(state["obs"], obs.dtype).reshape(obs.shape)
        self._record["mask"] = state.get("mask", True)  # earlier runs have no mask and no info
        self._score, self._length = state["score"], state["length"]
        self._tally.seen = dict(state.get("info", {}))
        return True

    def close(self) -> None:
        close_safely(self._env)


class EnvGroup:
    """`seeds` has one for each of its environments, by their place in `steps`."""

    def __init__(
        self,
        envs: Iterator[gym.Env[Any, Any]],
        seeds: dict[int, int],
        steps: Steps,
        options: StepOptions,
        viewers: Sequence[Viewer] = (),
    ) -> None:
        self._envs = []
        for place, seed in seeds.items():
            with _NOTHING if options.legacy else IsolatedRNG(seed):
                env = next(envs)
            self._envs.append(
                AutoresetEnv(env, seed, steps[place], options, () if place else viewers)
            )

    def call(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """On each environment, with its own item of each of the `arguments`."""
        function, results = getattr(AutoresetEnv, method), []
        for env, *items in zip(self._envs, *arguments, strict=True):
            with env.chance or _NOTHING:
                results.append(function(env, *items))
        return results

    def close(self) -> None:
        self.call("close")
