"""A batched cart-pole in torch, as an rsl_rl `VecEnv`, on which both libraries do the same work."""

from typing import Any

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

GRAVITY, POLE_MASS, TOTAL_MASS, HALF_LENGTH, FORCE, SECONDS = 9.8, 0.1, 1.1, 0.5, 10.0, 0.02


class Pole(VecEnv):
    """The equations are those of Barto, Sutton and Anderson (1983), with a continuous force."""

    is_recordable = True  # so rlgrad may put whole rollouts into a CUDA graph
    num_actions = 1
    max_episode_length = 500

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        self.num_envs = num_envs
        self.device = device
        self.cfg = {}
        self.state = self._starts()
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)

    def _starts(self) -> torch.Tensor:
        return torch.empty(self.num_envs, 4, device=self.device).uniform_(-0.05, 0.05)

    def get_observations(self) -> TensorDict:
        return TensorDict({"policy": self.state}, batch_size=[self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        _, velocity, angle, rate = self.state.T
        moment = POLE_MASS * HALF_LENGTH
        drive = (FORCE * actions[:, 0].clamp(-1, 1) + moment * rate**2 * angle.sin()) / TOTAL_MASS
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * angle.cos() ** 2 / TOTAL_MASS)
        angular = (GRAVITY * angle.sin() - drive * angle.cos()) / inertia
        linear = drive - moment * angular * angle.cos() / TOTAL_MASS
        state = self.state + SECONDS * torch.stack([velocity, linear, rate, angular], 1)

        lengths = self.episode_length_buf + 1
        has_fallen = (state[:, 0].abs() > 2.4) | (state[:, 2].abs() > 0.2095)
        time_outs = (lengths == self.max_episode_length) & ~has_fallen
        dones = has_fallen | time_outs
        self.state = self._starts().where(dones[:, None], state)
        self.episode_length_buf = lengths.masked_fill(dones, 0)
        return self.get_observations(), torch.ones_like(angle), dones, {"time_outs": time_outs}


class OpaquePole(Pole):
    """The same, as a simulator that no CUDA graph can hold."""

    is_recordable = False
