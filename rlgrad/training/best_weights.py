"""The weights with the best score so far, which become `best.pt`."""

import copy

from rlgrad.config.types import State
from rlgrad.runs.checkpoints import UnreadableCheckpointError, checkpoint_path, read_checkpoint
from rlgrad.runs.folder import RunFolder
from rlgrad.system.text import warn
from rlgrad.training.finished_agent import FinishedAgent


class BestWeights:
    """Keeps them in memory until the next checkpoint, which is cheaper than writing each record.

    Weights within the limits of `constraints` beat any that are not.
    """

    saved: State

    def __init__(self, finished: FinishedAgent, folder: RunFolder) -> None:
        self.score: float | None = None
        self.excess = 0.0
        self.steps = 0
        self._finished = finished
        self._folder = folder
        self._is_saved = False

    def offer(self, score: float | None, excess: float, steps: int) -> None:
        """Take the current weights unless this score and excess over the limits are worse."""
        if score is None:
            return
        if self.score is None or (-excess, score) >= (-self.excess, self.score):
            self.score = score
            self.excess = excess
            self._take(steps)

    def _take(self, steps: int) -> None:
        saved = self._finished.agent().saved()
        weights = {name: tensor.clone() for name, tensor in saved.pop("agent").items()}
        self.saved = copy.deepcopy(saved) | {"agent": weights}
        self.steps = steps
        self._is_saved = False

    def save(self, steps: int) -> None:
        """Write `best.pt` if it has changed. It acts in the same way as `last.pt`."""
        if self.score is None:  # until there is a score, the latest weights are the best guess
            self._take(steps)
        greedy = self._finished.acting.greedy
        if not self._is_saved or self.saved["greedy"] != greedy:
            self.saved["greedy"] = greedy
            record = {"steps": self.steps, "score": self.score, "excess": self.excess}
            self._folder.save_checkpoint("best", record | self.saved)
            self._is_saved = True

    def load(self) -> None:
        """Take the score to beat from the file, which may be newer than `last.pt`."""
        file = checkpoint_path(self._folder.path, "best")
        agent = self._finished.agent()
        try:
            state = read_checkpoint(file, lambda _: agent.spaces)
        except UnreadableCheckpointError:
            warn(f"{file} is damaged or missing. It will hold the best weights from here on.")
        else:
            self.score = state["score"]
            self.excess = state["excess"]
            self.steps = state["steps"]
            self.saved = {key: state[key] for key in ("greedy", *agent.saved())}
            self._is_saved = True
