"""When a run ends: at its budget, once it is solved, or when it gives up."""

from dataclasses import asdict, dataclass
from typing import Any

from rlgrad.config.schema import TrainConfig
from rlgrad.runs.scores import FRESH_WINDOW, WINDOW, Scores


@dataclass
class _State:
    solved: dict[str, float] | None = None  # as the summary holds it
    has_reached_target: bool = False  # over `train.stop_window` training episodes
    reason: str | None = None  # for which a callback or `train.stop_below` has ended the run
    best: float | None = None  # the highest mean of 20 episodes
    best_step: int = 0
    last_step: int = 0  # of the latest episode
    confirmation_steps: int = 0
    next_confirmation: tuple[int, int] = (0, 0)  # the step and the episode that it waits for


class StopRule:
    def __init__(self, config: TrainConfig, scores: Scores) -> None:
        self._config = config
        self._scores = scores
        self._needs_confirmation = config.stop_when_solved == "confirmed"
        self.state = _State()

    def before_episode(self, step: int) -> None:
        """Applies `train.stop_below`, to the scores up to an episode that ended at `step`."""
        mean = self._scores.mean
        for due, bar in self._config.stop_below:
            if self.state.last_step <= due < step and mean is not None and mean < bar:
                self.stop(f"its score at step {due:,} was below train.stop_below")
        self.state.last_step = step

    def after_episode(self, step: int, seconds: float) -> None:
        state, scores = self.state, self._scores
        mean = scores.mean_of_last(WINDOW)
        if mean is not None and (state.best is None or mean > state.best):
            state.best = mean
            state.best_step = step
        if state.solved is None and not self._needs_confirmation and scores.is_on_target(WINDOW):
            state.solved = {"steps": step, "seconds": round(seconds, 2)}
        state.has_reached_target |= scores.is_on_target(self._config.stop_window)

    def stop(self, reason: str) -> None:
        self.state.reason = reason

    def progress(self, steps: int) -> float:
        """The spent share of whichever budget is nearer to its end."""
        shares = [steps / self._config.total_steps]
        if self._config.total_episodes:
            shares.append(self._scores.episodes / self._config.total_episodes)
        return min(1.0, max(shares))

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
        config, episodes = self._config, self._scores.episodes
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

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = _State(*(state[key] for key in asdict(self.state)))
