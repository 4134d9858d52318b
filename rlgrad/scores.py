"""The running record of training episodes."""

from collections import deque
from statistics import fmean
from typing import Any

from rlgrad.envs.episodes import Episode

WINDOW = 20


class Scores:
    """The mean of the last 20 raw scores, and the moment at which it first reached the target."""

    def __init__(self, target: float | None) -> None:
        self.episodes = 0
        self.solved: dict[str, float] | None = None
        self._target = target
        self._recent: deque[float] = deque(maxlen=WINDOW)

    @property
    def mean(self) -> float | None:
        return fmean(self._recent) if self._recent else None

    @property
    def full_mean(self) -> float | None:
        """None until the window is full: a few lucky episodes prove nothing."""
        return self.mean if len(self._recent) == WINDOW else None

    def add(self, episode: Episode, seconds: float) -> None:
        self.episodes += 1
        self._recent.append(episode.score)
        if self.solved is None and self._target is not None:
            mean = self.full_mean
            if mean is not None and mean >= self._target:
                self.solved = {"steps": episode.step, "seconds": round(seconds, 2)}

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": self.episodes, "solved": self.solved, "recent": list(self._recent)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes, self.solved = state["episodes"], state["solved"]
        self._recent = deque(state["recent"], maxlen=WINDOW)
