"""Everything that changes during training, and the step that changes it: collect, then update."""

import math
from dataclasses import dataclass, field

import torch

from rlgrad.algos import Algorithm, imitation
from rlgrad.algos.gradient_noise import gradient_noise
from rlgrad.algos.learner import Learner
from rlgrad.config.schema import Config
from rlgrad.config.types import Metrics, State
from rlgrad.envs.episodes import Episode, interleaved
from rlgrad.functional.statistics import approximate_kl
from rlgrad.nets.agent import Agent
from rlgrad.rollout.buffer import BatchSpec, Horizon, Rollout
from rlgrad.rollout.collector import Collector
from rlgrad.rollout.demonstrations import Demonstrations
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.rollout.opponents import OpponentPool
from rlgrad.system import distributed
from rlgrad.system.seeding import Stream, derive_seed, seeded
from rlgrad.system.stopwatch import Stopwatch
from rlgrad.system.torch_settings import torch_threads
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
    teacher: FixedPolicy | None = None
    demonstrations: Demonstrations | None = None
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    steps: int = 0  # of all ranks
    rollout: Rollout = field(init=False)  # the latest

    @property
    def progress(self) -> float:
        return self.stop_rule.progress(self.steps)

    @property
    def done(self) -> bool:
        return bool(self.config.policy) or self.stop_rule.is_done(self.steps)

    @property
    def is_imitating(self) -> bool:
        return bool(self.demonstrations) and self.steps < self.config.imitate.steps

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

        is_imitating = self.is_imitating
        wish = self.algorithm.wish
        if is_imitating:
            wish = Horizon(max(imitation.SAMPLES // self.collector.envs.num_columns, 8))
        self.collector.teacher = self.teacher if is_imitating else None
        rollout, episodes = self._collect(wish, steps_left)
        self.rollout = rollout
        # This comes before the update, which then fits the policy to the new statistics.
        if self._observe(rollout, is_new_task=before == 0 and bool(config.init_from)):
            return episodes, {}  # the agent could not see while it played this rollout
        if not distributed.any_of(bool(rollout.valid.any())):  # no return has ended yet
            return episodes, {}

        self.learner.begin_update(self.steps, progress, self.progress, self.scores.progress)
        with torch_threads(int(config.train.torch_threads)):
            metrics = self._imitate(rollout) if is_imitating else self._update(rollout)
        with torch_threads(1):
            if config.optimizer.schedule == "adaptive" and not is_imitating:
                samples = min((self.steps - before) // distributed.world_size(), _MAX_KL_SAMPLES)
                metrics["train/update_kl"] = policy_change(self.agent, rollout, samples)
                self.learner.adapt(metrics["train/update_kl"])
            is_logged = self.steps // config.log.every_steps > before // config.log.every_steps
            if is_logged and "train/kl" not in metrics and not is_imitating:
                metrics["check/kl"] = policy_change(self.agent, rollout, _LOGGED_KL_SAMPLES)
            self.collector.check_policy()
        self.stopwatch.lap("learning")
        return episodes, metrics

    def _collect(self, wish: BatchSpec, max_steps: int) -> tuple[Rollout, list[Episode]]:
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

    def _imitate(self, played: Rollout) -> Metrics:
        """The agent itself plays, as in DAgger (Ross et al. 2011), so the critic judges it."""
        assert self.demonstrations
        if self.teacher:
            self.demonstrations.add(played)
        draw = self.steps * distributed.world_size() + distributed.rank()
        seed = derive_seed(self.config.seed, Stream.TEACHER, draw)
        shown = self.demonstrations.sample(played, seed)
        if not self.teacher:
            self._observe(shown)
        for_critic = played if self.algorithm.uses_values else None
        weight = self.config.imitate.entropy_weight
        return imitation.imitate(shown, for_critic, self.learner, self.algorithm.discount, weight)

    def _observe(self, rollout: Rollout, is_new_task: bool = False) -> bool:
        """Updates the normalisers. Returns whether their old statistics hid part of a new task."""
        was_hidden = False
        if self.agent.inputs.normalizes:
            obs = rollout.packed_obs[rollout.valid | ~rollout.valid.any()]
            for normalizer, part in self.agent.inputs.normalized_parts(obs):
                was_hidden |= is_new_task and normalizer.forget_unfitting(part)
                normalizer.observe(part)
        distributed.broadcast(self.agent.inputs.buffers())  # the first rank's sample serves all
        return distributed.any_of(was_hidden)

    def _calibrate(self, steps: int) -> list[Episode]:
        """Shows the input layer some untrained play. Those steps count toward the budget."""
        rollout, episodes = self._collect(Horizon(steps), steps)
        with torch_threads(1):
            self.agent.calibrate(rollout.packed_obs.flatten(0, 1), rollout.states.flatten(0, 1))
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
        if self.teacher and self.demonstrations and self.is_imitating:
            own["demonstrations"] = self.demonstrations.batches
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
        if self.teacher and self.demonstrations:
            self.demonstrations.batches = own.get("demonstrations", [])
        if self.pool:
            self.pool.load_state_dict(own["pool"], self.agent)
        return 0 if is_new else self.collector.load_state_dict(own["collector"])


@torch.no_grad()
def policy_change(agent: Agent, rollout: Rollout, samples: int) -> float:
    """The KL of a whole update, on the last samples: earlier ones may have been carried over."""
    end = rollout.valid.numel()
    batch = rollout.batch(torch.arange(max(0, end - max(1, samples)), end, device=agent.device))
    policy = agent.advance(batch.packed_obs, batch.masks, batch.states)[0]
    log_ratios = policy.log_prob(batch.actions) - batch.log_probs
    return approximate_kl(log_ratios.clamp(-30, 30)).item()
