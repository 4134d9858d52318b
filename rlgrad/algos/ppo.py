"""Proximal policy optimization (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rlgrad.algos.base import Algorithm
from rlgrad.algos.learner import Learner, Means, standardized
from rlgrad.config.types import Count, Fraction, Positive, Weight
from rlgrad.errors import InputError
from rlgrad.functional.distributions import Distribution
from rlgrad.functional.losses import clipped_surrogate_loss, kl_penalty, reinforce_loss, value_loss
from rlgrad.functional.returns import discounted_returns, generalized_advantages
from rlgrad.functional.schedules import EntropySchedule, Schedule
from rlgrad.functional.statistics import approximate_kl, clip_fraction, explained_variance
from rlgrad.rollout.buffer import Horizon, Rollout, WholeEpisodes


@dataclass(frozen=True, kw_only=True)
class PPO(Algorithm):
    """Many gradient steps on each rollout, with a clip that keeps the policy near the old one.

    `conf/algo/ppo.yaml` has each option's default and meaning.
    """

    horizon: Count
    episodes_per_update: Count | None
    epochs: Count
    minibatch_size: Count | None
    gamma: Fraction
    targets: Literal["gae", "monte_carlo"]
    gae_lambda: Fraction
    standardize_targets: bool
    standardize_advantages: bool
    refresh_advantages: Literal["never", "lagged", "exact"]
    clip: Positive
    clip_schedule: Schedule
    value_loss: Literal["mse", "smooth_l1"]
    value_weight: Weight
    entropy_weight: Weight
    entropy_schedule: EntropySchedule
    max_kl: Positive | None
    kl_weight: Weight = 0.0

    def update(self, rollout: Rollout, learner: Learner) -> dict[str, float]:
        clip = learner.scheduled(self.clip, self.clip_schedule)
        bonus = learner.scheduled(self.entropy_weight, self.entropy_schedule)
        targets = self.value_targets(rollout)  # [T, N]
        advantages = self._advantages(rollout, targets)  # [T, N]
        explained = explained_variance(rollout.values[rollout.valid], targets[rollout.valid])
        latest_values, means, has_moved_too_far = rollout.values.clone(), Means(), False
        all_log_ratios: list[Tensor] = []

        for epoch in range(self.epochs):
            if epoch > 0 and self.refresh_advantages != "never":
                if self.refresh_advantages == "exact":
                    latest_values = learner.values(rollout, self.minibatch_size)
                rollout = rollout.with_values(latest_values.clone())
                targets = self.value_targets(rollout)
                advantages = self._advantages(rollout, targets)

            for indices, batch in learner.minibatches(rollout, self.minibatch_size):
                policy, values = learner.predict(batch)
                log_ratios = policy.log_prob(batch.actions) - batch.log_probs  # [B]
                if self.max_kl is not None and all_log_ratios:  # the first step is always taken
                    kl = learner.over_all_ranks(approximate_kl(log_ratios.detach()))
                    if has_moved_too_far := bool(kl > self.max_kl):
                        break

                actor = self.surrogate(log_ratios.exp(), advantages.flatten()[indices], clip)
                if self.kl_weight:
                    actor = actor + self.kl_weight * kl_penalty(log_ratios)
                critic = value_loss(values, targets.flatten()[indices], self.value_loss)
                with torch.set_grad_enabled(bonus > 0):  # with no bonus it is only logged
                    entropy = policy.entropy().mean()
                loss = actor + self.value_weight * critic - bonus * entropy
                if (auxiliary := self.auxiliary_loss(rollout, indices, learner)) is not None:
                    loss = loss + auxiliary
                    means.add({"loss/auxiliary": auxiliary})
                gradient_norm = learner.step(loss)

                latest_values.view(-1)[indices] = values.detach()
                all_log_ratios.append(log_ratios.detach())
                means.add({"loss/total": loss, "loss/policy": actor, "loss/value": critic})
                means.add({"train/entropy": entropy, "train/gradient_norm": gradient_norm})
            if has_moved_too_far:
                break

        log_ratios = torch.cat(all_log_ratios)
        return means.results() | {
            "train/kl": approximate_kl(log_ratios).item(),
            "train/clip_fraction": clip_fraction(log_ratios.exp(), clip).item(),
            "train/explained_variance": explained.item(),
        }

    def surrogate(self, ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
        """The policy's loss, for a variant to replace. [B], [B] -> scalar."""
        return clipped_surrogate_loss(ratios, advantages, clip)

    def auxiliary_loss(self, rollout: Rollout, indices: Tensor, learner: Learner) -> Tensor | None:
        """For a variant to add, from the minibatch's `learner.features` and `learner.head`."""
        return None

    def value_targets(self, rollout: Rollout) -> Tensor:
        """What the value of each observation should have been, [T, N]."""
        if self.targets == "monte_carlo":
            returns = discounted_returns(rollout.rewards, rollout.ends, self.gamma)
            return standardized(returns, rollout.valid) if self.standardize_targets else returns
        return rollout.values + generalized_advantages(
            rollout.rewards,
            rollout.values,
            rollout.next_values,
            rollout.return_ends,
            rollout.truncated,
            self.gamma,
            self.gae_lambda,
        )

    def _advantages(self, rollout: Rollout, targets: Tensor) -> Tensor:
        raw = targets - rollout.values
        return standardized(raw, rollout.valid) if self.standardize_advantages else raw

    def policy_loss(self, rollout: Rollout, indices: Tensor, policy: Distribution) -> Tensor:
        """At a ratio of 1, the clipped surrogate has REINFORCE's gradient with advantages."""
        log_probs = policy.log_prob(rollout.actions.flatten(0, 1)[indices])
        advantages = self._advantages(rollout, self.value_targets(rollout)).flatten()[indices]
        return reinforce_loss(log_probs, advantages) / rollout.valid.sum()

    @property
    def wish(self) -> Horizon | WholeEpisodes:
        if self.episodes_per_update is None:
            return Horizon(self.horizon)
        return WholeEpisodes(self.episodes_per_update)

    @property
    def uses_values(self) -> bool:
        return True

    def __post_init__(self) -> None:
        if self.targets == "monte_carlo" and self.episodes_per_update is None:
            raise InputError(
                "algo.targets=monte_carlo needs finished episodes. "
                "Add algo.episodes_per_update=8, or use algo.targets=gae."
            )
        if self.standardize_targets and self.targets == "gae":
            raise InputError(
                "algo.standardize_targets=true would mix two scales in GAE, which adds values to "
                "rewards. Use it with algo.targets=monte_carlo."
            )
