"""The running record of training episodes."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # it brings in the emulator, which --help should not wait for
    from rlgrad.envs.episode_stats import Episode

WINDOW = 20
_FRESH_WINDOW = 5  # a mean of more episodes would trail the policy too far


class ScoredEpisode(NamedTuple):
    step: int
    score: float
    length: float
    info: Mapping[str, float]
    weight: int  # the number of episodes that this is the mean of
    number: int  # counted from 1
    running_score: float


class Scores:
    """Means of the latest raw scores, and the moment at which the run was solved.

    That is when 20 first average the target or, with `needs_confirmation`, when fresh ones do.
    """

    def __init__(
        self,
        target: float | None,
        stop_window: int = WINDOW,
        best_window: int = WINDOW,
        smoothing: float = 0.99,
        needs_confirmation: bool = False,
        bars: Sequence[tuple[int, float]] = (),
        confirm_from: float = 1.0,  # the `score_progress` at which a confirmation is worth trying
    ) -> None:
        self.episodes = 0
        self.solved: dict[str, float] | None = None
        self.good_enough_to_stop = False
        self.target, self._smoothing = target, smoothing
        self._needs_confirmation, self._confirm_from = needs_confirmation, confirm_from
        # The steps played in all confirmations, and the step and episode that the next waits for.
        self._confirmations = {"steps": 0, "next_step": 0, "next_episode": 0}
        self._stop_window, self._best_window = stop_window, best_window
        self._recent: deque[float] = deque(maxlen=max(WINDOW, stop_window, best_window))
        self._running, self._lowest = 0.0, math.inf
        # The highest mean of 20 and its step, the latest episode's step, and any missed bar.
        self._course: dict[str, Any] = {"best": None, "best_at": 0, "at": 0, "is_hopeless": False}
        self._bars = bars

    @property
    def mean(self) -> float | None:
        """Of the last 20 scores, or of all if they are fewer."""
        return self._mean_of_last(min(WINDOW, len(self._recent)))

    @property
    def mean_for_best(self) -> float | None:
        return self._mean_of_last(self._best_window)

    @property
    def score_progress(self) -> float:
        """How far the latest scores have come from their lowest mean toward the target, 0 to 1."""
        if self.target is None or (mean := self._mean_of_last(_FRESH_WINDOW)) is None:
            return 0.0
        lowest = min(self._lowest, mean)
        return 1.0 if mean >= self.target else (mean - lowest) / (self.target - lowest)

    def _mean_of_last(self, count: int) -> float | None:
        """None until there are that many: a few lucky episodes prove nothing."""
        enough = 0 < count <= len(self._recent)
        return fmean(islice(reversed(self._recent), count)) if enough else None

    def add(self, episode: "Episode", seconds: float) -> ScoredEpisode:
        course, mean = self._course, self.mean
        for step, bar in self._bars:
            if course["at"] <= step < episode.step and mean is not None and mean < bar:
                course["is_hopeless"] = True
        kept = self._smoothing**episode.weight if self.episodes else 0
        self._running = kept * self._running + (1 - kept) * episode.score
        self.episodes += episode.weight
        self._recent.append(episode.score)
        if (fresh := self._mean_of_last(_FRESH_WINDOW)) is not None:
            self._lowest = min(self._lowest, fresh)
        mean, course["at"] = self._mean_of_last(WINDOW), episode.step
        if mean is not None and (course["best"] is None or mean > course["best"]):
            course |= {"best": mean, "best_at": episode.step}
        if self.solved is None and not self._needs_confirmation and self._on_target(WINDOW):
            self.solved = {"steps": episode.step, "seconds": round(seconds, 2)}
        self.good_enough_to_stop = self.good_enough_to_stop or self._on_target(self._stop_window)
        return ScoredEpisode(*episode, self.episodes, self._running)

    def reason_to_give_up(self, steps: int, patience: int | None) -> str | None:
        course = self._course
        if self.dismissal:
            return self.dismissal
        if course["is_hopeless"]:
            return "it trails the search's earlier trials"
        if patience and course["best"] is not None and steps - course["best_at"] >= patience:
            return f"its score has not improved since step {course['best_at']:,}"
        return None

    @property
    def is_confirmed(self) -> bool:
        return "confirmation_steps" in (self.solved or {})

    def is_worth_confirming(self, step: int) -> bool:
        waits = self._confirmations
        has_waited = step >= waits["next_step"] and self.episodes >= waits["next_episode"]
        return self._needs_confirmation and has_waited and self.score_progress >= self._confirm_from

    def add_confirmation(self, passed: bool, played: int, step: int, seconds: float) -> None:
        """A long test is followed by a long stretch of training, so that tests never take over."""
        total = self._confirmations["steps"] + played
        waits = {"next_step": step + played // 2, "next_episode": self.episodes + _FRESH_WINDOW}
        self._confirmations = {"steps": total, **waits}
        if passed:
            self.solved = {"steps": step, "seconds": round(seconds, 2), "confirmation_steps": total}

    def dismiss(self, reason: str) -> None:
        self._course["is_dismissed"] = reason

    @property
    def dismissal(self) -> str | None:
        reason = self._course.get("is_dismissed")
        return "a callback stopped it" if reason is True else reason or None

    def pardon(self) -> None:
        """A budget is the user's wish to go on with a run that a search or a callback has ended."""
        self._course |= {"is_hopeless": False, "is_dismissed": False}

    def judge_again(self) -> None:
        """After the stop window has grown, what a shorter one showed is no longer enough."""
        self.good_enough_to_stop = self._on_target(self._stop_window)
        if self.is_confirmed and self._needs_confirmation:
            self.solved = None

    def _on_target(self, window: int) -> bool:
        if self.target is None:
            return False
        mean = self._mean_of_last(window)
        return mean is not None and mean >= self.target

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "solved": self.solved,
            "good_enough_to_stop": self.good_enough_to_stop,
            "recent": list(self._recent),
            "running": self._running,
            "lowest": self._lowest,
            "course": self._course,
            "confirmations": self._confirmations,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes, self.solved = state["episodes"], state["solved"]
        self._recent = deque(state["recent"], maxlen=self._recent.maxlen)
        self.good_enough_to_stop, self._running = state["good_enough_to_stop"], state["running"]
        self._lowest = state.get("lowest", math.inf)  # earlier runs have none of these
        self._course = state.get("course", self._course)
        self._confirmations = state.get("confirmations", self._confirmations)
