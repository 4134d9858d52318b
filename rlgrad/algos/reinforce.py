"""REINFORCE (Williams 1992)."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from rlgrad.algos.base import Algorithm
from rlgrad.algos.learner import Learner
from rlgrad.algos.schedules import EntropySchedule
from rlgrad.config.types import Count, Fraction, Metrics, TwoOrMore, Weight
from rlgrad.errors import InputError
from rlgrad.functional.baselines import leave_one_out
from rlgrad.functional.distributions import Distribution
from rlgrad.functional.losses import Reduction, reinforce_loss, value_loss
from rlgrad.functional.returns import discounted_returns, trajectory_returns
from rlgrad.functional.statistics import explained_variance
from rlgrad.rollout.batch_specs import BatchSpec, WholeEpisodes, finished_experience
from rlgrad.rollout.buffer import Rollout


@dataclass(frozen=True, kw_only=True)
class Reinforce(Algorithm):
    """One gradient step that makes each action likelier in proportion to the return it led to."""

    episodes_per_update: Count | None
    horizon: Count
    gamma: Fraction
    returns: Literal["reward_to_go", "trajectory"]
    baseline: Literal["none", "value", "leave_one_out"]
    standardize: bool | Literal["group"]
    reduction: Reduction
    value_weight: Weight
    entropy_weight: Weight
    entropy_schedule: EntropySchedule
    group_size: TwoOrMore = 4

    @property
    def wish(self) -> BatchSpec:
        """Finished returns, or whole episodes."""
        if self.baseline == "leave_one_out":
            return WholeEpisodes(self.episodes_per_update or 4 * self.group_size, self.group_size)
        return finished_experience(self.episodes_per_update, self.horizon)

    @property
    def uses_values(self) -> bool:
        """Whether the agent needs a value head."""
        return self.baseline == "value"

    def update(self, rollout: Rollout, learner: Learner) -> Metrics:
        """Take one step on the whole rollout, and return its metrics."""
        indices, batch = next(learner.minibatches(rollout, None))
        policy, values = learner.predict(batch)
        actor = self.policy_loss(rollout, indices, policy)
        entropy = policy.entropy().mean()
        metrics = {"loss/policy": actor, "train/entropy": entropy}

        bonus = learner.scheduled(self.entropy_weight, self.entropy_schedule)
        side_loss = -bonus * entropy
        if self.uses_values:
            returns = self._returns(rollout).flatten()[indices]
            metrics["loss/value"] = value_loss(values, returns, "mse")
            metrics["train/explained_variance"] = explained_variance(values, returns)
            side_loss = side_loss + self.value_weight * metrics["loss/value"]
        # The side losses are reduced as the policy's is, so their weights suit either reduction.
        loss = actor + side_loss * len(indices) * rollout.step_share(self.reduction)
        metrics |= {"loss/total": loss, "train/gradient_norm": learner.step(loss)}
        return {key: value.item() for key, value in metrics.items()}

    def policy_loss(self, rollout: Rollout, indices: Tensor, policy: Distribution) -> Tensor:
        """Return what the samples at `indices` add to the policy's loss."""
        log_probs = policy.log_prob(rollout.actions.flatten(0, 1)[indices])
        weights = self.weights(rollout).flatten()[indices]
        return reinforce_loss(log_probs, weights) * rollout.step_share(self.reduction)

    def weights(self, rollout: Rollout) -> Tensor:
        """Return how much each action is reinforced, [T, N]."""
        weights = self._less_baseline(rollout)
        return rollout.standardized(weights) if self.standardize is True else weights

    def weight_per_reward(self, rollout: Rollout) -> float | None:
        """Return the factor by which standardising and the reduction scale the returns."""
        if self.standardize == "group":
            return None
        factor = rollout.reduction_factor(self.reduction)
        if self.standardize:
            factor *= rollout.standardizing_factor(self._less_baseline(rollout))
        return factor

    def _less_baseline(self, rollout: Rollout) -> Tensor:
        weights = self._returns(rollout)
        if self.uses_values:
            weights = weights - rollout.values
        if self.baseline == "leave_one_out":
            weights = leave_one_out(
                weights,
                rollout.episode_ends,
                rollout.valid,
                self.group_size,
                by_step=self.returns == "reward_to_go",
                scaled=self.standardize == "group",
            )
        return weights

    def _returns(self, rollout: Rollout) -> Tensor:
        compute = discounted_returns if self.returns == "reward_to_go" else trajectory_returns
        return compute(rollout.rewards, rollout.ends, self.gamma)

    def __post_init__(self) -> None:
        has_groups = self.baseline == "leave_one_out"
        count = self.episodes_per_update or 0
        if self.standardize == "group" and not has_groups:
            raise InputError("algo.standardize=group needs algo.baseline=leave_one_out. Add that.")
        if has_groups and count % self.group_size:
            raise InputError(
                f"algo.episodes_per_update={count} is no whole number of groups. Use a multiple "
                f"of algo.group_size={self.group_size}."
            )
