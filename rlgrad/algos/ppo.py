"""Proximal policy optimization (Schulman et al. 2017)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rlgrad.algos.base import Algorithm
from rlgrad.algos.learner import Learner
from rlgrad.algos.minibatches import Epoch
from rlgrad.algos.schedules import EntropySchedule, Schedule
from rlgrad.config.types import Count, Fraction, Metrics, Positive, Weight
from rlgrad.errors import InputError
from rlgrad.functional.distributions import Distribution
from rlgrad.functional.losses import clipped_surrogate_loss, kl_penalty, reinforce_loss, value_loss
from rlgrad.functional.returns import discounted_returns
from rlgrad.functional.statistics import approximate_kl, clip_fraction, explained_variance
from rlgrad.rollout.batch_specs import BatchSpec, Horizon, WholeEpisodes
from rlgrad.rollout.buffer import Batch, Rollout


@dataclass(frozen=True)
class GradientStep:
    """What a minibatch showed before its step. All stay tensors, so a GPU is not waited for."""

    values: Tensor
    log_ratios: Tensor
    metrics: dict[str, Tensor]


class _Goals(NamedTuple):
    """A rollout, with the critic's targets and the policy's advantages, each [T * N]."""

    rollout: Rollout
    targets: Tensor
    advantages: Tensor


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
        """Take `epochs` passes over the rollout, and return the means of the steps' metrics."""
        varying = self._why_shapes_vary()
        prepare = learner.replayed("the targets", self.prepare, predicts=False, reason=varying)
        train_epoch = learner.replayed_epoch(self._train_epoch, self._why_steps_are_plain())
        clip = learner.scheduled(self.clip, self.clip_schedule)
        learner.scheduled(self.entropy_weight, self.entropy_schedule)  # before any recording
        targets, advantages = prepare(rollout)  # [T * N] each
        explained = explained_variance(rollout.values.flatten(), targets, rollout.valid.flatten())
        latest_values = rollout.values.clone()
        records: list[dict[str, Tensor]] = []

        for number in range(self.epochs):
            if number > 0 and self.refresh_advantages != "never":
                if self.refresh_advantages == "exact":
                    latest_values = learner.values(rollout, self.minibatch_size)
                rollout = rollout.with_values(latest_values.clone())
                targets, advantages = prepare(rollout)

            epoch = learner.sampler.epoch(rollout, self.minibatch_size)
            goals = _Goals(rollout, targets, advantages)
            may_stop_at_once = bool(self.max_kl) and number > 0  # the first step is always taken
            record, has_stopped = train_epoch(
                learner, goals, epoch, latest_values, may_stop_at_once
            )
            records.append(record)
            if has_stopped:
                break
        return _summary(_joined(records, torch.cat), clip, explained)

    def _train_epoch(
        self,
        learner: Learner,
        goals: _Goals,
        epoch: Epoch,
        latest_values: Tensor,
        may_stop_at_once: bool,
    ) -> tuple[dict[str, Tensor], bool]:
        """Step on each minibatch. Return each step's metrics, and whether `max_kl` was passed."""
        reason = self._why_steps_are_plain()
        take_step = learner.replayed("the gradient step", self._step_at, reason=reason)
        records: list[dict[str, Tensor]] = []
        for indices, starts in epoch.minibatches():
            max_kl = self.max_kl if records or may_stop_at_once else None
            step = take_step(learner, goals, indices, starts, max_kl)
            if step is None:
                break
            latest_values.view(-1).index_copy_(0, indices, step.values)
            records.append(step.metrics | {"log_ratios": step.log_ratios})
        return _joined(records, torch.stack), len(records) < len(epoch.starts)

    def _step_at(
        self,
        learner: Learner,
        goals: _Goals,
        indices: Tensor,
        starts: Tensor | None,
        max_kl: float | None,
    ) -> GradientStep | None:
        """Gather a minibatch and step on it, so that a replay does both."""
        rollout, targets, advantages = goals
        batch = rollout.batch(indices, starts)
        auxiliary_loss = partial(self.auxiliary_loss, rollout, indices, learner)
        return self.gradient_step(
            learner, batch, targets[indices], advantages[indices], auxiliary_loss, max_kl
        )

    def _why_shapes_vary(self) -> str | None:
        return None if self.wish.has_fixed_shape else "its rollouts differ in length"

    def _why_steps_are_plain(self) -> str | None:
        return "algo.max_kl reads each step's KL" if self.max_kl else self._why_shapes_vary()

    def prepare(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return the critic's targets and the policy's advantages, each [T * N]."""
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
        """Take one step on a minibatch, unless the policy has moved beyond `max_kl`."""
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
        """Return the policy's loss. A variant may replace it. [B], [B] -> scalar."""
        return clipped_surrogate_loss(ratios, advantages, clip)

    def auxiliary_loss(self, rollout: Rollout, indices: Tensor, learner: Learner) -> Tensor | None:
        """Return a variant's further loss, from `learner.features` and `learner.head`."""
        return None

    def value_targets(self, rollout: Rollout) -> Tensor:
        """Return what the value of each observation should have been, [T, N]."""
        if self.targets == "monte_carlo":
            returns = discounted_returns(rollout.rewards, rollout.ends, self.gamma)
            return rollout.standardized(returns) if self.standardize_targets else returns
        return rollout.values + rollout.advantages(self.gamma, self.gae_lambda)

    def policy_loss(self, rollout: Rollout, indices: Tensor, policy: Distribution) -> Tensor:
        """Return REINFORCE's loss with advantages, which has PPO's gradient at a ratio of 1."""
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
    def wish(self) -> BatchSpec:
        """A horizon, or whole episodes."""
        if self.episodes_per_update is None:
            return Horizon(self.horizon)
        return WholeEpisodes(self.episodes_per_update)

    @property
    def uses_values(self) -> bool:
        """Whether the agent needs a value head."""
        return True

    def __post_init__(self) -> None:
        if self.targets == "monte_carlo" and not self.wish.has_finished_returns:
            raise InputError(
                "algo.targets=monte_carlo needs finished episodes. "
                "Add algo.episodes_per_update=8, or use algo.targets=gae."
            )
        if self.standardize_targets and self.targets == "gae":
            raise InputError(
                "algo.standardize_targets=true would mix two scales in GAE, which adds values to "
                "rewards. Use it with algo.targets=monte_carlo."
            )


def _joined(
    records: list[dict[str, Tensor]], join: Callable[[list[Tensor]], Tensor]
) -> dict[str, Tensor]:
    """Join the tensors of each key. Some records may lack it."""
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: join([record[key] for record in records if key in record]) for key in keys}


def _summary(steps: dict[str, Tensor], clip: Tensor, explained: Tensor) -> Metrics:
    log_ratios = steps.pop("log_ratios").flatten()
    means = {key: values.mean() for key, values in steps.items()}
    means["train/kl"] = approximate_kl(log_ratios)
    means["train/clip_fraction"] = clip_fraction(log_ratios.exp(), clip)
    means["train/explained_variance"] = explained
    return dict(zip(means, torch.stack(list(means.values())).tolist(), strict=True))
