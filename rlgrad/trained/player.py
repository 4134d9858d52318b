"""A trained agent for use from Python, one observation at a time."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rlgrad.envs.masks import MaskInInfo, find_mask, flat_mask
from rlgrad.envs.spaces import Packing, choice_counts, to_env_action
from rlgrad.errors import EnvFaultError, InputError
from rlgrad.system.hardware import torch_threads
from rlgrad.trained.loading import Trained, load_trained
from rlgrad.training.environments import env_factory


class _Choice(int):
    """An int that also has the members of the numpy integer which Gymnasium would sample."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.int64(int(self)), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Player:
    """What `load_agent` returns."""

    def __init__(self, trained: Trained, seed: int) -> None:
        self._trained = trained
        self._generator = torch.Generator().manual_seed(seed)
        self._packing = Packing(trained.observation_space, wide=not trained.config.env.legacy)
        self._state: Tensor | None = None

    def make_env(self, **options: Any) -> gym.Env[Any, Any]:
        """A Gymnasium environment with the run's rules and preprocessing.

        `options` replace its arguments, such as `render_mode="human"` or `sticky_actions=0.25`.
        """
        if options.get("render_mode") == "human":  # Atari only returns its pictures
            return gym.wrappers.HumanRendering(
                self.make_env(**options | {"render_mode": "rgb_array"})
            )
        env = env_factory(self._trained.config.env, self._trained.agent.env_statistics)(**options)
        return MaskInInfo(env) if self._trained.has_mask_method else env

    def reset(self) -> None:
        """Call at the start of each episode: a recurrent agent forgets the last one."""
        self._state = None

    @torch.no_grad()
    def act(
        self, observation: Any, info: Mapping[str, Any] | None = None, *, greedy: bool = False
    ) -> Any:
        """An action for `env.step`: drawn from the policy, or with `greedy` the most likely.

        `info` is what came with the observation, for its `action_mask`.
        """
        try:
            obs, mask = self._pack(observation), self._mask(observation, info)
        except EnvFaultError as fault:
            raise InputError(
                f"The agent takes one observation as its make_env() gives them, but {fault}."
            ) from None
        with torch_threads(1):
            policy, _, self._state = self._trained.agent.advance(obs, mask, self._state)
        actions = policy.mode() if greedy else policy.sample(self._generator)
        space = self._trained.action_space
        action = to_env_action(self._trained.agent.in_env_units(actions)[0], space)
        return _Choice(action) if isinstance(space, gym.spaces.Discrete) else action

    def _pack(self, observation: Any) -> Tensor:
        if self._packing.dtype == np.uint8 and np.asarray(observation).dtype.kind == "f":
            raise InputError("The agent scales pixels itself. Give it whole numbers from 0 to 255.")
        packed = self._packing.pack(observation)[None]
        return torch.from_numpy(self._trained.agent.inputs.narrowed(packed))

    def _mask(self, observation: Any, info: Mapping[str, Any] | None) -> Tensor | None:
        trained, counts = self._trained, choice_counts(self._trained.action_space)
        mask = (info or {}).get("action_mask")
        if not trained.config.env.legacy:
            mask = find_mask(observation, info or {})
        if mask is None and trained.has_masks and (info is None or trained.has_mask_method):
            warnings.warn(
                "This agent learned with action masks. Call act(obs, info), with the mask in "
                "info['action_mask'] as make_env() gives it.",
                stacklevel=4,
            )
        if mask is None or not (counts.size and self._trained.config.env.action_mask):
            return None
        return torch.from_numpy(flat_mask(mask, counts))[None]


def load_agent(
    run: str | os.PathLike[str],
    *,
    checkpoint: Literal["last", "best"] | None = None,
    seed: int = 0,
    trust: bool = False,
    env: Any = None,
) -> Player:
    """The agent in a checkpoint file, or in a run folder's last or best one.

    `seed` decides the actions that it draws. Without `trust`, a run whose environment or network
    is code from outside rlgrad raises `InputError`. `env` is for a run whose environment was given
    to `make_config`.
    """
    return Player(load_trained(Path(run).expanduser(), checkpoint, trust, env=env), seed)
