"""Everything that changes during training, and the step that changes it: collect, then update."""

import math
from dataclasses import dataclass, field

from rlgrad.algos import Algorithm, Horizon
from rlgrad.algos.learner import Learner
from rlgrad.config.schema import Config
from rlgrad.config.types import Metrics, State
from rlgrad.envs.episodes import Episode, interleaved
from rlgrad.nets.agent import Agent
from rlgrad.replay.replayer import Replayer
from rlgrad.rollout.batch_specs import BatchSpec
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.collector import Collector
from rlgrad.rollout.opponents import OpponentPool
from rlgrad.system.ranks import Ranks
from rlgrad.system.stopwatch import Stopwatch
from rlgrad.system.text import warn
from rlgrad.system.torch_settings import torch_threads
from rlgrad.training.finished_agent import FinishedAgent
from rlgrad.training.scores import Scores
from rlgrad.training.stages import Experience, Imitation, Learning, update_normalizers
from rlgrad.training.stopping import StopRule

_SHARED_PARTS = ("algorithm", "scores", "stop_rule")  # the same on every rank


@dataclass
class Trainer:
    """The parts of a run that learn or play. It writes nothing."""

    config: Config
    ranks: Ranks
    agent: Agent
    finished: FinishedAgent
    collector: Collector
    algorithm: Algorithm
    learner: Learner
    replayer: Replayer
    scores: Scores
    stop_rule: StopRule
    learning: Learning
    imitation: Imitation | None = None
    pool: OpponentPool | None = None  # of opponents, in self-play
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    steps: int = 0  # of all ranks
    rollout: Rollout = field(init=False)  # the latest

    @property
    def progress(self) -> float:
        """The spent share of the budget."""
        return self.stop_rule.progress(self.steps)

    @property
    def done(self) -> bool:
        """Whether there is nothing left to train."""
        return bool(self.config.policy) or self.stop_rule.is_done(self.steps)

    @property
    def is_imitating(self) -> bool:
        """Whether the next update copies a teacher."""
        return self.imitation is not None and self.steps < self.config.imitate.steps

    def advance(self) -> tuple[list[Episode], Metrics]:
        """Collect one rollout and update on it. Return the episodes that ended, and the metrics."""
        config = self.config
        steps_left = config.train.total_steps - self.steps
        is_first = self.steps == 0
        if is_first and self.agent.calibration_steps and not config.init_from:
            return self._calibrate(min(self.agent.calibration_steps, (steps_left + 1) // 2)), {}
        if self.pool:
            self.pool.keep(self.agent, self.steps)

        self.replayer.begin_update(self.steps)
        stage = self.imitation if self.imitation and self.is_imitating else self.learning
        progress = self.progress
        self.collector.teacher = stage.teacher
        experience = self._collect(stage.batch_spec(self.collector.envs.num_columns), steps_left)
        self.rollout = rollout = experience.rollout
        # This comes before the update, which then fits the policy to the new statistics.
        if update_normalizers(self.agent, rollout, self.ranks, is_first and bool(config.init_from)):
            return experience.episodes, {}  # the agent could not see while it played this rollout
        if not self.ranks.any_of(bool(rollout.valid.any())):  # no return has ended yet
            return experience.episodes, {}

        schedules = self.learner.schedules
        schedules.begin_update(self.steps, progress, self.progress, self.scores.progress)
        with torch_threads(int(config.train.torch_threads)):
            metrics = stage.update(experience)
        with torch_threads(1):
            self.collector.check_policy()
            self.finished.follow()
        self.stopwatch.lap("learning")
        return experience.episodes, metrics

    def _collect(self, spec: BatchSpec, max_steps: int) -> Experience:
        envs = self.collector.envs
        own_share = math.ceil(max_steps / self.ranks.count)
        own_start = envs.steps_taken
        with torch_threads(1):  # the other cores belong to the environments now
            rollout, episodes = self.collector.collect(spec, own_share, self.stopwatch)
        played = self.ranks.all_gather((range(own_start, envs.steps_taken), episodes))
        start = self.steps
        if self.ranks.count > 1 or own_start != start:
            episodes = interleaved(played, start)
        self.steps += sum(len(steps) for steps, _ in played)
        episodes = self.stop_rule.add(episodes, self.stopwatch.seconds)
        return Experience(rollout, episodes, range(start, self.steps))

    def _calibrate(self, steps: int) -> list[Episode]:
        """Show the input layers some untrained play. Those steps count toward the budget."""
        rollout, episodes, _ = self._collect(Horizon(steps), steps)
        with torch_threads(1):
            self.agent.calibrate(rollout.packed_obs.flatten(0, 1), rollout.states.flatten(0, 1))
        self.ranks.broadcast(self.agent.buffers())
        self.stopwatch.lap("learning")
        return episodes

    def state_dict(self) -> State:
        """Return the trainer's part of `last.pt`."""
        state = {name: getattr(self, name).state_dict() for name in (*_SHARED_PARTS, "learner")}
        constraints = self.learning.constraints
        state["constraints"] = constraints and constraints.state_dict()
        own = {
            "collector": self.collector.state_dict(),
            "shuffle": state["learner"]["generator"],
            "pool": self.pool and self.pool.state_dict(),
            "rare_losses": self.learning.rare_losses.state_dict(),
            "teacher": None,
            "replay": self.replayer.state_dict(),
        }
        if self.imitation and self.imitation.teacher and self.is_imitating:
            own["demonstrations"] = self.imitation.demonstrations.batches
            own["teacher"] = self.imitation.teacher.state_dict()
        state |= self.finished.state_dict() | {"ranks": self.ranks.all_gather(own)}
        return {"steps": self.steps, "seconds": self.stopwatch.seconds, **state}

    def load_state_dict(self, state: State) -> int:
        """Restore that, and return how many of this rank's environments restarted their episode."""
        self.steps = state["steps"]
        self.stopwatch = Stopwatch(state["seconds"])
        self.finished.load_state_dict(state)
        for name in _SHARED_PARTS:
            getattr(self, name).load_state_dict(state[name])
        if self.learning.constraints:
            self.learning.constraints.load_state_dict(state["constraints"])
        # A rank that the saved run did not have keeps its fresh environments and RNG.
        is_new = self.ranks.index >= len(state["ranks"])
        own = state["ranks"][0 if is_new else self.ranks.index]
        shuffle = self.learner.state_dict()["generator"] if is_new else own["shuffle"]
        self.learner.load_state_dict(state["learner"] | {"generator": shuffle})
        self.learning.rare_losses.load_state_dict(own["rare_losses"])
        if self.imitation and self.imitation.teacher:
            self.imitation.demonstrations.batches = own.get("demonstrations", [])
            if own["teacher"] and not self.imitation.teacher.load_state_dict(own["teacher"]):
                warn(
                    "What the teacher remembers could not be restored, so the run will differ from "
                    "an unbroken one. Give its class state_dict() and load_state_dict(state)."
                )
        if self.pool:
            self.pool.load_state_dict(own["pool"], self.agent)
        self.replayer.load_state_dict(own["replay"])
        return 0 if is_new else self.collector.load_state_dict(own["collector"])
