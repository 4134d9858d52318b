"""The running record of training episodes."""

import math
from collections import deque
from collections.abc import Mapping
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # it brings in torch, which --help should not wait for
    from rlgrad.envs.episode_stats import Episode

WINDOW = 20
FRESH_WINDOW = 5  # a mean of more episodes would trail the policy too far


class ScoredEpisode(NamedTuple):
    step: int
    score: float
    length: float
    info: Mapping[str, float]
    weight: int  # the number of episodes that this is the mean of
    number: int  # counted from 1
    running_score: float


class Scores:
    """Means of the latest scores. `smoothing` is that of the running score."""

    def __init__(
        self, target: float | None, max_window: int = WINDOW, smoothing: float = 0.99
    ) -> None:
        self.target = target
        self.episodes = 0
        self._smoothing = smoothing
        self._recent: deque[float] = deque(maxlen=max(WINDOW, max_window))
        self._running = 0.0
        self._lowest = math.inf

    def add(self, episode: "Episode") -> ScoredEpisode:
        kept = self._smoothing**episode.weight if self.episodes else 0
        self._running = kept * self._running + (1 - kept) * episode.score
        self.episodes += episode.weight
        self._recent.append(episode.score)
        if (fresh := self.mean_of_last(FRESH_WINDOW)) is not None:
            self._lowest = min(self._lowest, fresh)
        return ScoredEpisode(*episode, self.episodes, self._running)

    @property
    def mean(self) -> float | None:
        """Of the last 20 scores, or of all if they are fewer."""
        return self.mean_of_last(min(WINDOW, len(self._recent)))

    def mean_of_last(self, count: int) -> float | None:
        """None until there are that many: a few lucky episodes prove nothing."""
        enough = 0 < count <= len(self._recent)
        return fmean(islice(reversed(self._recent), count)) if enough else None

    def is_on_target(self, window: int) -> bool:
        mean = self.mean_of_last(window)
        return self.target is not None and mean is not None and mean >= self.target

    @property
    def progress(self) -> float:
        """How far the latest scores have come from their lowest mean toward the target, 0 to 1."""
        if self.target is None or (mean := self.mean_of_last(FRESH_WINDOW)) is None:
            return 0.0
        lowest = min(self._lowest, mean)
        return 1.0 if mean >= self.target else (mean - lowest) / (self.target - lowest)

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "recent": list(self._recent),
            "running": self._running,
            "lowest": self._lowest,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes = state["episodes"]
        self._recent = deque(state["recent"], maxlen=self._recent.maxlen)
        self._running = state["running"]
        self._lowest = state["lowest"]
