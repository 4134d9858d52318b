"""`best.pt`: the weights with the highest score so far."""

import copy
from typing import Any

from rlgrad.nets.agent import Agent
from rlgrad.runs.checkpoints import UnreadableCheckpointError, checkpoint_path, read_checkpoint
from rlgrad.runs.folder import RunFolder
from rlgrad.system.output import warn


class BestWeights:
    """They wait in memory for the next checkpoint, which is cheaper than writing each record."""

    def __init__(self, agent: Agent, folder: RunFolder) -> None:
        self._agent, self._folder = agent, folder
        self.score: float | None = None
        self.steps = 0
        self.saved: dict[str, Any] = {}
        self._is_saved = False

    def offer(self, score: float | None, steps: int) -> None:
        """The agent's current weights have this score."""
        if score is not None and (self.score is None or score >= self.score):
            self.score, self.steps, self._is_saved = score, steps, False
            self.saved = copy.deepcopy(self._agent.saved())

    def save(self, steps: int) -> None:
        if self.score is None:  # until there is a score, the latest weights are the best guess
            self.steps, self.saved, self._is_saved = steps, self._agent.saved(), False
        if not self._is_saved:
            state = {"steps": self.steps, **self.saved, "score": self.score}
            self._folder.save_checkpoint("best", state)
            self._is_saved = True

    def load(self) -> None:
        """The score to beat is that of the file, which may be newer than `last.pt`."""
        file = checkpoint_path(self._folder.path, "best")
        try:
            state = read_checkpoint(file)
        except UnreadableCheckpointError:
            warn(f"{file} is damaged or missing. It will hold the best weights from here on.")
        else:
            self.score, self.steps = state.get("score"), state["steps"]
            self.saved = {key: state[key] for key in self._agent.saved() if key in state}
            self._is_saved = True
