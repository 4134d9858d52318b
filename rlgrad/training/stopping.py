"""When a run ends: at its budget, once solved, or on giving up."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from rlgrad.config.schema import TrainConfig
from rlgrad.config.types import State
from rlgrad.envs.episodes import Episode
from rlgrad.runs.reading import WINDOW
from rlgrad.training.scores import Scores

# A failed confirmation is followed by 8 times its steps of training, but by at most these, or by
# half of its steps if that is more.
_PATIENCE = 8
_MAX_WAIT = 12_000


@dataclass
class _State:
    solved: dict[str, float] | None = None  # as the summary holds it
    has_reached_target: bool = False  # over `train.stop_window` training episodes
    reason: str | None = None  # for which a callback has ended the run
    best: float | None = None  # the highest mean of 20 episodes
    best_step: int = 0
    confirmation_steps: int = 0
    next_confirmation: int = 0  # the step that it waits for


class StopRule:
    """Decides whether a run is done, and notes when it was solved."""

    def __init__(self, config: TrainConfig, scores: Scores) -> None:
        self._config = config
        self._scores = scores
        self._needs_confirmation = config.stop_when_solved == "confirmed"
        self.state = _State()

    def add(self, episodes: Sequence[Episode], seconds: float) -> list[Episode]:
        """Count these episodes, and return each with its number and the running score."""
        if not episodes:
            return []
        state = self.state
        scores = self._scores
        means = scores.means_after(episodes, WINDOW)
        stop_means = scores.means_after(episodes, self._config.stop_window)
        episodes = scores.add(episodes)
        best = int(np.nan_to_num(means, nan=-np.inf).argmax())
        if means[best] > (-np.inf if state.best is None else state.best):
            state.best = float(means[best])
            state.best_step = episodes[best].step
        if scores.target is not None and not scores.excess_of_last(WINDOW):
            state.has_reached_target |= bool((stop_means >= scores.target).any())
            on_target = np.flatnonzero(means >= scores.target)
            if len(on_target) and state.solved is None and not self._needs_confirmation:
                state.solved = {"steps": episodes[on_target[0]].step, "seconds": round(seconds, 2)}
        return episodes

    def progress(self, steps: int) -> float:
        """Return the spent share of whichever budget is nearer to its end."""
        shares = [steps / self._config.total_steps]
        if self._config.total_episodes:
            shares.append(self._scores.episodes / self._config.total_episodes)
        return min(1.0, max(shares))

    @property
    def target(self) -> float | None:
        """The score at which the run stops, if there is one."""
        return self._scores.target if self._config.stop_when_solved else None

    def nearness(self, steps: int) -> float:
        """Return the way to the budget's end or to `target`, if nearer. Only the end gives 1."""
        to_target = 0 if self.target is None else self._scores.progress
        return 1.0 if self.is_done(steps) else max(self.progress(steps), 0.95 * to_target)

    def is_done(self, steps: int) -> bool:
        """Return whether the run should end."""
        return self.progress(steps) == 1 or self._is_solved() or bool(self.gave_up(steps))

    def gave_up(self, steps: int) -> str | None:
        """Return why the run ends unsolved before its budget, if it does."""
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
        """Return whether the finished agent is due for a test.

        It does not wait for the training score, which trails that agent by far.
        """
        return self._needs_confirmation and steps >= max(1, self.state.next_confirmation)

    def add_confirmation(self, passed: bool, played: int, steps: int, seconds: float) -> None:
        """Count a test of `played` steps, and put off the next so that tests never take over."""
        state = self.state
        state.confirmation_steps += played
        state.next_confirmation = steps + max(min(_PATIENCE * played, _MAX_WAIT), played // 2)
        if passed:
            state.solved = {"steps": steps, "seconds": round(seconds, 2)}
            state.solved["confirmation_steps"] = state.confirmation_steps

    def reconsider(self, has_new_budget: bool, has_wider_window: bool) -> None:
        """Clear a callback's stop for a new budget, and demand a wider window anew."""
        if has_new_budget:
            self.state.reason = None
        if has_wider_window:
            self.state.has_reached_target = self._scores.is_on_target(self._config.stop_window)
            if self._needs_confirmation and self._is_solved():
                self.state.solved = None

    def way_to_extend(self, steps: int) -> list[str]:
        """Return the overrides that lift each limit which the run has reached."""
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
        """Return what a checkpoint needs."""
        return asdict(self.state)

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        self.state = _State(*(state[key] for key in asdict(self.state)))
