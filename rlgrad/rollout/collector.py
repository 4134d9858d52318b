"""Playing the environments with the current policy to fill a rollout."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlgrad.config.types import State
from rlgrad.envs.base import Envs, Step
from rlgrad.envs.episodes import Episode, EpisodeStats, episode_quotas
from rlgrad.errors import DivergedError
from rlgrad.nets.agent import Agent
from rlgrad.rollout.buffer import (
    BatchSpec,
    Buffer,
    CarryOver,
    FinishedReturns,
    Rollout,
    WholeEpisodes,
)
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.rollout.rewards import RewardScaling
from rlgrad.system.stopwatch import Stopwatch
from rlgrad.system.torch_settings import to_device

_FIRST_ROWS_FOR_EPISODES = 256
_VALUES_AT_ONCE = 2048
# Beyond this many environments or steps, a simulator's episodes share a few rows of the log.
_FEW_ENVS = 64
_FEW_STEPS = 50_000
_MAX_LOG_ROWS = 10


class Actor:
    """An agent at play in several environments, with what it remembers of each episode.

    Without a generator, it takes the most likely actions. `capture` makes CUDA graphs.
    """

    def __init__(
        self,
        agent: Agent,
        envs: Envs,
        generator: torch.Generator | None,
        capture: Callable[..., Any] | None = None,
    ) -> None:
        self._agent = agent
        self._envs = envs
        self._generator = generator
        self._device = agent.device
        self._decide = capture(self.decide, generators=[generator]) if capture else self.decide
        self._values = capture(self.values) if capture else self.values
        envs.converter = agent.converter
        self.state = torch.zeros(envs.num_columns, agent.state_size, device=self._device)
        self._next_state = self.state
        self.held: dict[str, Tensor] = {}  # the last decisions, which a pending column keeps

    def observe(self) -> Tensor:
        return to_device(self._envs.observe(), self._device)

    def decide(self, obs: Tensor, mask: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        policy, values, state = self._agent.advance(obs, mask, state, critic=False)
        actions = policy.sample(self._generator) if self._generator else policy.mode()
        return actions, policy.log_prob(actions), values, state

    def values(self, obs: Tensor, state: Tensor) -> Tensor:
        if self._agent.has_separate_critic:
            return self._agent.separate_values(obs, state)
        return self._agent.advance(obs, None, state)[1]

    def act(self) -> dict[str, Tensor]:
        """A row of the rollout."""
        obs = self.observe()
        mask = to_device(self._envs.mask.clone(), self._device)
        actions, log_probs, values, self._next_state = self._decide(obs, mask, self.state)
        decision = {"actions": actions, "log_probs": log_probs}
        if self._envs.pending is not None:
            pending = self._envs.pending.to(self._device)
            for name, held in self.held.items():
                decision[name][pending] = held[pending]
            self.held = decision
        return {"obs": obs, "masks": mask, "states": self.state, "values": values, **decision}

    def final_values(self, step: Step, values: Tensor) -> Tensor:
        """Where a step was truncated, the value of the true last observation."""
        if not step.truncated.is_cpu:  # a GPU computes all sooner than it says which are needed
            obs = self._agent.converter.pack(self._envs.final_obs).to(self._device)
            values = self._values(obs, self._next_state)
        elif step.truncated.any():
            cut = step.truncated.nonzero().squeeze(1)
            obs = self._agent.converter.pack([part[cut] for part in self._envs.final_obs])
            cut = to_device(cut, self._device)
            final = self.values(to_device(obs, self._device), self._next_state[cut])
            values = values.index_put((cut,), final)
        return values

    def follow(self, step: Step) -> None:
        """A column that sat the step out keeps its memory, and a new episode has none."""
        if self._agent.state_size:
            stepped = step.valid.to(self._device)[:, None]
            ended = step.episode_over.to(self._device)[:, None]
            self.state = torch.where(stepped, self._next_state, self.state).masked_fill(ended, 0)


class Collector:
    def __init__(
        self,
        envs: Envs,
        agent: Agent,
        rewards: RewardScaling,
        seed: int,
        capture: Callable[..., Any] | None = None,
    ) -> None:
        self.teacher: FixedPolicy | None = None  # whose actions replace the agent's in the rollout
        self.envs = envs
        self._agent = agent
        self._rewards = rewards
        self._generator = self._noise = torch.Generator().manual_seed(seed)
        if agent.device.type != "cpu":
            self._noise = torch.Generator(agent.device)
        self._actor = Actor(agent, envs, self._noise, capture)
        self._buffer = Buffer()
        self._carry_over = CarryOver()
        self._stats = EpisodeStats(envs)

    @torch.no_grad()
    def collect(
        self, wish: BatchSpec, max_steps: int, stopwatch: Stopwatch
    ) -> tuple[Rollout, list[Episode]]:
        """Plays until the wish is met or `max_steps` are spent, whichever comes first."""
        envs = self.envs
        buffer = self._buffer
        last_step = envs.steps_taken + max_steps
        if self._noise is not self._generator:  # so a checkpoint needs no state of a GPU's RNG
            self._noise.manual_seed(int(torch.randint(2**62, (), generator=self._generator)))

        def has_budget() -> bool:
            # The first test spares a simulator on a GPU the question in all but the last steps.
            return len(buffer) * envs.num_columns < max_steps or envs.steps_taken < last_step

        if isinstance(wish, WholeEpisodes):
            quotas = episode_quotas(wish.count, envs.num_envs)
            if wish.group_size > 1 or envs.is_batched:
                self._restart(wish.group_size, quotas)
            episodes_left = torch.from_numpy(quotas).to(envs.mask.device)
            buffer.begin(_FIRST_ROWS_FOR_EPISODES)
            while episodes_left.any() and has_budget():
                step = self._step(episodes_left > 0, stopwatch)
                episodes_left -= envs.by_env(step.episode_over).long()
        else:
            buffer.begin(min(wish.steps, math.ceil(max_steps / envs.num_columns)))
            while len(buffer) < wish.steps and has_budget():
                self._step(None, stopwatch)

        self._agent.env_statistics = envs.statistics.measured() if envs.statistics.wrappers else {}
        steps = Step(*(buffer[name] for name in Step._fields))
        is_small = envs.num_envs <= _FEW_ENVS and envs.steps_taken <= _FEW_STEPS
        max_rows = _MAX_LOG_ROWS if envs.is_batched and not is_small else None
        result = self._rollout(steps, wish), self._stats.add(steps, max_rows)
        stopwatch.lap("inference")
        return result

    def _step(self, active: Tensor | None, stopwatch: Stopwatch) -> Step:
        row = self._actor.act()
        actions = row["actions"]
        if self.teacher:
            row["actions"] = self.teacher.act()["actions"].to(actions)
        stopwatch.lap("inference")
        step = self._rewards.with_ends(self.envs.step(actions, active))
        if self.teacher:
            self.teacher.follow(step)
        row["final_values"] = self._actor.final_values(step, row["values"])
        self._buffer.add(row | step._asdict())
        self._actor.follow(step)
        stopwatch.lap("environment")
        return step

    def _rollout(self, steps: Step, wish: BatchSpec) -> Rollout:
        buffer = self._buffer
        device = self._agent.device
        rewards, return_size = self._rewards.apply(steps, device)
        truncated = steps.truncated.to(device)
        values = buffer["values"]
        if self._agent.has_separate_critic:
            size = max(_VALUES_AT_ONCE, self.envs.num_columns)
            chunks = (buffer[name].flatten(0, 1).split(size) for name in ("obs", "states"))
            values = torch.cat(list(map(self._actor.values, *chunks))).view_as(values)
        last_values = self._actor.values(self._actor.observe(), self._actor.state)
        following = torch.cat([values[1:], last_values[None]])
        rollout = Rollout(
            packed_obs=buffer["obs"],
            actions=buffer["actions"],
            log_probs=buffer["log_probs"],
            values=values,
            next_values=torch.where(truncated, buffer["final_values"], following),
            rewards=rewards,
            return_ends=steps.return_ends.to(device),
            truncated=truncated,
            episode_ends=(steps.terminated | steps.truncated).to(device),
            valid=steps.valid.to(device, copy=True),
            masks=buffer["masks"],
            states=buffer["states"],
        )
        if isinstance(wish, WholeEpisodes):  # the returns of those that the budget cut are unknown
            rollout.valid.logical_and_(rollout.episode_ends.flip(0).cumsum(0).flip(0) > 0)
        if isinstance(wish, FinishedReturns):
            rollout = self._carry_over.finished(rollout)
        if self.envs.pending is not None:
            rollout = rollout.without_gaps()
        return replace(rollout, rewards=rollout.rewards / return_size)

    def _restart(self, group_size: int, quotas: np.ndarray) -> None:
        seeds = torch.randint(2**31, (len(quotas), quotas.max()), generator=self._generator).numpy()
        self.envs.restart(seeds[np.arange(len(quotas)) // group_size], quotas)
        self._actor.state = torch.zeros_like(self._actor.state)
        self._stats.clear()

    @torch.no_grad()
    def check_policy(self) -> None:
        """A finite gradient can still ruin the weights, and those must never be saved."""
        policy, values, _ = self._agent.advance(self._actor.observe(), None, self._actor.state)
        if not (policy.log_prob(policy.sample(torch.Generator())) + values).isfinite().all():
            raise DivergedError("the network's output")

    def state_dict(self) -> State:
        return {
            "steps": self.envs.steps_taken,
            "generator": self._generator.get_state(),
            "envs": self.envs.state_dict(),
            "episode_stats": self._stats.state_dict(),
            "carry_over": self._carry_over.state_dict(self._agent.converter),
            "memory": self._actor.state,
            "held": self._actor.held,
            "rewards": self._rewards.state_dict(),
        }

    def load_state_dict(self, state: State) -> int:
        """Returns the number of environments that had to restart their episode."""
        device = self._agent.device
        restarted = self.envs.load_state_dict(state["envs"], state["steps"])
        is_restarted = np.isin(range(self.envs.num_columns), restarted)
        restarted_envs = is_restarted.reshape(self.envs.num_envs, -1)[:, 0]
        self._generator.set_state(state["generator"])
        self._stats.load_state_dict(state["episode_stats"])
        self._stats.steps = state["steps"]
        self._stats.clear(restarted_envs)
        self._carry_over.load_state_dict(
            state["carry_over"], self._agent.converter, device, restarted
        )
        self._rewards.load_state_dict(state["rewards"], torch.from_numpy(is_restarted))
        self._actor.held = {name: held.to(device) for name, held in state["held"].items()}
        self._actor.state.copy_(torch.as_tensor(state["memory"]))
        self._actor.state[restarted] = 0
        return int(restarted_envs.sum())
