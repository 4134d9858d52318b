"""Stepping plain environments, each into its own record of a numpy array."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.conversion import as_plain, as_space_type, nested
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.wrappers import RawRewards, WrapperStatistics, is_bundled
from rlgrad.envs.masks import find_mask, flat_mask, mask_method
from rlgrad.envs.spaces import Env, action_parts, choice_counts, observation_parts
from rlgrad.envs.spec import EnvSpaces, StepOptions, Viewer
from rlgrad.envs.validation import (
    check_reset_signature,
    checked_reset,
    checked_step,
    close_safely,
    info_numbers,
    observed_array,
)

Records = NDArray[np.void]
# Bounds the memory and the restore time of an episode that never ends.
_MAX_ACTIONS_KEPT = 100_000
_NO_RNG = nullcontext()


class RecordLayout:
    """The fields of one column's record: the actions that go in, and the `Step` that comes out."""

    def __init__(self, spaces: EnvSpaces, options: StepOptions) -> None:
        self.options = options
        self.action_space = spaces.action_space
        self.parts = observation_parts(spaces.observation_space)
        self.obs_fields = [f"obs.{part.name}" for part in self.parts]
        self.final_fields = [f"final_obs.{part.name}" for part in self.parts]
        actions = action_parts(spaces.action_space)
        self.action_fields = {part.path: f"action.{part.name}" for part in actions}
        self.choices = int(choice_counts(spaces.action_space).sum()) if options.action_mask else 0

        flags = "active valid terminated truncated return_ends episode_over pending has_mask"
        fields: list[Any] = [(name, bool) for name in flags.split()]
        fields += [("reward", float), ("stats", float, (1 + len(options.log_info),))]
        fields.append(("mask", bool, (self.choices,)))
        fields += [(self.action_fields[p.path], p.space.dtype, p.shape) for p in actions]
        for names in (self.obs_fields, self.final_fields):
            fields += [(n, p.dtype, p.shape) for n, p in zip(names, self.parts, strict=True)]
        self.dtype = np.dtype(fields, align=True)

    def action(self, record: np.void) -> Any:
        fields = self.action_fields
        return nested(
            self.action_space, lambda path, leaf: as_space_type(record[fields[path]], leaf)
        )

    def write_obs(self, record: np.void, obs: Any, is_final: bool = False) -> None:
        for index, name in enumerate(self.final_fields if is_final else self.obs_fields):
            record[name] = observed_array(obs, self.parts[index])

    def write_mask(self, record: np.void, obs: Any, info: Any, method: Any = None) -> None:
        mask = find_mask(obs, info, method)
        record["has_mask"] = mask is not None
        record["mask"] = True if mask is None else flat_mask(mask, self.action_space)


class AutoresetEnv:
    """Resets its environment in the very step that ends an episode.

    It notes how each episode began and its actions, from which `snapshot.py` can replay it.
    """

    def __init__(
        self,
        env: Env,
        seed: int,
        records: Records,
        layout: RecordLayout,
        viewers: Sequence[Viewer],
    ) -> None:
        check_reset_signature(env)
        self.env = env
        (self._record,) = records
        self._layout = layout
        self._viewers = viewers
        self._mask_method = mask_method(env)
        self._raw_rewards = RawRewards(env)
        self._statistics = WrapperStatistics(env)
        self._next_seeds: list[int] = []
        self.rng = None
        if not is_bundled(env):
            seed %= 2**31  # many simulators take a signed 32-bit seed
            self.rng = IsolatedRNG(seed)
            env.action_space.seed(seed + 1)
            env.observation_space.seed(seed + 2)
        with self.rng or _NO_RNG:
            self._next_episode(seed)

    def step(self) -> None:
        record = self._record
        if not record["active"]:
            return
        obs, terminated, truncated, info = self._play(self._layout.action(record))
        options = self._layout.options
        is_over = terminated or truncated or self._length == options.max_episode_steps
        record["valid"] = True
        if options.log_info:
            record["stats"][1:] = info_numbers(info, options.log_info)
        if terminated or info.get("return_ends"):
            record["return_ends"] = True
        for viewer in self._viewers:
            viewer.show(self.env, is_over)
        if is_over:
            record["episode_over"] = True
            record["terminated" if terminated else "truncated"] = True
            self._layout.write_obs(record, obs, is_final=True)
            self._next_episode()
        else:
            self._observe(obs, info)

    def restart(self, seeds: list[int]) -> None:
        """Drops the episode that is under way. The next ones begin with these seeds."""
        self._next_seeds = list(seeds)
        self._next_episode()

    def close(self) -> None:
        close_safely(self.env)

    def _play(self, action: Any) -> tuple[Any, bool, bool, Any]:
        """Steps the environment, and records the reward."""
        self._length += 1
        if self._length <= _MAX_ACTIONS_KEPT:
            self._actions.append(as_plain(action))
        obs, reward, terminated, truncated, info = checked_step(self.env, action)
        self._score += reward
        self._record["reward"] = reward
        if self._raw_rewards.is_needed:
            reward = self._raw_rewards(reward)
        self._record["stats"][0] = reward
        return obs, terminated, truncated, info

    def _next_episode(self, seed: int | None = None) -> None:
        group_seed = self._next_seeds.pop(0) if self._next_seeds else None
        if self.rng:
            self.rng.begin_episode(group_seed)
        self._reset(seed if group_seed is None else group_seed)

    def _reset(self, seed: int | None) -> None:
        self._start = {
            "seed": seed,
            "random": self.env.np_random.bit_generator.state if seed is None else None,
            "statistics": self._statistics.all() if self._statistics.wrappers else {},
        }
        self._actions: list[Any] = []
        self._length = 0
        self._score = 0.0
        self._observe(*checked_reset(self.env, seed))
        if self._raw_rewards.is_needed:
            self._raw_rewards(0.0)  # a wrapper may step during a reset

    def _observe(self, obs: Any, info: Mapping[str, Any]) -> None:
        self._layout.write_obs(self._record, obs)
        if self._layout.choices:
            self._layout.write_mask(self._record, obs, info, self._mask_method)


class EnvGroup:
    """The environments that one process steps. `seeds` has one for each, by its row of `records`.

    `kind` is `AutoresetEnv`, or a class with the same arguments and methods.
    """

    def __init__(
        self,
        envs: Iterator[Any],
        kind: Callable[..., Any],
        seeds: dict[int, int],
        records: Records,
        layout: RecordLayout,
        viewers: Sequence[Viewer] = (),
    ) -> None:
        self._envs = []
        for index, seed in seeds.items():
            with IsolatedRNG(seed):
                env = next(envs)
            own_viewers = viewers if index == 0 else ()
            self._envs.append(kind(env, seed, records[index], layout, own_viewers))

    def call(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Calls it on each environment, with its own item of each of the `arguments`."""
        results = []
        for env, *items in zip(self._envs, *arguments, strict=True):
            with env.rng or _NO_RNG:
                results.append(getattr(env, method)(*items))
        return results

    def close(self) -> None:
        self.call("close")
