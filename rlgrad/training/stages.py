"""The two stages that change the weights, each with one `update`: imitation and learning."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import torch

from rlgrad.algos import Algorithm, Horizon, imitation
from rlgrad.algos.constraints import Constraints
from rlgrad.algos.gradient_noise import gradient_noise
from rlgrad.algos.learner import Learner
from rlgrad.algos.rare_losses import RareLosses
from rlgrad.config.schema import Config
from rlgrad.config.types import Metrics
from rlgrad.envs.episodes import Episode
from rlgrad.functional.statistics import approximate_kl
from rlgrad.nets.agent import Agent
from rlgrad.rollout.batch_specs import BatchSpec
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.collector import Collector
from rlgrad.rollout.demonstrations import Demonstrations
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.system.ranks import Ranks
from rlgrad.system.seeding import Stream, derive_seed, seeded
from rlgrad.system.torch_settings import torch_threads
from rlgrad.training.scores import Scores

_MAX_KL_SAMPLES = 4096
_LOGGED_KL_SAMPLES = 128


class Experience(NamedTuple):
    """One rollout, and where it lies in the run."""

    rollout: Rollout
    episodes: list[Episode]  # of all ranks
    steps: range  # the run's count of steps, before it and after it

    @property
    def draw(self) -> int:
        """A number that no other rollout or rank has, to derive seeds from."""
        return self.steps.stop * self.rollout.ranks.count + self.rollout.ranks.index


def update_normalizers(
    agent: Agent, rollout: Rollout, ranks: Ranks, is_new_task: bool = False
) -> bool:
    """Show the normalisers a rollout, and return whether they had hidden part of a new task."""
    was_hidden = False
    if agent.inputs.normalizes:
        obs = rollout.packed_obs[rollout.valid | ~rollout.valid.any()]
        for normalizer, part in agent.inputs.normalized_parts(obs):
            was_hidden |= is_new_task and normalizer.forget_unfitting(part)
            normalizer.observe(part)
    ranks.broadcast(agent.inputs.buffers())  # the first rank's sample serves all
    return ranks.any_of(was_hidden)


@dataclass
class Imitation:
    """Copies a teacher while the agent itself plays, as in DAgger (Ross et al. 2011)."""

    config: Config
    agent: Agent
    algorithm: Algorithm
    learner: Learner
    demonstrations: Demonstrations
    teacher: FixedPolicy | None  # None if the demonstrations come from a file

    def batch_spec(self, columns: int) -> BatchSpec:
        """Return what to collect."""
        return Horizon(max(imitation.SAMPLES // columns, 8))

    def update(self, experience: Experience) -> Metrics:
        """Fit the policy to the teacher, and the critic to the agent's own play."""
        played = experience.rollout
        if self.teacher:
            self.demonstrations.add(played)
        seed = derive_seed(self.config.seed, Stream.TEACHER, experience.draw)
        shown = self.demonstrations.sample(played, seed)
        if not self.teacher:
            update_normalizers(self.agent, shown, played.ranks)
        for_critic = played if self.algorithm.uses_values else None
        weight = self.config.imitate.entropy_weight
        return imitation.imitate(shown, for_critic, self.learner, self.algorithm.discount, weight)


@dataclass
class Learning:
    """Improves the agent from its rewards, with the run's algorithm."""

    config: Config
    agent: Agent
    algorithm: Algorithm
    learner: Learner
    collector: Collector
    scores: Scores
    rare_losses: RareLosses
    constraints: Constraints | None
    teacher = None

    def batch_spec(self, columns: int) -> BatchSpec:
        """Return what to collect."""
        return self.algorithm.wish

    def update(self, experience: Experience) -> Metrics:
        """Run the algorithm's update, and return its metrics and those taken around it."""
        config = self.config
        learner = self.learner
        rollout, metrics = self._with_constraints(experience)
        if config.diagnostics.gradient_noise:
            metrics |= gradient_noise(self.algorithm, rollout, learner, config.diagnostics.groups)
        learner.extra_loss = self._rare_loss(experience.rollout, rollout)
        # A user's dropout and batch norm are on during the update, and at no other time.
        with seeded(derive_seed(config.seed, Stream.DROPOUT, experience.draw), self.agent.device):
            learner.networks.train()
            metrics = self.algorithm.update(rollout, learner) | metrics
            learner.networks.eval()
        learner.extra_loss = None
        rollout.ranks.broadcast(learner.networks.buffers())
        metrics["train/learning_rate"] = learner.schedules.learning_rate
        with torch_threads(1):
            return metrics | self._measure_change(experience, "train/kl" in metrics)

    def _with_constraints(self, experience: Experience) -> tuple[Rollout, Metrics]:
        rollout, episodes, steps = experience
        if self.constraints is None:
            return rollout, {}
        columns = rollout.valid.shape[1] * rollout.ranks.count
        length = fmean(self.scores.lengths or [steps.stop / columns])
        metrics = self.constraints.follow(rollout, episodes, length)
        return self.constraints.penalized(rollout, self.collector.rewards.return_size), metrics

    def _rare_loss(self, played: Rollout, learned: Rollout) -> Callable[[], torch.Tensor] | None:
        if self.config.env.clip_rewards:  # which leaves no loss that stands out
            return None
        loss = self.rare_losses.observe(played, self.collector.rewards.return_size)
        if loss is None or (weight := self.algorithm.weight_per_reward(learned)) is None:
            return None
        return lambda: weight * loss()

    def _measure_change(self, experience: Experience, has_kl: bool) -> Metrics:
        rollout, _, steps = experience
        metrics = {}
        if self.config.optimizer.schedule == "adaptive":
            samples = min(len(steps) // rollout.ranks.count, _MAX_KL_SAMPLES)
            kl = policy_change(self.agent, rollout, samples)
            self.learner.schedules.adapt(fmean(rollout.ranks.all_gather(kl)))
            metrics["train/update_kl"] = kl
        every = self.config.log.every_steps
        if not has_kl and steps.stop // every > steps.start // every:
            metrics["check/kl"] = policy_change(self.agent, rollout, _LOGGED_KL_SAMPLES)
        return metrics


@torch.no_grad()
def policy_change(agent: Agent, rollout: Rollout, samples: int) -> float:
    """Return the KL of a whole update, on the last valid samples.

    Earlier ones may have been carried over from an older policy.
    """
    indices = rollout.valid.flatten().nonzero().squeeze(1)[-max(1, samples) :]
    if not len(indices):  # only another rank had any
        return 0.0
    batch = rollout.batch(indices)
    policy = agent.advance(batch.packed_obs, batch.masks, batch.states)[0]
    log_ratios = policy.log_prob(batch.actions) - batch.log_probs
    return approximate_kl(log_ratios.clamp(-30, 30)).item()
