"""Everything that changes during training, and the step that changes it: collect, then update."""

import math
from dataclasses import dataclass, field
from typing import Any

from rlgrad.algos import Algorithm
from rlgrad.algos.gradient_noise import gradient_noise
from rlgrad.algos.learner import Learner
from rlgrad.config.schema import Config
from rlgrad.envs.episode_stats import interleaved
from rlgrad.nets.agent import Agent
from rlgrad.nets.heads import apply_temperature
from rlgrad.rollout.buffer import Horizon, Rollout, Wish
from rlgrad.rollout.collector import Collector
from rlgrad.rollout.opponents import OpponentPool
from rlgrad.rollout.rewards import update_normalizer
from rlgrad.runs.scores import ScoredEpisode, Scores
from rlgrad.system import distributed
from rlgrad.system.device import torch_threads
from rlgrad.system.seeding import Stream, derive_seed, seeded
from rlgrad.system.stopwatch import Stopwatch
from rlgrad.training.health_metrics import policy_change, probe

_SHARED_PARTS = ("algorithm", "scores")  # the same on every rank


@dataclass
class Trainer:
    config: Config
    agent: Agent
    collector: Collector
    algorithm: Algorithm
    learner: Learner
    scores: Scores
    pool: OpponentPool | None = None  # of opponents, in self-play
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    steps: int = 0  # of all ranks
    temperature: float = 1.0  # that the agent's weights hold

    def advance(self) -> tuple[list[ScoredEpisode], dict[str, float]]:
        """One rollout and one update. Returns the episodes that ended, and the update's metrics."""
        before, progress, every = self.steps, self.progress, self.config.log.every_steps
        steps_left = self.config.train.total_steps - before
        if self.steps == 0 and self.agent.calibration_steps and not self.config.init_from:
            return self._calibrate(min(self.agent.calibration_steps, (steps_left + 1) // 2)), {}
        if self.pool:
            self.pool.keep(self.agent, self.steps)
        rollout, episodes = self._collect(self.algorithm.wish, steps_left)
        if not distributed.any_of(bool(rollout.valid.any())):  # no return has ended yet
            return episodes, {}
        self.learner.begin_update(self.steps, progress, self.scores.score_progress)
        with torch_threads(int(self.config.train.torch_threads)):
            metrics = self._update(rollout)
        with torch_threads(1):
            if self.config.optimizer.schedule == "adaptive":
                self.learner.adapt(metrics.get("train/kl") or policy_change(self.agent, rollout))
            if self.steps // every > before // every:
                metrics |= probe(self.agent, rollout, self.collector.envs.action_space, metrics)
            # Only now, so that the update has seen the observations as the policy that played did.
            for normalizer, part in self.agent.inputs.normalized_parts(rollout.obs, rollout.valid):
                update_normalizer(normalizer, part)
            self.collector.check_policy()
        self.stopwatch.lap("learning")
        return episodes, metrics

    def _collect(self, wish: Wish, max_steps: int) -> tuple[Rollout, list[ScoredEpisode]]:
        envs, own_share = self.collector.envs, math.ceil(max_steps / distributed.world_size())
        before = envs.steps_taken
        with torch_threads(1):  # the other cores belong to the environments now
            rollout, episodes = self.collector.collect(wish, own_share, self.stopwatch)
        played = distributed.all_gather((range(before, envs.steps_taken), episodes))
        episodes = interleaved(played, self.steps)
        self.steps += sum(len(steps) for steps, _ in played)
        return rollout, [self.scores.add(episode, self.stopwatch.seconds) for episode in episodes]

    def _update(self, rollout: Rollout) -> dict[str, float]:
        noise, diagnostics = {}, self.config.diagnostics
        if diagnostics.gradient_noise:
            noise = gradient_noise(self.algorithm, rollout, self.learner, diagnostics.groups)
        # A user's dropout and batch norm are on during the update, and at no other time.
        draw = self.steps * distributed.world_size() + distributed.rank()
        with seeded(derive_seed(self.config.seed, Stream.DROPOUT, draw), self.agent.device):
            self.learner.networks.train()
            metrics = self.algorithm.update(rollout, self.learner)
            self.learner.networks.eval()
        distributed.broadcast(self.learner.networks.buffers())
        return {**metrics, **noise, "train/learning_rate": self.learner.learning_rate}

    def _calibrate(self, steps: int) -> list[ScoredEpisode]:
        """Show the input layer some untrained play. Those steps count toward the budget."""
        rollout, episodes = self._collect(Horizon(steps), steps)
        with torch_threads(1):
            self.agent.calibrate(rollout.obs.flatten(0, 1))
        distributed.broadcast(self.agent.buffers())
        self.stopwatch.lap("learning")
        return episodes

    def update_temperature(self) -> bool:
        """`train.final_temperature` once the run is done, and 1 if it goes on. True on a change."""
        wanted = self.config.train.final_temperature if self.done else 1.0
        if has_changed := wanted != self.temperature:
            apply_temperature(self.agent.policy_head, wanted / self.temperature)
            self.temperature = wanted
        return has_changed

    @property
    def progress(self) -> float:
        """The spent share of whichever budget is nearer to its end."""
        budget = self.config.train
        by_episodes = self.scores.episodes / budget.total_episodes if budget.total_episodes else 0
        return min(1.0, max(self.steps / budget.total_steps, by_episodes))

    @property
    def stops_early(self) -> bool:
        if (stop := self.config.train.stop_when_solved) == "confirmed":
            return self.scores.is_confirmed
        return stop and self.scores.good_enough_to_stop

    @property
    def reason_to_give_up(self) -> str | None:
        return self.scores.reason_to_give_up(self.steps, self.config.train.stop_patience)

    @property
    def done(self) -> bool:
        return self.progress == 1 or self.stops_early or bool(self.reason_to_give_up)

    def state_dict(self) -> dict[str, Any]:
        states = {name: getattr(self, name).state_dict() for name in (*_SHARED_PARTS, "learner")}
        own = {"collector": self.collector.state_dict(), "shuffle": states["learner"]["generator"]}
        first, *others = distributed.all_gather(
            own | {"pool": self.pool and self.pool.state_dict()}
        )
        states |= self.agent.saved() | {"other_ranks": others}
        states |= {"collector": first["collector"], "pool": first["pool"]}
        states |= {"temperature": self.temperature}
        return {"steps": self.steps, "seconds": self.stopwatch.seconds, **states}

    def load_state_dict(self, state: dict[str, Any]) -> int:
        """Returns the number of this rank's environments that had to restart their episode."""
        self.agent.restore(state)
        for name in _SHARED_PARTS:
            getattr(self, name).load_state_dict(state[name])
        self.steps, self.stopwatch = state["steps"], Stopwatch(state["seconds"])
        self.temperature = state.get("temperature", 1.0)
        first = {"collector": state["collector"], "shuffle": state["learner"]["generator"]}
        own = dict(enumerate([first, *state.get("other_ranks", ())])).get(distributed.rank())
        shuffle = own["shuffle"] if own else self.learner.state_dict()["generator"]
        self.learner.load_state_dict(state["learner"] | {"generator": shuffle})
        if self.pool:
            self.pool.load_state_dict((own or {}).get("pool") or state["pool"], self.agent)
        # A rank that the saved run did not have keeps its fresh environments.
        return self.collector.load_state_dict(own["collector"]) if own else 0
