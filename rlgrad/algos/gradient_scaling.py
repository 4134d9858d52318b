"""Gradient scaling: supervised learning on the agent's own actions, scaled in the backward pass."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from rlgrad.algos.base import Algorithm
from rlgrad.algos.learner import Learner
from rlgrad.algos.schedules import EntropySchedule
from rlgrad.config.types import Count, Fraction, Metrics, Weight
from rlgrad.envs.spaces import Space, discrete_and_continuous
from rlgrad.errors import InputError
from rlgrad.functional.distributions import Categorical, Distribution
from rlgrad.functional.losses import Reduction, squared_errors, value_loss
from rlgrad.functional.returns import discounted_returns
from rlgrad.functional.statistics import explained_variance
from rlgrad.rollout.batch_specs import BatchSpec, finished_experience
from rlgrad.rollout.buffer import Rollout


@dataclass(frozen=True, kw_only=True)
class GradientScaling(Algorithm):
    """Takes each sampled action for the right label, then scales its gradient by a signal."""

    episodes_per_update: Count | None
    horizon: Count
    loss: Literal["cross_entropy", "squared_error"]
    signal: Literal["return", "reward", "advantage"]
    gamma: Fraction
    standardize: bool
    reduction: Reduction
    entropy_weight: Weight
    entropy_schedule: EntropySchedule
    value_weight: Weight = 0.5

    @property
    def wish(self) -> BatchSpec:
        """Finished returns, or whole episodes."""
        return finished_experience(self.episodes_per_update, self.horizon)

    @property
    def uses_values(self) -> bool:
        """Whether the agent needs a value head."""
        return self.signal == "advantage"

    def check_actions(self, space: Space) -> None:
        """Refuse continuous actions for the squared error."""
        if self.loss == "squared_error" and discrete_and_continuous(space)[1] is not None:
            raise InputError(
                "algo.loss=squared_error compares probabilities with a one-hot action, but this "
                "environment's actions are continuous. Use algo.loss=cross_entropy."
            )

    def update(self, rollout: Rollout, learner: Learner) -> Metrics:
        """Take one step on the whole rollout, and return its metrics."""
        indices, batch = next(learner.minibatches(rollout, None))
        policy, values = learner.predict(batch)
        supervised = self.policy_loss(rollout, indices, policy)
        entropies = policy.entropy()
        share = rollout.step_share(self.reduction)
        bonus = learner.scheduled(self.entropy_weight, self.entropy_schedule)
        loss = supervised - bonus * entropies.sum() * share
        metrics = {"loss/policy": supervised, "train/entropy": entropies.mean()}
        if self.uses_values:
            returns = discounted_returns(rollout.rewards, rollout.ends, self.gamma)
            returns = returns.flatten()[indices]
            metrics["loss/value"] = value_loss(values, returns, "mse")
            metrics["train/explained_variance"] = explained_variance(values, returns)
            loss = loss + self.value_weight * metrics["loss/value"] * len(indices) * share
        metrics |= {"loss/total": loss, "train/gradient_norm": learner.step(loss)}
        return {key: value.item() for key, value in metrics.items()}

    def policy_loss(self, rollout: Rollout, indices: Tensor, policy: Distribution) -> Tensor:
        """Return the plain supervised loss, of which only the gradient knows of the signal."""
        labels = rollout.actions.flatten(0, 1)[indices]
        policy = policy.with_scaled_gradient(self.signals(rollout).flatten()[indices])
        if self.loss == "cross_entropy":
            losses = -policy.log_prob(labels)
        else:
            assert isinstance(policy, Categorical)
            losses = squared_errors(policy.log_probs.exp(), labels)
        return losses.sum() * rollout.step_share(self.reduction)

    def signals(self, rollout: Rollout) -> Tensor:
        """Return the factor for each step's gradient, [T, N]."""
        signals = self._raw_signals(rollout)
        return rollout.standardized(signals) if self.standardize else signals

    def weight_per_reward(self, rollout: Rollout) -> float | None:
        """Return the factor by which standardising and the reduction scale the signal."""
        if self.loss != "cross_entropy":  # whose gradient alone is the policy gradient
            return None
        factor = rollout.reduction_factor(self.reduction)
        if self.standardize:
            factor *= rollout.standardizing_factor(self._raw_signals(rollout))
        return factor

    def _raw_signals(self, rollout: Rollout) -> Tensor:
        signals = rollout.rewards
        if self.signal != "reward":
            signals = discounted_returns(signals, rollout.ends, self.gamma)
        if self.signal == "advantage":
            signals = signals - rollout.values
        return signals
