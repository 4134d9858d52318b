"""Stepping plain environments, each into its own record of a numpy array."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.snapshot import ReplayState, Saver, is_bundled
from rlgrad.envs.host.validation import Checked, close_safely, info_numbers
from rlgrad.envs.host.wrappers import call_member
from rlgrad.envs.masks import find_mask, flat_mask, mask_method
from rlgrad.envs.spaces import (
    action_parts,
    as_typed,
    choice_counts,
    nested,
    observation_parts,
    typed,
)
from rlgrad.envs.spec import EnvSpaces, StepOptions, Viewer
from rlgrad.errors import NotRestorableError

Records = NDArray[np.void]
_NO_RNG = nullcontext()


class RecordLayout:
    """The fields of one column's record: the actions that go in, and the `Step` that comes out."""

    def __init__(self, spaces: EnvSpaces, options: StepOptions) -> None:
        self._action_space = spaces.action_space
        self.parts = observation_parts(spaces.observation_space)
        self.obs_fields = [f"obs.{part.name}" for part in self.parts]
        self.final_fields = [f"final_obs.{part.name}" for part in self.parts]
        actions = action_parts(spaces.action_space)
        self.action_fields = {part.path: f"action.{part.name}" for part in actions}
        self.choices = int(choice_counts(spaces.action_space).sum()) if options.action_mask else 0

        flags = ("valid", "terminated", "truncated", "return_ends", "episode_over", "pending")
        fields: list[Any] = [(name, bool) for name in (*flags, "has_mask")]
        fields += [("reward", float), ("stats", float, (1 + len(options.log_info),))]
        fields.append(("mask", bool, (self.choices,)))
        fields += [(self.action_fields[p.path], p.space.dtype, p.shape) for p in actions]
        for names in (self.obs_fields, self.final_fields):
            fields += [(n, p.dtype, p.shape) for n, p in zip(names, self.parts, strict=True)]
        self.dtype = np.dtype(fields, align=True)

    def action(self, record: np.void) -> Any:
        fields = self.action_fields
        return nested(self._action_space, lambda path, leaf: typed(record[fields[path]], leaf))

    def write_obs(self, record: np.void, arrays: Sequence[Any], is_final: bool = False) -> None:
        for index, name in enumerate(self.final_fields if is_final else self.obs_fields):
            record[name] = arrays[index]

    def write_mask(self, record: np.void, mask: Any) -> None:
        record["has_mask"] = mask is not None
        record["mask"] = True if mask is None else flat_mask(mask, self._action_space)


class AutoresetEnv:
    """Resets its environment in the very step that ends an episode."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        seed: int,
        record: np.void,
        options: StepOptions,
        viewers: Sequence[Viewer],
    ) -> None:
        self._checked = Checked(env)
        self._saver = Saver(self._checked, self._before_replayed_step)
        self._env = self._saver.env
        self._layout = RecordLayout(EnvSpaces(env.observation_space, env.action_space), options)
        self._record = record
        self._options = options
        self._viewers = viewers
        self._mask_method = mask_method(env)
        self._next_seeds: list[int] = []
        self.rng = None
        if not is_bundled(env):
            seed %= 2**31  # many simulators take a signed 32-bit seed
            self.rng = IsolatedRNG(seed)
            env.action_space.seed(seed + 1)
            env.observation_space.seed(seed + 2)
        with self.rng or _NO_RNG:
            self._reset(seed)

    def step(self) -> None:
        record = self._record
        if not record["valid"]:
            return
        arrays, reward, terminated, truncated, info = self._env.step(self._layout.action(record))
        self._length += 1
        truncated = truncated or self._length == self._options.max_episode_steps
        record["reward"] = float(reward)
        record["stats"][0] = self._checked.raw_reward
        if self._options.log_info:
            record["stats"][1:] = info_numbers(info, self._options.log_info)
        if terminated or info.get("return_ends"):
            record["return_ends"] = True
        for viewer in self._viewers:
            viewer.show(self._env, terminated or truncated)
        if terminated or truncated:
            record["episode_over"] = True
            record["terminated" if terminated else "truncated"] = True
            self._layout.write_obs(record, arrays, is_final=True)
            self._reset()
        else:
            self._observe(arrays, info)

    def _reset(self, seed: int | None = None) -> None:
        self._length = 0
        group_seed = self._next_seeds.pop(0) if self._next_seeds else None
        if self.rng:
            self.rng.begin_episode(group_seed)
        self._observe(*self._env.reset(seed=seed if group_seed is None else group_seed))

    def _observe(self, arrays: Sequence[Any], info: Mapping[str, Any]) -> None:
        self._layout.write_obs(self._record, arrays)
        if self._layout.choices:
            mask = find_mask(self._checked.original_obs, info, self._mask_method)
            self._layout.write_mask(self._record, mask)

    def restart(self, seeds: list[int]) -> None:
        """Drops the episode that is under way. The next ones begin with these seeds."""
        self._next_seeds = list(seeds)
        self._reset()

    def call(self, request: bytes) -> Any:
        """The request is pickled, so that each environment gets its own copy of the arguments."""
        name, args, kwargs = pickle.loads(request)
        answer = call_member(self._checked.env, name, *pickle.loads(request)[1:])
        if isinstance(self._env, ReplayState):
            self._env.note_call(name, args, kwargs)
        return answer

    def _before_replayed_step(self, action: Any) -> Any:
        """Returns the stored action in the type that the environment was given."""
        if self.rng:
            self.rng.begin_step()
        return as_typed(action, self._env.action_space)

    def state_dict(self) -> dict[str, Any]:
        return {
            **self._saver.state_dict(),
            "obs": [self._record[name].tobytes() for name in self._layout.obs_fields],
            "mask": self._record["mask"].tolist(),
            "length": self._length,
            "global_rng": self.rng and self.rng.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the episode had to restart instead."""
        rng = self.rng if state["global_rng"] else None
        if rng:
            rng.begin_episode(state["global_rng"]["episode"])  # for a replay
        try:
            self._saver.load_state_dict(state, state["length"])
        except NotRestorableError:
            self._reset()
            return False
        if rng:
            rng.load_state_dict(state["global_rng"])
        stored = zip(state["obs"], self._layout.parts, strict=True)
        arrays = [np.frombuffer(data, part.dtype).reshape(part.shape) for data, part in stored]
        self._layout.write_obs(self._record, arrays)
        self._record["mask"] = state["mask"]
        self._length = state["length"]
        return True

    def close(self) -> None:
        close_safely(self._env)


class EnvGroup:
    """The environments that one process steps. `seeds` has one for each, by its record's index."""

    def __init__(
        self,
        envs: Iterator[gym.Env[Any, Any]],
        seeds: dict[int, int],
        records: Records,
        options: StepOptions,
        viewers: Sequence[Viewer] = (),
    ) -> None:
        self._envs = []
        for index, seed in seeds.items():
            with IsolatedRNG(seed):
                env = next(envs)
            own_viewers = viewers if index == 0 else ()
            self._envs.append(AutoresetEnv(env, seed, records[index], options, own_viewers))

    def call(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Calls it on each environment, with its own item of each of the `arguments`."""
        function = getattr(AutoresetEnv, method)
        results = []
        for env, *items in zip(self._envs, *arguments, strict=True):
            with env.rng or _NO_RNG:
                results.append(function(env, *items))
        return results

    def close(self) -> None:
        self.call("close")
