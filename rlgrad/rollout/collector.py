"""Playing the environments with the current policy to fill a rollout."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlgrad.envs.base import Envs
from rlgrad.envs.episode_stats import Episode, as_episodes, episode_quotas
from rlgrad.envs.steps import Steps, has_ended
from rlgrad.errors import DivergedError
from rlgrad.functional.distributions import Distribution
from rlgrad.nets.agent import Agent
from rlgrad.rollout.buffer import CarryOver, FinishedReturns, Rollout, Storage, WholeEpisodes, Wish
from rlgrad.rollout.rewards import RewardScaling
from rlgrad.system.device import to_device
from rlgrad.system.stopwatch import Stopwatch

_FIRST_ROWS_FOR_EPISODES = 256


class Collector:
    def __init__(self, envs: Envs, agent: Agent, rewards: RewardScaling, seed: int) -> None:
        self.envs, self._rewards, self._device = envs, rewards, agent.device
        self._agent, self._actor = agent, Actor(agent, envs.num_envs)
        self._generator = torch.Generator().manual_seed(seed)
        self._storage, self._carry_over = Storage(), CarryOver()

    @torch.no_grad()
    def collect(
        self, wish: Wish, max_steps: int, stopwatch: Stopwatch
    ) -> tuple[Rollout, list[Episode]]:
        """Play until the wish is met or `max_steps` are spent, whichever comes first."""
        envs, rows = self.envs, math.inf
        episodes_left = np.full(envs.copies, np.inf)
        if isinstance(wish, WholeEpisodes):
            episodes_left[:] = episode_quotas(wish.count, envs.copies)
            if wish.group_size > 1 or envs.is_batched:
                self._restart(wish.group_size, episodes_left.astype(int))
            self._storage.begin(_FIRST_ROWS_FOR_EPISODES)
        else:
            self._storage.begin(min(rows := wish.steps, math.ceil(max_steps / envs.num_envs)))

        results, last_step = [], envs.steps_taken + max_steps
        while rows and (before := envs.steps_taken) < last_step and episodes_left.any():
            actions, rows = self._act(), rows - 1
            stopwatch.lap("inference")
            steps = envs.step(actions, episodes_left > 0)
            self._storage.add_outcome(steps, self._actor.final_values(steps))
            self._actor.follow(steps)
            if (over := envs.finished()).any():
                taken = before + steps["active"].cumsum()[envs.players - 1 :: envs.players]
                results.append((taken[over], *envs.results(over)))
                episodes_left -= over
            stopwatch.lap("environment")

        if not envs.options.legacy:
            self._agent.env_statistics = envs.statistics.measured()
        offset = self._rewards.offset.update(self._storage.outcomes, [r[2] for r in results])
        rollout = self._storage.rollout(self._actor.predict(envs.steps)[1], offset)
        return_size = self._rewards.apply(rollout)
        if isinstance(wish, WholeEpisodes):  # the returns of those that the budget cut are unknown
            rollout.valid.logical_and_(rollout.episode_ends.flip(0).cumsum(0).flip(0) > 0)
        if isinstance(wish, FinishedReturns):
            rollout = self._carry_over.finished(rollout)
        episodes = as_episodes(results, envs.info_keys, envs.most_rows)
        stopwatch.lap("inference")
        return replace(rollout, rewards=rollout.rewards / return_size), episodes

    def _restart(self, group_size: int, quotas: NDArray[Any]) -> None:
        seeds = torch.randint(2**31, (len(quotas), quotas.max()), generator=self._generator).numpy()
        self.envs.restart(seeds[np.arange(len(quotas)) // group_size], quotas)
        self._actor.state = torch.zeros_like(self._actor.state)

    def _act(self) -> NDArray[Any]:
        policy, values = self._actor.predict(self.envs.steps)
        actions = policy.sample(self._generator)
        self._storage.add_decision(
            self._actor.obs,
            masks=self._actor.mask,
            states=self._actor.state,
            actions=actions,
            log_probs=policy.log_prob(actions),
            values=values,
        )
        array = self._agent.in_env_units(actions)  # the one point at which a GPU is waited for
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise DivergedError("an action")  # or the environment would get the blame
        return array

    @torch.no_grad()
    def check_policy(self) -> None:
        """A finite gradient can still ruin the weights, and those must never be saved."""
        policy, values = self._actor.predict(self.envs.steps)
        if not (policy.log_prob(policy.sample(torch.Generator())) + values).isfinite().all():
            raise DivergedError("the network's output")

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.envs.steps_taken,
            "generator": self._generator.get_state(),
            "envs": self.envs.state_dict(),
            "carry_over": self._carry_over.state_dict(),
            "memory": self._actor.state,
            "returns_so_far": self._rewards.returns_so_far,
            "reward_offset": vars(self._rewards.offset).copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> int:
        """Returns the number of environments that had to restart their episode."""
        self._generator.set_state(state["generator"])
        vars(self._rewards.offset).update(state.get("reward_offset", {}))
        restarted = self.envs.load_state_dict(state["envs"], state["steps"])
        self._carry_over.load_state_dict(state["carry_over"], self._device, restarted)
        tensors = {"memory": self._actor.state, "returns_so_far": self._rewards.returns_so_far}
        for key, tensor in tensors.items():
            tensor.copy_(state.get(key, tensor))  # the earliest runs have neither
            tensor[restarted] = 0
        return len(restarted)


class Actor:
    def __init__(self, agent: Agent, num_envs: int) -> None:
        self._agent, self._device = agent, agent.device
        self.state = self._next_state = torch.zeros(num_envs, agent.state_size, device=self._device)

    def predict(self, steps: Steps) -> tuple[Distribution, Tensor]:
        """For the current observations. The memory moves on only with `follow`."""
        self.obs, self.mask = self._observed(steps["obs"]), self._tensor(steps["mask"])
        policy, values, self._next_state = self._agent.advance(self.obs, self.mask, self.state)
        return policy, values

    def final_values(self, steps: Steps) -> Tensor | None:
        """Of the true last observations of the episodes that a time limit has just ended."""
        if not (cut := steps["truncated"]).any():
            return None
        obs, state = self._observed(steps["final_obs"][cut]), self._next_state[self._tensor(cut)]
        return self._agent.advance(obs, None, state)[1]

    def follow(self, steps: Steps) -> None:
        """An environment that sat the step out keeps its memory, and a new episode has none."""
        if self._agent.state_size:
            stepped = self._tensor(steps["active"])[:, None]
            ended = self._tensor(has_ended(steps))[:, None]
            self.state = torch.where(stepped, self._next_state, self.state).masked_fill(ended, 0)

    def _observed(self, obs: NDArray[Any]) -> Tensor:
        return to_device(torch.from_numpy(self._agent.inputs.narrowed(obs)), self._device)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return to_device(torch.from_numpy(array.copy()), self._device)
