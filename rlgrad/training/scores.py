"""The latest episodes of a run: their scores, lengths and costs."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlgrad.config.types import State
from rlgrad.envs.episodes import Episode
from rlgrad.runs.reading import WINDOW

FRESH_WINDOW = 5  # a mean of more episodes would trail the policy too far


def excess(means: Mapping[str, float], limits: Mapping[str, float]) -> float:
    """Return the summed shares by which these means exceed their limits: 0 if all are within."""
    gaps = ((means.get(key, limit) - limit, limit) for key, limit in limits.items())
    return sum(gap / (abs(limit) or 1) for gap, limit in gaps if gap > 0)


class Scores:
    """Means of the latest scores. `smoothing` is that of the running score."""

    def __init__(
        self,
        target: float | None,
        max_window: int = WINDOW,
        smoothing: float = 0.99,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        size = max(WINDOW, max_window)
        self.target = target
        self.episodes = 0
        self.lengths: deque[float] = deque(maxlen=WINDOW)
        self._limits = limits or {}
        self._smoothing = smoothing
        self._recent: deque[float] = deque(maxlen=size)
        self._costs = {key: deque[float](maxlen=size) for key in self._limits}
        self._running = 0.0
        self._lowest = math.inf

    def add(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Count these episodes, and return each with its number and the running score."""
        fresh = self.means_after(episodes, FRESH_WINDOW)
        self._lowest = float(np.fmin.reduce(fresh, initial=self._lowest))
        numbered = []
        for step, score, length, info, *_ in episodes:
            kept = self._smoothing if self.episodes else 0
            self._running = kept * self._running + (1 - kept) * score
            self.episodes += 1
            numbered.append(Episode(step, score, length, info, 1, self.episodes, self._running))
        for episode in episodes[-(self._recent.maxlen or 0) :]:
            self._recent.append(episode.score)
            self.lengths.append(episode.length)
            for key, costs in self._costs.items():
                if not math.isnan(episode.info[key]):
                    costs.append(episode.info[key])
        return numbered

    def means_after(self, episodes: Sequence[Episode], window: int) -> np.ndarray:
        """Return the mean of `window` scores as each of these new episodes ends, or NaN."""
        if not episodes:
            return np.zeros(0)
        scores = [*[math.nan] * window, *self._recent, *(episode.score for episode in episodes)]
        windows = sliding_window_view(np.array(scores), window)[-len(episodes) :]
        # With the extra digits, equal scores have exactly their own value as their mean.
        means: np.ndarray = windows.mean(1, dtype=np.longdouble).astype(float)
        return means

    @property
    def mean(self) -> float | None:
        """The mean of the last 20 scores, or of all if they are fewer."""
        return self.mean_of_last(min(WINDOW, len(self._recent)))

    def mean_of_last(self, count: int) -> float | None:
        """Return that mean, or None until there are so many: a few lucky episodes prove nothing."""
        enough = 0 < count <= len(self._recent)
        return fmean(islice(reversed(self._recent), count)) if enough else None

    def excess_of_last(self, count: int) -> float:
        """Return how far the mean costs of the last episodes exceed their limits."""
        means = {k: fmean(islice(reversed(v), count)) for k, v in self._costs.items() if v}
        return excess(means, self._limits)

    def is_on_target(self, window: int) -> bool:
        """Return whether the last episodes average the target, within the limits."""
        mean = self.mean_of_last(window)
        if self.target is None or mean is None:
            return False
        return mean >= self.target and not self.excess_of_last(window)

    @property
    def progress(self) -> float:
        """How far the latest scores have come from their lowest mean toward the target, 0 to 1."""
        if self.target is None or (mean := self.mean_of_last(FRESH_WINDOW)) is None:
            return 0.0
        lowest = min(self._lowest, mean)
        return 1.0 if mean >= self.target else (mean - lowest) / (self.target - lowest)

    def state_dict(self) -> State:
        """Return what a checkpoint needs."""
        return {
            "episodes": self.episodes,
            "recent": list(self._recent),
            "running": self._running,
            "lowest": self._lowest,
            "lengths": list(self.lengths),
            "costs": {key: list(costs) for key, costs in self._costs.items()},
        }

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        self.episodes = state["episodes"]
        self._recent = deque(state["recent"], self._recent.maxlen)
        self._running = state["running"]
        self._lowest = state["lowest"]
        self.lengths = deque(state["lengths"], WINDOW)
        self._costs = {k: deque(v, self._recent.maxlen) for k, v in state["costs"].items()}
