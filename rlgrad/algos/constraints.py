"""Holding logged quantities under their limits, by a Lagrangian whose multipliers are controlled.

Each limit has a critic of its cost and a multiplier. The algorithm learns from

    r'[t] = r[t] - multiplier * (cost[t] + gamma * V_cost(s[t+1]) - V_cost(s[t]))

so its advantages are those of the reward, less the multiplier times those of the cost, and no
algorithm needs to know of constraints. Its own critic need not follow a changing multiplier.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

import torch
from torch import Tensor, nn

from rlgrad.algos.minibatches import MinibatchSampler
from rlgrad.algos.optimizer import Optimizer
from rlgrad.algos.schedules import Schedules
from rlgrad.config.schema import Config, NetworkConfig, OptimizerConfig
from rlgrad.config.types import Metrics, State
from rlgrad.envs.episodes import Episode
from rlgrad.errors import InputError
from rlgrad.functional.losses import value_loss
from rlgrad.functional.returns import discounted_returns
from rlgrad.nets.agent import Agent
from rlgrad.nets.encoders import build_encoders, orthogonal
from rlgrad.nets.inputs import viewed
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.moments import joint_moments
from rlgrad.system.ranks import Ranks

# The gains of the controller, on the multiplier's logarithm, for an error of the usual size.
_PROPORTIONAL = 0.5
_INTEGRAL = 0.08
_DERIVATIVE = 0.5
_SMOOTHING = 0.7  # the share of the smoothed error that an update keeps
_SPREAD_MEMORY = 0.95
_MARGIN = 0.05  # aiming at the limit itself would exceed it half of the time
_MAX_ERROR = 4
_LOG_RANGE = (-4.0, 7.0)  # the integral winds up no further
_LAMBDA = 0.9
_EPOCHS = 3
_MINIBATCHES = 4


@dataclass
class Multiplier:
    """The PID controller of Stooke et al. 2020, on the logarithm of a Lagrange multiplier.

        e              = (cost - limit) / the running RMS of that
        log multiplier = P * smoothed e + I * sum(e) + D * the change of smoothed e

    Neither form depends on the units of the cost or of the reward.
    """

    value: float = 1.0
    integral: float = 0.0
    smoothed: float = 0.0
    mean_square: float = 0.0

    def update(self, excess: float) -> None:
        """Follow how far the cost is above its limit, or below it if negative."""
        spread = math.sqrt(self.mean_square) or abs(excess) or 1.0
        error = min(max(excess / spread, -_MAX_ERROR), _MAX_ERROR)
        kept = _SPREAD_MEMORY if self.mean_square else 0
        self.mean_square = kept * self.mean_square + (1 - kept) * excess**2
        change = (1 - _SMOOTHING) * (error - self.smoothed)
        self.smoothed += change
        low, high = _LOG_RANGE
        self.integral = min(max(self.integral + _INTEGRAL * error, low), high)
        self.value = math.exp(self.integral + _PROPORTIONAL * self.smoothed + _DERIVATIVE * change)


class CostCritic(nn.Module):
    """The agent's inputs -> an encoder of its own -> a value for each cost, [B, costs]."""

    def __init__(self, agent: Agent, network: NetworkConfig, costs: int) -> None:
        super().__init__()
        network = network.changed(policy_keys=network.critic_keys)
        ((self.encoder, self.view, width),) = build_encoders(network, agent.inputs, False)
        self.head = orthogonal(nn.Linear(width, costs), 0.0)
        self._read = agent.inputs.forward  # a method, so that the agent alone saves those layers
        self._past_size = agent.inputs.state_size

    def forward(self, obs: Tensor, states: Tensor) -> Tensor:
        """Return the values, in units of each cost's scale."""
        seen, _ = self._read(obs, states[:, : self._past_size])
        values: Tensor = self.head(self.encoder(viewed(seen, self.view)))
        return values


