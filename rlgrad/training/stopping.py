"""A run's latest scores, and when it ends: at its budget, once solved, or on giving up."""

import math
from collections import deque
from dataclasses import asdict, dataclass
from itertools import islice
from statistics import fmean

from rlgrad.config.schema import TrainConfig
from rlgrad.config.types import State
from rlgrad.envs.episodes import Episode
from rlgrad.runs.reading import WINDOW

FRESH_WINDOW = 5  # a mean of more episodes would trail the policy too far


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

    def add(self, episode: Episode) -> Episode:
        kept = self._smoothing**episode.weight if self.episodes else 0
        self._running = kept * self._running + (1 - kept) * episode.score
        self.episodes += episode.weight
        self._recent.append(episode.score)
        if (fresh := self.mean_of_last(FRESH_WINDOW)) is not None:
            self._lowest = min(self._lowest, fresh)
        return episode._replace(number=self.episodes, running_score=self._running)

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

    def state_dict(self) -> State:
        return {
            "episodes": self.episodes,
            "recent": list(self._recent),
            "running": self._running,
            "lowest": self._lowest,
        }

    def load_state_dict(self, state: State) -> None:
        self.episodes = state["episodes"]
        self._recent = deque(state["recent"], maxlen=self._recent.maxlen)
        self._running = state["running"]
        self._lowest = state["lowest"]


@dataclass
class _State:
    solved: dict[str, float] | None = None  # as the summary holds it
    has_reached_target: bool = False  # over `train.stop_window` training episodes
    reason: str | None = None  # for which a callback has ended the run
    best: float | None = None  # the highest mean of 20 episodes
    best_step: int = 0
    confirmation_steps: int = 0
    next_confirmation: tuple[int, int] = (0, 0)  # the step and the episode that it waits for


class StopRule:
    def __init__(self, config: TrainConfig, scores: Scores) -> None:
        self._config = config
        self._scores = scores
        self._needs_confirmation = config.stop_when_solved == "confirmed"
        self.state = _State()

    def add(self, episode: Episode, seconds: float) -> Episode:
        """Counts an episode. Returns it with its number and the running score."""
        state = self.state
        scores = self._scores
        episode = scores.add(episode)
        mean = scores.mean_of_last(WINDOW)
        if mean is not None and (state.best is None or mean > state.best):
            state.best = mean
            state.best_step = episode.step
        if state.solved is None and not self._needs_confirmation and scores.is_on_target(WINDOW):
            state.solved = {"steps": episode.step, "seconds": round(seconds, 2)}
        state.has_reached_target |= scores.is_on_target(self._config.stop_window)
        return episode

    def progress(self, steps: int) -> float:
        """The spent share of whichever budget is nearer to its end."""
        shares = [steps / self._config.total_steps]
        if self._config.total_episodes:
            shares.append(self._scores.episodes / self._config.total_episodes)
        return min(1.0, max(shares))

    @property
    def target(self) -> float | None:
        """The score at which the run stops, if there is one."""
        return self._scores.target if self._config.stop_when_solved else None

    def nearness(self, steps: int) -> float:
        """To the end of the budget or to `target`, whichever is nearer. Only the end gives 1."""
        to_target = 0 if self.target is None else self._scores.progress
        return 1.0 if self.is_done(steps) else max(self.progress(steps), 0.95 * to_target)

    def is_done(self, steps: int) -> bool:
        return self.progress(steps) == 1 or self._is_solved() or bool(self.gave_up(steps))

    def gave_up(self, steps: int) -> str | None:
        """Why the run ends unsolved before its budget, if it does."""
        if self._is_stalled(steps) and not self.state.reason:
            return f"its score has not improved since step {self.state.best_step:,}"
        return self.state.reason

    def _is_solved(self) -> bool:
        if self._needs_confirmation:
            return "confirmation_steps" in (self.state.solved or {})
        return bool(self._config.stop_when_solved) and self.state.has_reached_target

    def _is_stalled(self, steps: int) -> bool:
        patience = self._config.stop_patience
        if patience is None or self.state.best is None:
            return False
        return steps - self.state.best_step >= patience

    def wants_confirmation(self, steps: int) -> bool:
        next_step, next_episode = self.state.next_confirmation
        has_waited = steps >= next_step and self._scores.episodes >= next_episode
        # A colder policy often plays better than the training score shows.
        needed = 1.0 if self._config.final_temperature == 1 else 0.9
        return self._needs_confirmation and has_waited and self._scores.progress >= needed

    def add_confirmation(self, passed: bool, played: int, steps: int, seconds: float) -> None:
        """A long test is followed by a long stretch of training, so that tests never take over."""
        state = self.state
        state.confirmation_steps += played
        state.next_confirmation = (steps + played // 2, self._scores.episodes + FRESH_WINDOW)
        if passed:
            state.solved = {"steps": steps, "seconds": round(seconds, 2)}
            state.solved["confirmation_steps"] = state.confirmation_steps

    def reconsider(self, has_new_budget: bool, has_wider_window: bool) -> None:
        """On resuming: a new budget clears a callback's stop. A wider window must be met anew."""
        if has_new_budget:
            self.state.reason = None
        if has_wider_window:
            self.state.has_reached_target = self._scores.is_on_target(self._config.stop_window)
            if self._needs_confirmation and self._is_solved():
                self.state.solved = None

    def way_to_extend(self, steps: int) -> list[str]:
        """The overrides that lift each limit which the run has reached."""
        config = self._config
        episodes = self._scores.episodes
        overrides = []
        if steps >= config.total_steps:
            overrides.append(f"train.total_steps={2 * config.total_steps}")
        if config.total_episodes and episodes >= config.total_episodes:
            overrides.append(f"train.total_episodes={2 * episodes}")
        if self._is_solved():
            overrides.append("train.stop_when_solved=false")
        if self._is_stalled(steps):
            overrides.append("train.stop_patience=null")
        return overrides or [f"train.total_steps={config.total_steps}"]

    def state_dict(self) -> State:
        return asdict(self.state)

    def load_state_dict(self, state: State) -> None:
        self.state = _State(*(state[key] for key in asdict(self.state)))
