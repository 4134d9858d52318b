"""Proximal policy optimization (Schulman et al. 2017)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from rlgrad.algos.base import Algorithm
from rlgrad.algos.learner import Learner
from rlgrad.algos.schedules import EntropySchedule, Schedule
from rlgrad.config.types import Count, Fraction, Metrics, Positive, Weight
from rlgrad.errors import InputError
from rlgrad.functional.distributions import Distribution
from rlgrad.functional.losses import clipped_surrogate_loss, kl_penalty, reinforce_loss, value_loss
from rlgrad.functional.returns import discounted_returns
from rlgrad.functional.statistics import approximate_kl, clip_fraction, explained_variance
from rlgrad.rollout.batch_specs import Horizon, WholeEpisodes
from rlgrad.rollout.buffer import Batch, Rollout


@dataclass(frozen=True)
class GradientStep:
    """What a minibatch showed before its step. All stay tensors, so a GPU is not waited for."""

    values: Tensor
    log_ratios: Tensor
    metrics: dict[str, Tensor]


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

    def update(self, rollout: Rollout, learner: Learner) -> Metrics:
        prepare = learner.captured(self.prepare)
        # A CUDA graph cannot stop early.
        gradient_step = self.gradient_step if self.max_kl else learner.captured(self.gradient_step)
        clip = learner.scheduled(self.clip, self.clip_schedule)
        targets, advantages = prepare(rollout)  # [T * N] each
        explained = explained_variance(rollout.values.flatten(), targets, rollout.valid.flatten())
        latest_values = rollout.values.clone()
        steps: list[GradientStep] = []

        for epoch in range(self.epochs):
            if epoch > 0 and self.refresh_advantages != "never":
                if self.refresh_advantages == "exact":
                    latest_values = learner.values(rollout, self.minibatch_size)
                rollout = rollout.with_values(latest_values.clone())
                targets, advantages = prepare(rollout)

            for indices, batch in learner.minibatches(rollout, self.minibatch_size):
                max_kl = self.max_kl if steps else None  # the first step is always taken
                goals = targets[indices], advantages[indices]
                auxiliary_loss = partial(self.auxiliary_loss, rollout, indices, learner)
                step = gradient_step(learner, batch, *goals, auxiliary_loss, max_kl)
                if step is None:
                    return _summary(steps, clip, explained)
                latest_values.view(-1)[indices] = step.values
                steps.append(step)
        return _summary(steps, clip, explained)

    def prepare(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The critic's targets and the policy's advantages, each [T * N]."""
        targets = self.value_targets(rollout)
        advantages = targets - rollout.values
        if self.standardize_advantages:
            advantages = rollout.standardized(advantages)
        return targets.flatten(), advantages.flatten()

    def gradient_step(
        self,
        learner: Learner,
        batch: Batch,
        targets: Tensor,
        advantages: Tensor,
        auxiliary_loss: Callable[[], Tensor | None],
        max_kl: float | None,
    ) -> GradientStep | None:
        """One optimizer step on a minibatch, unless the policy has moved beyond `max_kl`."""
        clip = learner.scheduled(self.clip, self.clip_schedule)
        entropy_weight = learner.scheduled(self.entropy_weight, self.entropy_schedule)
        policy, values = learner.predict(batch)
        log_ratios = policy.log_prob(batch.actions) - batch.log_probs  # [B]
        if max_kl and learner.over_all_ranks(approximate_kl(log_ratios.detach())) > max_kl:
            return None

        policy_loss = self.surrogate(log_ratios.exp(), advantages, clip)
        if self.kl_weight:
            policy_loss = policy_loss + self.kl_weight * kl_penalty(log_ratios)
        critic_loss = value_loss(values, targets, self.value_loss)
        with torch.set_grad_enabled(self.entropy_weight > 0):  # with no bonus it is only logged
            entropy = policy.entropy().mean()
        loss = policy_loss + self.value_weight * critic_loss - entropy_weight * entropy
        metrics = {"loss/policy": policy_loss, "loss/value": critic_loss, "train/entropy": entropy}
        if (auxiliary := auxiliary_loss()) is not None:
            loss = loss + auxiliary
            metrics["loss/auxiliary"] = auxiliary
        metrics |= {"loss/total": loss, "train/gradient_norm": learner.step(loss)}
        metrics = {key: value.detach() for key, value in metrics.items()}
        return GradientStep(values.detach(), log_ratios.detach(), metrics)

    def surrogate(self, ratios: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
        """The policy's loss, for a variant to replace. [B], [B] -> scalar."""
        return clipped_surrogate_loss(ratios, advantages, clip)

    def auxiliary_loss(self, rollout: Rollout, indices: Tensor, learner: Learner) -> Tensor | None:
        """For a variant to add, from the minibatch's `learner.features` and `learner.head`."""
        return None

    def value_targets(self, rollout: Rollout) -> Tensor:
        """What the value of each observation should have been, [T, N]."""
        if self.targets == "monte_carlo":
            returns = discounted_returns(rollout.rewards, rollout.ends, self.gamma)
            return rollout.standardized(returns) if self.standardize_targets else returns
        return rollout.values + rollout.advantages(self.gamma, self.gae_lambda)

    def policy_loss(self, rollout: Rollout, indices: Tensor, policy: Distribution) -> Tensor:
        """At a ratio of 1, the clipped surrogate has REINFORCE's gradient with advantages."""
        log_probs = policy.log_prob(rollout.actions.flatten(0, 1)[indices])
        advantages = self.prepare(rollout)[1][indices]
        return reinforce_loss(log_probs, advantages) / rollout.valid.sum()

    def weight_per_reward(self, rollout: Rollout) -> float | None:
        """Return the factor by which standardising scales the advantages."""
        if self.standardize_targets:
            return None
        advantages = self.value_targets(rollout) - rollout.values
        return rollout.standardizing_factor(advantages) if self.standardize_advantages else 1.0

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


def _summary(steps: list[GradientStep], clip: Tensor, explained: Tensor) -> Metrics:
    keys = dict.fromkeys(key for step in steps for key in step.metrics)
    means = {
        key: torch.stack([step.metrics[key] for step in steps if key in step.metrics]).mean()
        for key in keys
    }
    log_ratios = torch.cat([step.log_ratios for step in steps])
    means["train/kl"] = approximate_kl(log_ratios)
    means["train/clip_fraction"] = clip_fraction(log_ratios.exp(), clip)
    means["train/explained_variance"] = explained
    return dict(zip(means, torch.stack(list(means.values())).tolist(), strict=True))
