"""Playing the environments with the current policy to fill a rollout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rlgrad.config.types import State
from rlgrad.envs.base import Envs, Step
from rlgrad.envs.episodes import Episode, EpisodeStats
from rlgrad.envs.host.subproc import SubprocEnvs
from rlgrad.errors import DivergedError
from rlgrad.nets.agent import Agent
from rlgrad.replay.replayer import Replayer
from rlgrad.rollout.actor import Actor
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.carry_over import CarryOver
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.rollout.halves import Halves
from rlgrad.rollout.recorded_rollout import RecordedRollout
from rlgrad.rollout.rewards import RewardScaling
from rlgrad.rollout.storage import RolloutStorage
from rlgrad.system.stopwatch import Stopwatch


class _Spec(Protocol):
    def collect(self, collector: "Collector", max_steps: int) -> Rollout: ...


class Collector:
    """Takes steps and turns them into a rollout. A `BatchSpec` says which steps, and how many.

    `cost_keys` are the keys of `env.log_info` that rollouts carry as `costs`.
    """

    def __init__(
        self,
        envs: Envs,
        agent: Agent,
        rewards: RewardScaling,
        seed: int,
        replayer: Replayer,
        cost_keys: Sequence[str] = (),
    ) -> None:
        self.teacher: FixedPolicy | None = None  # whose actions replace the agent's in the rollout
        self.envs = envs
        self.rewards = rewards
        self.carry_over = CarryOver()
        self._agent = agent
        self._generator = self._noise = torch.Generator().manual_seed(seed)
        if agent.device.type != "cpu":
            self._noise = torch.Generator(agent.device)
        self.actor = Actor(agent, envs, self._noise, replayer)
        self._storage = RolloutStorage(self.actor.example(), _example_step(envs))
        self._stats = EpisodeStats(envs)
        self._recorded: RecordedRollout | None = None
        if replayer.is_gpu and envs.mask.device == agent.device:
            self._recorded = RecordedRollout(envs, replayer, self._play_from_start)
        self._halves: Halves | None = None
        if isinstance(envs, SubprocEnvs) and envs.is_free and Halves.suits(agent):
            self._halves = Halves(envs, self.actor, self._noise)
        logged = list(envs.options.log_info)
        self._cost_columns = [1 + logged.index(key) for key in cost_keys]

    @torch.no_grad()
    def collect(
        self, spec: _Spec, max_steps: int, stopwatch: Stopwatch
    ) -> tuple[Rollout, list[Episode]]:
        """Return a rollout of at most about `max_steps`, and the episodes that ended in it."""
        self._stopwatch = stopwatch
        if self._noise is not self._generator:  # so a checkpoint needs no state of a GPU's RNG
            self._noise.manual_seed(int(torch.randint(2**62, (), generator=self._generator)))
        rollout = spec.collect(self, max_steps)
        if self.envs.pending is not None:
            rollout = rollout.without_gaps()
        # This comes last, since steps that were carried over need today's size too.
        rollout = replace(rollout, rewards=rollout.rewards / self.rewards.return_size)
        episodes = self._stats.add(self._storage.filled()[1])
        statistics = self.envs.statistics
        self._agent.env_statistics = statistics.measured() if statistics.wrappers else {}
        stopwatch.lap("inference")
        return rollout, episodes

    def begin(self, rows: int, max_steps: int) -> None:
        """Start a rollout that is expected to have this many rows, and may spend `max_steps`."""
        self._storage.begin(rows)
        self._max_steps = max_steps
        self._last_step = self.envs.steps_taken + max_steps

    @property
    def rows(self) -> int:
        """How often `step` was called in this rollout."""
        return self._storage.length

    def has_budget(self) -> bool:
        """Return whether the rollout may take another step."""
        # The first test spares a simulator on a GPU the question in all but the last steps.
        is_early = self.rows * self.envs.num_columns < self._max_steps
        return is_early or self.envs.steps_taken < self._last_step

    def play(self, rows: int) -> None:
        """Fill a rollout that has just begun up to this many rows, or to the end of the budget."""
        fits = rows * self.envs.num_columns <= self._max_steps
        if self._recorded and fits and not (self._recorded.is_plain or self.teacher):
            self._recorded(rows, self._storage.capacity)
            self._storage.length = rows
        elif self._halves and fits and not self.teacher:
            self._halves.play(self._storage, rows, self._stopwatch)
        with self.envs.isolated():
            while self.rows < rows and self.has_budget():
                self.step()

    def _play_from_start(self, rows: int) -> None:
        self._storage.length = 0
        for _ in range(rows):
            self.step()

    def step(self, active: Tensor | None = None) -> Step:
        """Act once in the environments that are `active`, [num_envs], or in all, and store it."""
        decision, outcome = self._storage.next_row()
        actions = self.actor.act(decision)
        if self.teacher:
            decision.actions.copy_(self.teacher.act()["actions"])
        self._stopwatch.lap("inference")
        step = self.envs.step(actions, active)
        torch._foreach_copy_(outcome, step)
        if self.teacher:
            self.teacher.follow(step)
        self.actor.write_final_values(step, decision)
        self.actor.follow(step)
        self._stopwatch.lap("environment")
        return step

    def finish(self) -> Rollout:
        """Return the steps since `begin` as a rollout, with the critic's values."""
        decisions, steps = self._storage.filled()
        steps = self.rewards.with_ends(steps)
        device = self._agent.device
        truncated = steps.truncated.to(device)
        values = decisions.values
        if self._agent.has_separate_critic:
            values = self.actor.batched_values(decisions.obs, decisions.states)
        last_values = self.actor.current_values()
        following = torch.cat([values[1:], last_values[None]])
        costs = None
        if self._cost_columns:
            costs = steps.stats[..., self._cost_columns].float().to(device)
        return Rollout(
            packed_obs=decisions.obs,
            actions=decisions.actions,
            log_probs=decisions.log_probs,
            values=values,
            next_values=torch.where(truncated, decisions.final_values, following),
            rewards=self.rewards.apply(steps, device),
            return_ends=steps.return_ends.to(device),
            truncated=truncated,
            episode_ends=(steps.terminated | steps.truncated).to(device),
            valid=steps.valid.to(device, copy=True),
            masks=decisions.masks,
            states=decisions.states,
            costs=costs,
            ranks=self.rewards.ranks,
        )

    def restart(self, group_size: int, quotas: np.ndarray) -> None:
        """Begin new episodes, with the same seeds in each group of neighbouring environments."""
        seeds = torch.randint(2**31, (len(quotas), quotas.max()), generator=self._generator).numpy()
        self.envs.restart(seeds[np.arange(len(quotas)) // group_size], quotas)
        self.actor.state.zero_()
        self._stats.clear()

    @torch.no_grad()
    def check_policy(self) -> None:
        """Raise `DivergedError` if the weights are ruined, which a finite gradient can do."""
        policy, values, _ = self._agent.advance(self.actor.observe(), None, self.actor.state)
        if not (policy.log_prob(policy.sample(torch.Generator())) + values).isfinite().all():
            raise DivergedError("the network's output")

    def state_dict(self) -> State:
        """Return what a checkpoint needs of the play that is under way."""
        return {
            "steps": self.envs.steps_taken,
            "generator": self._generator.get_state(),
            "envs": self.envs.state_dict(),
            "episode_stats": self._stats.state_dict(),
            "carry_over": self.carry_over.state_dict(self._agent.converter),
            "memory": self.actor.state,
            "held": self.actor.pending_decision,
            "rewards": self.rewards.state_dict(),
        }

    def load_state_dict(self, state: State) -> int:
        """Restore that, and return how many environments had to restart their episode."""
        device = self._agent.device
        restarted = self.envs.load_state_dict(state["envs"], state["steps"])
        is_restarted = np.isin(range(self.envs.num_columns), restarted)
        restarted_envs = is_restarted.reshape(self.envs.num_envs, -1)[:, 0]
        self._generator.set_state(state["generator"])
        self._stats.load_state_dict(state["episode_stats"])
        self._stats.steps = state["steps"]
        self._stats.clear(restarted_envs)
        self.carry_over.load_state_dict(
            state["carry_over"], self._agent.converter, device, restarted
        )
        self.rewards.load_state_dict(state["rewards"], torch.from_numpy(is_restarted))
        self.actor.pending_decision = {k: v.to(device) for k, v in state["held"].items()}
        self.actor.state.copy_(torch.as_tensor(state["memory"]))
        self.actor.state[restarted] = 0
        return int(restarted_envs.sum())


def _example_step(envs: Envs) -> Step:
    flags = torch.zeros(envs.num_columns, dtype=torch.bool, device=envs.mask.device)
    reward = flags.double() if flags.is_cpu else flags.float()
    stats = reward.new_zeros(envs.num_columns, 1 + len(envs.options.log_info))
    return Step(*[flags] * len(Step._fields))._replace(reward=reward, stats=stats)
