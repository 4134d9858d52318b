"""When to save a run, and putting its parts' states together."""

import copy
import math
import time

from rlgrad.config.schema import AutoChoice
from rlgrad.config.types import State
from rlgrad.envs.episodes import Episode
from rlgrad.runs.folder import RunFolder
from rlgrad.runs.trackers.feed import SERVICES
from rlgrad.training.best_weights import BestWeights
from rlgrad.training.callbacks import Callbacks
from rlgrad.training.recorder import Recorder, is_due
from rlgrad.training.summary import Summarizer
from rlgrad.training.trainer import Trainer

_SECONDS_FOR_TRACKERS = 20
_AUTO_STEPS = 100_000
_AUTO_MIN_SECONDS = 2  # a simulator on a GPU takes those steps sooner than they could be saved


class Checkpointer:
    """Writes `last.pt` and `best.pt`, and restores a run from the first."""

    def __init__(
        self,
        trainer: Trainer,
        folder: RunFolder,
        callbacks: Callbacks,
        recorder: Recorder,
        summarizer: Summarizer,
    ) -> None:
        self.best = BestWeights(trainer.finished, folder)
        self.saved_at = -1  # the step of the last checkpoint
        self._trainer = trainer
        self._folder = folder
        self._callbacks = callbacks
        self._recorder = recorder
        self._summarizer = summarizer
        self._state: State = {}
        self._saved_when = time.monotonic()
        self._saved_acting = trainer.finished.acting

    def save_if_due(self, episodes: list[Episode]) -> None:
        """Save if enough steps, episodes or seconds have passed. `episodes` have just ended."""
        trainer = self._trainer
        config = trainer.config.checkpoint
        seconds = config.every_seconds or math.inf
        if {*trainer.config.log.to} & {*SERVICES}:  # they get only rows that are saved
            seconds = min(seconds, _SECONDS_FOR_TRACKERS)
        elapsed = time.monotonic() - self._saved_when
        steps: int | AutoChoice | None = config.every_steps
        if steps == "auto":
            steps = _AUTO_STEPS if elapsed >= _AUTO_MIN_SECONDS else None
        count = trainer.scores.episodes
        has_passed = (
            is_due(trainer.steps, self.saved_at, steps)
            or is_due(count, count - len(episodes), config.every_episodes)
            or elapsed >= seconds
        )
        if not trainer.done and trainer.ranks.any_of(has_passed):
            self.save()

    def save(self, again: bool = False) -> None:
        """Save, unless this step and this way to act are saved already, and not `again`."""
        trainer = self._trainer
        if again or self.saved_at != trainer.steps:
            self._state = self._gathered()
        elif self._saved_acting != trainer.finished.acting:
            # The environments may have played an evaluation since, so their old state is kept.
            self._state |= trainer.finished.state_dict()
        else:
            return
        self.best.save(trainer.steps)
        self._folder.save_checkpoint("last", self._state | {"best_score": self.best.score})
        self.saved_at = trainer.steps
        self._saved_acting = trainer.finished.acting
        self._saved_when = time.monotonic()
        self._summarizer.save("running")

    def _gathered(self) -> State:
        records = self._recorder.state_dict() | self._summarizer.state_dict()
        records["callbacks"] = self._callbacks.state_dict()
        records["python_callbacks"] = self._callbacks.from_python
        state = self._trainer.state_dict() | {"recorder": records}
        # At the end it may be written again, and must not follow the environments meanwhile.
        return copy.deepcopy(state) if self._trainer.done else state

    def restore(self, state: State) -> int:
        """Restore the whole run, and return how many environments restarted their episode."""
        restarted = self._trainer.load_state_dict(state)
        records = state["recorder"]
        self._recorder.load_state_dict(records)
        self._summarizer.load_state_dict(records)
        self.best.load()
        self._callbacks.load_state_dict(records["callbacks"])
        names = [*records["python_callbacks"], *self._callbacks.from_python]
        self._callbacks.from_python = list(dict.fromkeys(names))
        return restarted
