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

from rlgrad.envs.spaces import Packing, choice_counts, flat_mask, to_env_action
from rlgrad.errors import EnvFaultError, InputError
from rlgrad.system.hardware import torch_threads
from rlgrad.trained.loading import Trained, load_trained
from rlgrad.training.build import env_factory


class Player:
    """What `load_agent` returns."""

    def __init__(self, trained: Trained, seed: int) -> None:
        self._trained = trained
        self._generator = torch.Generator().manual_seed(seed)
        self._packing = Packing(trained.observation_space)
        self._state: Tensor | None = None

    def make_env(self, **options: Any) -> gym.Env[Any, Any]:
        """A Gymnasium environment with the run's rules and preprocessing.

        `options` replace its arguments, such as `render_mode="human"` or `sticky_actions=0.25`.
        """
        if options.get("render_mode") == "human":  # Atari only returns its pictures
            return gym.wrappers.HumanRendering(
                self.make_env(**options | {"render_mode": "rgb_array"})
            )
        return env_factory(self._trained.config.env)(**options)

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
            obs, mask = self._pack(observation), self._mask(info)
        except EnvFaultError as fault:
            raise InputError(
                f"The agent takes one observation as its make_env() gives them, but {fault}."
            ) from None
        with torch_threads(1):
            policy, _, self._state = self._trained.agent.advance(obs, mask, self._state)
        action = policy.mode() if greedy else policy.sample(self._generator)
        return to_env_action(action[0].numpy(), self._trained.action_space)

    def _pack(self, observation: Any) -> Tensor:
        if self._packing.dtype == np.uint8 and np.asarray(observation).dtype.kind == "f":
            raise InputError("The agent scales pixels itself. Give it whole numbers from 0 to 255.")
        return torch.from_numpy(self._packing.pack(observation).astype(self._packing.dtype))[None]

    def _mask(self, info: Mapping[str, Any] | None) -> Tensor | None:
        if info is None and self._trained.has_masks:
            warnings.warn(
                "This agent learned with action masks. Call act(obs, info).", stacklevel=4
            )
        mask, counts = (info or {}).get("action_mask"), choice_counts(self._trained.action_space)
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
