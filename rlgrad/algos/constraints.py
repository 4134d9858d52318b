"""Holding logged quantities under their limits, by a Lagrangian whose multipliers are controlled.

The algorithm learns from the rewards

    r'[t] = (r[t] - sum(multiplier * cost[t])) / (1 + sum(multiplier))

so no algorithm needs to know of constraints, and its one critic learns the reward and the costs
together. A critic for each cost is more usual, but gave clearly lower scores at the same limit.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from rlgrad.config.schema import Config
from rlgrad.config.types import Metrics, State
from rlgrad.envs.episodes import Episode
from rlgrad.errors import InputError
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.moments import joint_moments
from rlgrad.system.ranks import Ranks

# The gains of the controller, on the multiplier's logarithm, for an error of the usual size.
_PROPORTIONAL = 0.4
_INTEGRAL_OVER = 0.12
_INTEGRAL_UNDER = 0.03
_DERIVATIVE = 0.3
_SMOOTHING = 0.7  # the share of the smoothed error that an update keeps
_SPREAD_MEMORY = 0.95
_CROSSINGS = 4  # of the limit, after which the gains have halved
_MIN_GAIN = 0.25
_MAX_ERROR = 4
_MARGIN = 0.05  # aiming at the limit itself would exceed it half of the time
_LOG_RANGE = (-5.0, 7.0)  # the integral winds up no further
_FIRST_LOG = -1.0  # a multiplier of 1 weighs a cost's deviation like the reward's


@dataclass
class Multiplier:
    """The PID controller of Stooke et al. 2020, on the logarithm of a Lagrange multiplier.

        e              = (cost - limit) / the running RMS of that
        log multiplier = P * smoothed e + I * sum(e) + D * the change of smoothed e

    So it does not depend on the cost's units. The gains shrink each time that the cost crosses
    its limit (Kesten 1958), since a restless multiplier spends the updates on following it.

    I is four times as large over the limit as under it. So it is the cost's 0.8 expectile that
    settles at the limit, and the noisier the cost is, the further inside its mean stays.
    """

    value: float = math.exp(_FIRST_LOG)
    integral: float = _FIRST_LOG
    smoothed: float = 0.0
    mean_square: float = 0.0
    crossings: int = 0

    def update(self, excess: float) -> None:
        """Follow how far the cost is above its limit, or below it if negative."""
        spread = math.sqrt(self.mean_square) or abs(excess) or 1.0
        error = min(max(excess / spread, -_MAX_ERROR), _MAX_ERROR)
        kept = _SPREAD_MEMORY if self.mean_square else 0
        self.mean_square = kept * self.mean_square + (1 - kept) * excess**2
        change = (1 - _SMOOTHING) * (error - self.smoothed)
        self.crossings += self.smoothed * (self.smoothed + change) < 0
        self.smoothed += change
        gain = max(_CROSSINGS / (_CROSSINGS + self.crossings), _MIN_GAIN)
        low, high = _LOG_RANGE
        rate = _INTEGRAL_OVER if error > 0 else _INTEGRAL_UNDER
        self.integral = min(max(self.integral + gain * rate * error, low), high)
        reaction = _PROPORTIONAL * self.smoothed + _DERIVATIVE * change
        self.value = math.exp(self.integral + gain * reaction)


class Constraints:
    """The multipliers of all of a run's limits."""

    def __init__(self, config: Config, ranks: Ranks) -> None:
        self._limits = {k: limit - _MARGIN * abs(limit) for k, limit in config.constraints.items()}
        self._summaries = config.env.log_info
        self._ranks = ranks
        self._multipliers = {key: Multiplier() for key in self._limits}
        # The deviations of the raw reward and of each cost, from when each first varied.
        self._reward_scale = 0.0
        self._cost_scales = dict.fromkeys(self._limits, 0.0)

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

    def penalized(self, rollout: Rollout, return_size: float) -> Rollout:
        """Return the rollout with the costs taken off its rewards, which are per `return_size`."""
        costs = self._scaled_costs(rollout).where(rollout.valid[..., None], 0)
        if not self._reward_scale:
            variance = joint_moments(rollout.rewards, rollout.valid, self._ranks).variance
            self._reward_scale = float(variance.sqrt()) * return_size
        multipliers = [each.value for each in self._multipliers.values()]
        unit = self._reward_scale / return_size or 1.0
        penalties = unit * costs @ costs.new_tensor(multipliers)
        return replace(rollout, rewards=(rollout.rewards - penalties) / (1 + sum(multipliers)))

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

    def state_dict(self) -> State:
        """Return what a checkpoint needs."""
        return {
            "multipliers": {key: asdict(each) for key, each in self._multipliers.items()},
            "reward_scale": self._reward_scale,
            "cost_scales": self._cost_scales,
        }

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        self._multipliers = {key: Multiplier(**state["multipliers"][key]) for key in self._limits}
        self._reward_scale = state["reward_scale"]
        self._cost_scales = state["cost_scales"]
