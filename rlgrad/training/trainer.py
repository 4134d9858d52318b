"""Everything that changes during training, and the step that changes it: collect, then update."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch

from rlgrad.algos import Algorithm
from rlgrad.algos.gradient_noise import gradient_noise
from rlgrad.algos.learner import Learner, of_all_ranks
from rlgrad.config.schema import Config
from rlgrad.config.types import Metrics, State
from rlgrad.envs.base import Episode, interleaved
from rlgrad.functional.statistics import Moments, approximate_kl, moments_of
from rlgrad.nets.agent import Agent
from rlgrad.nets.inputs import Normalizer
from rlgrad.rollout.buffer import Horizon, Rollout, Wish
from rlgrad.rollout.collector import Collector
from rlgrad.rollout.opponents import OpponentPool
from rlgrad.system import distributed
from rlgrad.system.runtime import Stopwatch, Stream, derive_seed, seeded, torch_threads
from rlgrad.training.stopping import Scores, StopRule

_SHARED_PARTS = ("algorithm", "scores", "stop_rule")  # the same on every rank
_MAX_KL_SAMPLES = 4096
_LOGGED_KL_SAMPLES = 128


@dataclass
class Trainer:
    config: Config
    agent: Agent
    collector: Collector
    algorithm: Algorithm
    learner: Learner
    scores: Scores
    stop_rule: StopRule
    pool: OpponentPool | None = None  # of opponents, in self-play
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    steps: int = 0  # of all ranks
    rollout: Rollout = field(init=False)  # the latest

    @property
    def progress(self) -> float:
        return self.stop_rule.progress(self.steps)

    @property
    def done(self) -> bool:
        return self.stop_rule.is_done(self.steps)

    def advance(self) -> tuple[list[Episode], Metrics]:
        """One rollout and one update. Returns the episodes that ended, and the update's metrics."""
        config = self.config
        before = self.steps
        progress = self.progress
        steps_left = config.train.total_steps - before
        if before == 0 and self.agent.calibration_steps and not config.init_from:
            return self._calibrate(min(self.agent.calibration_steps, (steps_left + 1) // 2)), {}
        if self.pool:
            self.pool.keep(self.agent, self.steps)

        rollout, episodes = self._collect(self.algorithm.wish, steps_left)
        self.rollout = rollout
        if before == 0 and config.init_from and self._refit(rollout):
            return episodes, {}  # the agent could not see while it played this rollout
        if not distributed.any_of(bool(rollout.valid.any())):  # no return has ended yet
            return episodes, {}

        self.learner.begin_update(self.steps, progress, self.progress, self.scores.progress)
        with torch_threads(int(config.train.torch_threads)):
            metrics = self._update(rollout)
        with torch_threads(1):
            if config.optimizer.schedule == "adaptive":
                samples = min((self.steps - before) // distributed.world_size(), _MAX_KL_SAMPLES)
                metrics["train/update_kl"] = policy_change(self.agent, rollout, samples)
                self.learner.adapt(metrics["train/update_kl"])
            is_logged = self.steps // config.log.every_steps > before // config.log.every_steps
            if is_logged and "train/kl" not in metrics:
                metrics["check/kl"] = policy_change(self.agent, rollout, _LOGGED_KL_SAMPLES)
            # Only now, so that the update has seen the observations as the policy that played did.
            for normalizer, moments in self._observed(rollout):
                normalizer.update(moments)
            self.collector.check_policy()
        self.stopwatch.lap("learning")
        return episodes, metrics

    def _collect(self, wish: Wish, max_steps: int) -> tuple[Rollout, list[Episode]]:
        envs = self.collector.envs
        own_share = math.ceil(max_steps / distributed.world_size())
        before = envs.steps_taken
        with torch_threads(1):  # the other cores belong to the environments now
            rollout, episodes = self.collector.collect(wish, own_share, self.stopwatch)
        played = distributed.all_gather((range(before, envs.steps_taken), episodes))
        episodes = interleaved(played, self.steps)
        scored = [self.stop_rule.add(episode, self.stopwatch.seconds) for episode in episodes]
        self.steps += sum(len(steps) for steps, _ in played)
        return rollout, scored

    def _update(self, rollout: Rollout) -> Metrics:
        noise = {}
        if self.config.diagnostics.gradient_noise:
            groups = self.config.diagnostics.groups
            noise = gradient_noise(self.algorithm, rollout, self.learner, groups)
        # A user's dropout and batch norm are on during the update, and at no other time.
        draw = self.steps * distributed.world_size() + distributed.rank()
        with seeded(derive_seed(self.config.seed, Stream.DROPOUT, draw), self.agent.device):
            self.learner.networks.train()
            metrics = self.algorithm.update(rollout, self.learner)
            self.learner.networks.eval()
        distributed.broadcast(self.learner.networks.buffers())
        return {**metrics, **noise, "train/learning_rate": self.learner.learning_rate}

    def _observed(self, rollout: Rollout) -> Iterator[tuple[Normalizer, Moments]]:
        """Each normaliser, with the moments of its part of all ranks' valid observations."""
        for normalizer, part in self.agent.inputs.normalized_parts(rollout.obs.flatten(0, 1)):
            moments = moments_of(part.to(normalizer.variance), rollout.valid.flatten())
            yield normalizer, of_all_ranks(moments)

    def _refit(self, rollout: Rollout) -> bool:
        """Adapts another run's statistics to this task. Returns whether that changed any."""
        played = replace(rollout, valid=rollout.valid | ~rollout.valid.any())
        changes = [normalizer.refit(moments) for normalizer, moments in self._observed(played)]
        return any(changes)

    def _calibrate(self, steps: int) -> list[Episode]:
        """Shows the input layer some untrained play. Those steps count toward the budget."""
        rollout, episodes = self._collect(Horizon(steps), steps)
        with torch_threads(1):
            self.agent.calibrate(rollout.obs.flatten(0, 1))
        distributed.broadcast(self.agent.buffers())
        self.stopwatch.lap("learning")
        return episodes

    def update_temperature(self) -> bool:
        """`train.final_temperature` once the run is done, and 1 if it goes on. True on a change."""
        before = self.agent.temperature
        self.agent.set_temperature(self.config.train.final_temperature if self.done else 1.0)
        return self.agent.temperature != before

    def state_dict(self) -> State:
        state = {name: getattr(self, name).state_dict() for name in (*_SHARED_PARTS, "learner")}
        own = {
            "collector": self.collector.state_dict(),
            "shuffle": state["learner"]["generator"],
            "pool": self.pool and self.pool.state_dict(),
        }
        state |= self.agent.saved() | {"ranks": distributed.all_gather(own)}
        return {"steps": self.steps, "seconds": self.stopwatch.seconds, **state}

    def load_state_dict(self, state: State) -> int:
        """Returns the number of this rank's environments that had to restart their episode."""
        self.steps = state["steps"]
        self.stopwatch = Stopwatch(state["seconds"])
        self.agent.restore(state)
        for name in _SHARED_PARTS:
            getattr(self, name).load_state_dict(state[name])
        # A rank that the saved run did not have keeps its fresh environments and RNG.
        is_new = distributed.rank() >= len(state["ranks"])
        own = state["ranks"][0 if is_new else distributed.rank()]
        shuffle = self.learner.state_dict()["generator"] if is_new else own["shuffle"]
        self.learner.load_state_dict(state["learner"] | {"generator": shuffle})
        if self.pool:
            self.pool.load_state_dict(own["pool"], self.agent)
        return 0 if is_new else self.collector.load_state_dict(own["collector"])


@torch.no_grad()
def policy_change(agent: Agent, rollout: Rollout, samples: int) -> float:
    """The KL of a whole update, on the last samples: earlier ones may have been carried over."""
    end = rollout.valid.numel()
    batch = rollout.batch(torch.arange(max(0, end - max(1, samples)), end, device=agent.device))
    policy = agent.advance(batch.obs, batch.masks, batch.states)[0]
    log_ratios = policy.log_prob(batch.actions) - batch.log_probs
    return approximate_kl(log_ratios.clamp(-30, 30)).item()