class Constraints:
    """The critics and the multipliers of all of a run's limits."""

    def __init__(self, config: Config, agent: Agent, gamma: float, seed: int, ranks: Ranks) -> None:
        self._limits = {
            key: limit - _MARGIN * abs(limit) for key, limit in config.constraints.items()
        }
        self._summaries = config.env.log_info
        self._gamma = gamma
        self._ranks = ranks
        self._multipliers = {key: Multiplier() for key in self._limits}
        # The deviations of the raw reward and of each cost, from when each first varied.
        self._reward_scale = 0.0
        self._cost_scales = dict.fromkeys(self._limits, 0.0)
        self._critic = CostCritic(agent, config.network, len(self._limits)).to(agent.device).eval()
        self._sampler = MinibatchSampler(None, seed)
        optimizer = OptimizerConfig(_target_="torch.optim.Adam", lr=1e-3, schedule="constant")
        self._optimizer = Optimizer(
            self._critic, optimizer, Schedules(optimizer, agent.device), ranks
        )

    def follow(self, rollout: Rollout, episodes: Sequence[Episode], length: float) -> Metrics:
        """Move each multiplier by this rollout's cost. `length` is that of a usual episode."""
        assert rollout.costs is not None
        metrics = {}
        has_enough = len(episodes) >= rollout.valid.shape[1] * self._ranks.count
        for (key, limit), costs in zip(self._limits.items(), rollout.costs.unbind(2), strict=True):
            given = [value for e in episodes if not math.isnan(value := e.info[key])]
            if episodes and not (given or self._cost_scales[key]):
                raise InputError(
                    f"constraints.{key}: no step's info held {key}. Check the spelling, and report "
                    "it in every step, also when it is 0."
                )
            if given and (has_enough or self._summaries[key] == "last"):
                self._multipliers[key].update(fmean(given) - limit)
            elif self._summaries[key] == "sum":  # long episodes would tell too late
                mean = joint_moments(costs.nan_to_num(), rollout.valid, self._ranks).mean
                self._multipliers[key].update(float(mean) * length - limit)
            elif self._summaries[key] == "mean":
                count, mean, _ = joint_moments(costs, rollout.valid & ~costs.isnan(), self._ranks)
                if count:
                    self._multipliers[key].update(float(mean) - limit)
            metrics[f"constraint/{key}/multiplier"] = self._multipliers[key].value
        return metrics

    def penalized(
        self, rollout: Rollout, last_obs: Tensor, last_states: Tensor, return_size: float
    ) -> Rollout:
        """Return the rollout with each cost's advantage taken off its rewards, and fit the critic.

        `last_obs` and `last_states` follow its last row, and its rewards were divided by
        `return_size`.
        """
        costs = self._scaled_costs(rollout)
        if not self._reward_scale:
            variance = joint_moments(rollout.rewards, rollout.valid, self._ranks).variance
            self._reward_scale = float(variance.sqrt()) * return_size
        # The sum of costs with a deviation of 1 is about this large.
        horizon = math.sqrt(1 / max(1 - self._gamma, 1e-3))
        with torch.no_grad():
            values = self._critic(rollout.packed_obs.flatten(0, 1), rollout.states.flatten(0, 1))
            values = horizon * values.view_as(costs)
            last_values = horizon * self._critic(last_obs, last_states)
        following = torch.cat([values[1:], last_values[None]])
        # A rollout lacks the last observation at a time limit, so the one before it stands in.
        following = values.where(rollout.truncated[..., None], following)
        following = following.masked_fill(rollout.return_ends[..., None], 0)
        errors = (costs + self._gamma * following - values).where(rollout.valid[..., None], 0)
        ends = rollout.ends[..., None].expand_as(errors)
        targets = values + discounted_returns(errors, ends, self._gamma * _LAMBDA)
        self._fit(rollout, targets / horizon)
        multipliers = errors.new_tensor([each.value for each in self._multipliers.values()])
        unit = self._reward_scale / return_size or 1.0
        return replace(rollout, rewards=rollout.rewards - unit * errors @ multipliers)

    def _scaled_costs(self, rollout: Rollout) -> Tensor:
        """Return costs whose sum over an episode is what a limit is on, [T, N, costs]."""
        assert rollout.costs is not None
        columns = []
        for (key, limit), costs in zip(self._limits.items(), rollout.costs.unbind(2), strict=True):
            if self._summaries[key] == "mean":  # a mean is under the limit if this sum is under 0
                costs = costs - limit
            elif self._summaries[key] == "last":
                costs = costs.where(rollout.episode_ends, 0)
            costs = costs.nan_to_num()
            if not self._cost_scales[key]:
                variance = joint_moments(costs, rollout.valid, self._ranks).variance
                self._cost_scales[key] = float(variance.sqrt())
            columns.append(costs / (self._cost_scales[key] or math.inf))
        return torch.stack(columns, 2)

    def _fit(self, rollout: Rollout, targets: Tensor) -> None:
        size = math.ceil(rollout.valid.numel() / _MINIBATCHES)
        size = max(self._ranks.all_gather(size))
        for _ in range(_EPOCHS):
            for indices, batch in self._sampler.shuffled(rollout, size):
                values = self._critic(batch.packed_obs, batch.states)
                loss = value_loss(values, targets.flatten(0, 1)[indices], "mse")
                self._optimizer.step(loss, self._sampler.samples)

    def state_dict(self) -> State:
        """Return what a checkpoint needs."""
        return {
            "multipliers": {key: asdict(each) for key, each in self._multipliers.items()},
            "reward_scale": self._reward_scale,
            "cost_scales": self._cost_scales,
            "critic": self._critic.state_dict(),
            "optimizer": self._optimizer.torch_optimizer.state_dict(),
            "generator": self._sampler.generator.get_state(),
        }

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        self._multipliers = {key: Multiplier(**state["multipliers"][key]) for key in self._limits}
        self._reward_scale = state["reward_scale"]
        self._cost_scales = state["cost_scales"]
        self._critic.load_state_dict(state["critic"])
        self._optimizer.torch_optimizer.load_state_dict(state["optimizer"])
        self._sampler.generator.set_state(state["generator"])
