"""Stepping one plain environment into its column of the arrays."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from rlgrad.envs.host.arrays import StepArrays
from rlgrad.envs.host.instance import Instance
from rlgrad.envs.host.raw_rewards import RawRewards
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.wrappers import is_bundled
from rlgrad.envs.masks import mask_method
from rlgrad.envs.spaces import Env
from rlgrad.envs.spec import Viewer
from rlgrad.envs.validation import check_reset_signature, checked_reset, checked_step, info_numbers

# Bounds the memory and the restore time of an episode that never ends.
_MAX_ACTIONS_KEPT = 100_000


class AutoresetEnv(Instance):
    """A Gymnasium environment in one column.

    It notes how each episode began and its actions, from which `snapshot.py` can replay it.
    """

    def __init__(
        self, env: Env, seed: int, arrays: StepArrays, column: int, viewers: Sequence[Viewer]
    ) -> None:
        check_reset_signature(env)
        super().__init__(env, arrays, viewers)
        self._column = column
        self._log_info = arrays.layout.options.log_info
        self._mask_method = mask_method(env)
        self._raw_rewards = RawRewards(env, arrays.layout.options.learning_wrappers)
        if not is_bundled(env):
            seed %= 2**31  # many simulators take a signed 32-bit seed
            self.rng = IsolatedRNG(seed)
        with self.rng or nullcontext():
            self._begin_seeded(seed)

    def step(self, actions: list[Any], plain_actions: list[Any]) -> None:
        """Play its column's action, and write the outcome and the next observation."""
        arrays = self._arrays
        column = self._column
        obs, terminated, truncated, info = self._play(actions[column], plain_actions[column])
        is_over = terminated or truncated or self._length == self._max_episode_steps
        arrays.valid[column] = True
        if self._log_info:
            arrays.stats[column, 1:] = info_numbers(info, self._log_info)
        if terminated or info.get("return_ends"):
            arrays.return_ends[column] = True
        for viewer in self._viewers:
            viewer.show(self.env, is_over)
        if is_over:
            arrays.episode_over[column] = True
            arrays.terminated[column] = terminated
            arrays.truncated[column] = not terminated
            arrays.write_obs(column, obs, is_final=True)
            self._next_episode()
        else:
            self._observe(obs, info)

    def infos(self) -> list[dict[str, Any]]:
        """Return the `info` that came with the current observation."""
        return [dict(self._info)]

    def _play(self, action: Any, plain_action: Any) -> tuple[Any, bool, bool, Any]:
        """Step the environment, and write the reward."""
        self._length += 1
        if self._length <= _MAX_ACTIONS_KEPT:
            self._actions.append(plain_action)
        obs, reward, terminated, truncated, info = checked_step(self.env, action)
        self._score += reward
        self._arrays.reward[self._column] = reward
        if self._raw_rewards.is_needed:
            reward = self._raw_rewards(reward)
        self._arrays.stats[self._column, 0] = reward
        return obs, terminated, truncated, info

    def _begin(self, number: int | None) -> None:
        if self.rng:
            self.rng.begin_episode(number)
        self._reset(number)

    def _begin_seeded(self, seed: int) -> None:
        if self.rng:
            self.rng.begin_seeded_episode(seed)
            self.env.action_space.seed(seed + 1)
            self.env.observation_space.seed(seed + 2)
        self._reset(seed)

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
        self._info = info
        self._arrays.write_obs(self._column, obs)
        if self._arrays.layout.choices:
            self._arrays.write_mask(self._column, obs, info, self._mask_method)
