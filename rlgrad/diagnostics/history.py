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
_NEARLY = 0.9  # of the way from random play to the target


class Mean(NamedTuple):
    """A mean of scores, with its standard error."""

    value: float
    error: float  # its standard error

    def exceeds(self, other: "Mean", margin: float = 0.0, errors: float = 3) -> bool:
        """Return whether it is higher by over the margin, and by more than luck would explain."""
        return self.value - other.value > max(margin, errors * math.hypot(self.error, other.error))


ZERO = Mean(0.0, 0.0)


def mean_of(scores: Array) -> Mean:
    """Return the mean of some scores. The error of a single one is infinite."""
    spread = float(scores.std(ddof=1)) if len(scores) > 1 else math.inf
    return Mean(float(scores.mean()), spread / math.sqrt(len(scores)))


class History:
    """A run of any length: its metrics, its config by dotted key, and its summary."""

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
        starts = ("init_from", "imitate.policy", "imitate.data")
        self.is_pretrained = any(map(settings.get, starts))
        self.target: float | None = summary.get("target_score")

    def _column(self, key: str) -> Array:
        return np.array(self._columns[key], float).reshape(-1, 2).T

    def metric(self, key: str, since: float = 0.0, until: float = 1.0) -> Array:
        """Return a metric's values within these shares of the run."""
        steps, values = self._column(key)
        chosen: Array = values[(steps >= since * self.steps) & (steps <= until * self.steps)]
        return chosen

    def typical(self, key: str, since: float = 0.0, until: float = 1.0) -> float:
        """Return a metric's median. With under two values it is NaN, which fails any comparison."""
        values = self.metric(key, since, until)
        return float(np.median(values)) if len(values) > 1 else math.nan

    @property
    def window(self) -> int:
        """How many episodes make one score. Zero if there are too few to compare two."""
        count = min(len(self.scores) // 3, max(_WINDOW, len(self.scores) // 20))
        return count if count >= _FEWEST_EPISODES else 0

    @cached_property
    def first(self) -> Mean | None:
        """The mean of the first training episodes."""
        earliest = self.scores[: min(self.window, max(_WINDOW, len(self.scores) // 100))]
        return mean_of(earliest) if self.window else None

    @cached_property
    def last(self) -> Mean | None:
        """The mean of the last training episodes."""
        return mean_of(self.scores[-self.window :]) if self.window else None

    @cached_property
    def evaluation(self) -> Mean | None:
        """The mean of the final evaluation."""
        return self.evaluated("eval")

    @cached_property
    def random(self) -> Mean | None:
        """The mean of random play, or else of a new policy's first episodes."""
        return self.evaluated("eval_random") or (None if self.is_pretrained else self.first)

    @property
    def final(self) -> Mean | None:
        """The mean of the final evaluation, or else of the last training episodes."""
        return self.evaluation or self.last

    def evaluated(self, key: str) -> Mean | None:
        """Return the mean of an evaluation, unless it was played in another environment."""
        returns = (self.summary.get(key) or {}).get("returns")
        is_comparable = returns and not self.summary.get("eval_env")
        return mean_of(np.array(returns, float)) if is_comparable else None

    @property
    def is_greedy(self) -> bool:
        """Whether the final evaluation took the most likely actions."""
        evaluation = self.summary.get("eval") or {}
        return evaluation.get("greedy", self.settings["eval.greedy"]) is True

    def limits(self, key: str) -> dict[str, Row]:
        """Return what an evaluation measured for each key of `constraints`."""
        return (self.summary.get(key) or {}).get("constraints") or {}

    def keeps_limits(self, key: str) -> bool:
        """Return whether an evaluation measured the limits, and met all of them."""
        results = self.limits(key).values()
        return bool(results) and all(result["met"] for result in results)

    @property
    def has_limits(self) -> bool:
        """Whether the run has `constraints`."""
        return any(key.startswith("constraints.") for key in self.settings)

    @property
    def pays_for_limits(self) -> bool:
        """Whether it must keep limits that random play may break, and so may rightly score less."""
        return self.has_limits and not self.keeps_limits("eval_random")

    @cached_property
    def has_succeeded(self) -> bool:
        """Whether it ended near its target. A symptom is then no fault."""
        if self.target is None or self.final is None:
            return bool(self.summary.get("solved"))
        start = min(self.random.value, self.target) if self.random else self.target
        return self.final.value >= start + _NEARLY * (self.target - start)

    @cached_property
    def has_improved(self) -> bool:
        """Whether it beats random play. An agent that was given gets the benefit of the doubt."""
        if self.random is None or self.final is None:
            return self.is_pretrained
        margin = 0.0 if self.target is None else (self.target - self.random.value) / 20
        has_risen = self.first and self.last and self.last.exceeds(self.first, margin)
        return bool(has_risen) or self.lead.exceeds(ZERO, margin)

    @cached_property
    def lead(self) -> Mean:
        """The lead over random play, episode by episode where that cancels their luck."""
        assert self.final
        assert self.random
        error = math.hypot(self.final.error, self.random.error)
        lead = Mean(self.final.value - self.random.value, error)
        if self.evaluation and self.evaluated("eval_random"):
            returns = (self.summary[key]["returns"] for key in ("eval", "eval_random"))
            paired = mean_of(np.array([a - b for a, b in zip(*returns, strict=False)]))
            return min(lead, paired, key=lambda mean: mean.error)
        return lead

    @property
    def doubt(self) -> Level:
        """The level for a symptom that healthy runs can have too."""
        is_unknown = self.random is None or (self.has_improved and self.target is None)
        is_unknown |= self.pays_for_limits and self.keeps_limits("eval") and not self.has_improved
        return "note" if is_unknown else "warning"


class Finding(NamedTuple):
    """A warning or a note: what was seen, its likely cause, and what to try."""

    level: Level
    seen: str  # with the figure
    cause: str
    advice: str  # overrides first, where any can help
    is_a_guess: bool = False  # of the cause, which yields to any finding that knows better

    @property
    def message(self) -> str:
        """The finding as three sentences."""
        return f"{self.seen}. {self.cause}. Try {self.advice}."
