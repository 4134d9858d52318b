"""Playing the environments with the current policy to fill a rollout."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlgrad.envs.base import Envs
from rlgrad.envs.episodes import Episode, as_episodes, episode_quotas
from rlgrad.errors import DivergedError
from rlgrad.experience.actor import Actor
from rlgrad.experience.carry_over import CarryOver
from rlgrad.experience.rollout import FinishedReturns, Rollout, WholeEpisodes, Wish
from rlgrad.experience.scaling import RewardScaling
from rlgrad.experience.storage import Storage
from rlgrad.nets.agent import Agent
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
        self, wish: Wish, most_steps: int, stopwatch: Stopwatch
    ) -> tuple[Rollout, list[Episode]]:
        """Play until the wish is met or `most_steps` are spent, whichever comes first."""
        envs, rows = self.envs, math.inf
        episodes_left = np.full(envs.copies, np.inf)
        if isinstance(wish, WholeEpisodes):
            episodes_left[:] = episode_quotas(wish.count, envs.copies)
            if wish.group_size > 1 or envs.is_batched:
                self._restart(wish.group_size, episodes_left.astype(int))
            self._storage.begin(_FIRST_ROWS_FOR_EPISODES)
        else:
            self._storage.begin(min(rows := wish.steps, math.ceil(most_steps / envs.num_envs)))

        results, last_step = [], envs.steps_taken + most_steps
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
