"""What a run recorded, and the plain facts about its score that follow from that."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlgrad.config.types import Row, Settings, Summary

Array = NDArray[np.float64]
Level = Literal["warning", "note"]
_FEWEST_EPISODES = 5  # for a mean that says anything
_WINDOW = 20
_NEARLY = 0.9  # of the way from the first score to the target


class Mean(NamedTuple):
    value: float
    error: float  # its standard error

    def exceeds(self, other: "Mean", margin: float = 0.0) -> bool:
        """By more than the margin, and by more than luck would explain."""
        return self.value - other.value > max(margin, 3 * math.hypot(self.error, other.error))


def mean_of(scores: Array) -> Mean:
    spread = float(scores.std(ddof=1)) if len(scores) > 1 else math.inf
    return Mean(float(scores.mean()), spread / math.sqrt(len(scores)))


class History:
    """`settings` is the config by dotted key. A run of any length will do."""

    def __init__(
        self,
        rows: Iterable[Row],
        settings: Settings,
        summary: Summary,
    ) -> None:
        self.settings = settings
        self.summary = summary
        self.steps: int = summary.get("steps", 0)
        self._columns: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for row in rows:
            for key, value in row.items():
                if isinstance(value, int | float) and math.isfinite(value):
                    self._columns[key].append((row["step"], value))
        self.episode_steps, self.scores = self._column("episode/return")
        self.target: float | None = summary.get("target_score")

    def _column(self, key: str) -> Array:
        return np.array(self._columns[key], float).reshape(-1, 2).T

    def metric(self, key: str, since: float = 0.0, until: float = 1.0) -> Array:
        """Its values within these shares of the run."""
        steps, values = self._column(key)
        chosen: Array = values[(steps >= since * self.steps) & (steps <= until * self.steps)]
        return chosen

    def typical(self, key: str, since: float = 0.0, until: float = 1.0) -> float:
        """The median. NaN, which fails every comparison, if there are fewer than two values."""
        values = self.metric(key, since, until)
        return float(np.median(values)) if len(values) > 1 else math.nan

    @property
    def window(self) -> int:
        """How many episodes make one score. Zero if there are too few to compare two."""
        count = min(len(self.scores) // 3, max(_WINDOW, len(self.scores) // 20))
        return count if count >= _FEWEST_EPISODES else 0

    @cached_property
    def first(self) -> Mean | None:
        """A new policy is near uniform, so its first episodes stand for random play."""
        earliest = self.scores[: min(self.window, max(_WINDOW, len(self.scores) // 100))]
        return mean_of(earliest) if self.window else None

    @cached_property
    def last(self) -> Mean | None:
        return mean_of(self.scores[-self.window :]) if self.window else None

    @cached_property
    def evaluation(self) -> Mean | None:
        """None if it was played in another environment, whose scores say nothing of these."""
        returns = (self.summary.get("eval") or {}).get("returns")
        is_comparable = returns and not self.summary.get("eval_env")
        return mean_of(np.array(returns, float)) if is_comparable else None

    @cached_property
    def has_succeeded(self) -> bool:
        """It ended near its target. A symptom is then no fault."""
        final = self.evaluation or self.last
        if self.target is None or final is None:
            return bool(self.summary.get("solved"))
        start = min(self.first.value, self.target) if self.first else self.target
        return final.value >= start + _NEARLY * (self.target - start)

    @cached_property
    def has_improved(self) -> bool:
        if self.first is None or self.last is None:
            return False
        margin = 0.0 if self.target is None else (self.target - self.first.value) / 20
        return self.last.exceeds(self.first, margin)

    @property
    def doubt(self) -> Level:
        """The level for a symptom that healthy runs can have too."""
        is_unknown = self.window == 0 or (self.has_improved and self.target is None)
        return "note" if is_unknown else "warning"


class Finding(NamedTuple):
    level: Level
    seen: str  # with the figure
    cause: str
    advice: str  # overrides first, where any can help
    is_a_guess: bool = False  # of the cause, which yields to any finding that knows better

    @property
    def message(self) -> str:
        return f"{self.seen}. {self.cause}. Try {self.advice}."
