"""A trained agent for use from Python, one observation at a time."""

import os
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch

from rlgrad.assembly import env_factory
from rlgrad.envs.slot import to_env_action
from rlgrad.errors import InputError
from rlgrad.hardware import torch_threads
from rlgrad.trained.loading import Trained, load_trained


class Player:
    """What `load_agent` returns."""

    def __init__(self, trained: Trained, seed: int) -> None:
        self._trained = trained
        self._generator = torch.Generator().manual_seed(seed)

    def make_env(self, **options: Any) -> gym.Env[Any, Any]:
        """A Gymnasium environment with the run's rules and preprocessing.

        `options` replace its arguments, such as `render_mode="human"` or `sticky_actions=0.25`.
        """
        if options.get("render_mode") == "human":  # Atari only returns its pictures
            return gym.wrappers.HumanRendering(
                self.make_env(**options | {"render_mode": "rgb_array"})
            )
        return env_factory(self._trained.config)(**options)

    @torch.no_grad()
    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        """An action for `env.step`: drawn from the policy, or with `greedy` the most likely."""
        example, obs = self._trained.example_obs, torch.tensor(np.array(observation))[None]
        if obs.shape != example.shape:
            raise InputError(
                f"The agent takes one observation of shape {tuple(example.shape[1:])}, not "
                f"{tuple(obs.shape[1:])}. Its make_env() gives an environment that fits."
            )
        if obs.is_floating_point() and not example.is_floating_point():
            raise InputError("The agent scales pixels itself. Give it whole numbers from 0 to 255.")
        with torch_threads(1):
            policy, _ = self._trained.agent(obs.to(example.dtype))
        action = policy.mode() if greedy else policy.sample(self._generator)
        return to_env_action(action[0].numpy(), self._trained.action_space)


def load_agent(
    run: str | os.PathLike[str],
    *,
    checkpoint: Literal["last", "best"] | None = None,
    seed: int = 0,
    trust: bool = False,
) -> Player:
    """The agent in a checkpoint file, or in a run folder's last or best one.

    `seed` decides the actions that it draws. Without `trust`, a run whose environment or network
    is code from outside rlgrad raises `InputError`.
    """
    return Player(load_trained(Path(run).expanduser(), checkpoint, trust), seed)
