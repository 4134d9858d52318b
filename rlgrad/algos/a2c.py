"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from dataclasses import dataclass

from torch import Tensor

from rlgrad.algos.base import Algorithm
from rlgrad.algos.learner import Learner
from rlgrad.algos.schedules import EntropySchedule
from rlgrad.config.types import Count, Fraction, Metrics, Weight
from rlgrad.functional.distributions import Distribution
from rlgrad.functional.losses import reinforce_loss, value_loss
from rlgrad.functional.statistics import explained_variance
from rlgrad.rollout.batch_specs import BatchSpec, Horizon
from rlgrad.rollout.buffer import Rollout


@dataclass(frozen=True, kw_only=True)
class A2C(Algorithm):
    """One gradient step on a few steps of play. The critic estimates what would have followed."""

    horizon: Count
    gamma: Fraction
    gae_lambda: Fraction
    standardize_advantages: bool
    value_weight: Weight
    entropy_weight: Weight
    entropy_schedule: EntropySchedule

    @property
    def wish(self) -> BatchSpec:
        """A short horizon."""
        return Horizon(self.horizon)

    @property
    def uses_values(self) -> bool:
        """Whether the agent needs a value head."""
        return True

    def update(self, rollout: Rollout, learner: Learner) -> Metrics:
        """Take one step on the whole rollout, and return its metrics."""
        indices, starts = next(learner.sampler.epoch(rollout, None).minibatches())
        bonus = learner.scheduled(self.entropy_weight, self.entropy_schedule)
        take_step = learner.replayed("the gradient step", self._step)
        metrics = take_step(learner, rollout, indices, starts, bonus)
        return {key: value.item() for key, value in metrics.items()}

    def _step(
        self,
        learner: Learner,
        rollout: Rollout,
        indices: Tensor,
        starts: Tensor | None,
        bonus: Tensor,
    ) -> dict[str, Tensor]:
        policy, values = learner.predict(rollout.batch(indices, starts))
        advantages = self._advantages(rollout)  # [T, N]
        targets = (rollout.values + advantages).flatten()[indices]
        actor = self._actor_loss(rollout, indices, policy, advantages)
        critic = value_loss(values, targets, "mse")
        entropy = policy.entropy().mean()
        loss = actor + self.value_weight * critic - bonus * entropy
        metrics = {
            "loss/total": loss,
            "loss/policy": actor,
            "loss/value": critic,
            "train/entropy": entropy,
            "train/explained_variance": explained_variance(values.detach(), targets),
            "train/gradient_norm": learner.step(loss),
        }
        return {key: value.detach() for key, value in metrics.items()}

    def policy_loss(self, rollout: Rollout, indices: Tensor, policy: Distribution) -> Tensor:
        """Return what the samples at `indices` add to the actor's loss."""
        return self._actor_loss(rollout, indices, policy, self._advantages(rollout))

    def weight_per_reward(self, rollout: Rollout) -> float:
        """Return the factor by which standardising scales the advantages."""
        if not self.standardize_advantages:
            return 1.0
        return rollout.standardizing_factor(self._advantages(rollout))

    def _actor_loss(
        self, rollout: Rollout, indices: Tensor, policy: Distribution, advantages: Tensor
    ) -> Tensor:
        if self.standardize_advantages:
            advantages = rollout.standardized(advantages)
        log_probs = policy.log_prob(rollout.actions.flatten(0, 1)[indices])
        return reinforce_loss(log_probs, advantages.flatten()[indices]) / rollout.valid.sum()

    def _advantages(self, rollout: Rollout) -> Tensor:
        return rollout.advantages(self.gamma, self.gae_lambda)
