"""The learning rate and the other weights that change over a run."""

from typing import Literal

import torch
from torch import Tensor

from rlgrad.config.schema import OptimizerConfig
from rlgrad.config.types import State

Schedule = Literal["constant", "linear"]
EntropySchedule = Schedule | Literal["score"]
_CHANGE = 1.5
_MAX_FACTOR = 100


def scheduled(
    start: float, schedule: EntropySchedule, remaining: float, score_progress: float
) -> float:
    """Return a scheduled weight.

    constant: start
    linear:   start * remaining
    score:    start * min(remaining, 1 - score_progress)

    `remaining` falls from 1 to 0 over the budget, and `score_progress` is 1 at the target.
    """
    factors = {"constant": 1, "linear": remaining, "score": min(remaining, 1 - score_progress)}
    return start * factors[schedule]


def remaining_share(before: float, progress: float, step: float) -> float:
    """Return the factor of a linear schedule, 1 - progress.

    After the budget is extended it rises from `before` by one update's `step` at a time,
    since a jump would throw a converged policy off.
    """
    return min(1 - progress, before + step)


def adapted(factor: float, kl: float, target: float) -> float:
    """Return the next factor of an adaptive learning rate, as in rsl_rl.

    It is divided by 1.5 if kl > 2 * target, and multiplied by 1.5 if kl < target / 2.
    It stays between 1 / 100 and 100.
    """
    if kl > 2 * target:
        factor /= _CHANGE
    elif kl < target / 2:
        factor *= _CHANGE
    return min(max(factor, 1 / _MAX_FACTOR), _MAX_FACTOR)


class Schedules:
    """The current learning rate and scheduled weights.

    Each is a tensor that stays in place, so that a recorded gradient step sees it change.
    """

    def __init__(self, config: OptimizerConfig, device: torch.device) -> None:
        self.progress = 0.0  # the share of the budget that is spent
        self.learning_rate = config.lr
        self.learning_rate_tensor = torch.tensor(config.lr, device=device)
        self._config = config
        self._remaining = 1.0  # of a linear schedule
        self._score_progress = 0.0
        self._rate_factor = 1.0  # of the adaptive schedule
        self._weights: dict[tuple[float, EntropySchedule], Tensor] = {}

    def begin_update(
        self, steps: int, progress: float, progress_after: float, score_progress: float = 0.0
    ) -> None:
        """Move the schedules on, for a rollout that ended at `steps` and at `progress_after`."""
        config = self._config
        self.progress = progress
        self._remaining = remaining_share(self._remaining, progress, progress_after - progress)
        self._score_progress = score_progress
        for (start, schedule), tensor in self._weights.items():
            tensor.fill_(scheduled(start, schedule, self._remaining, score_progress))
        if config.schedule == "adaptive":
            rate = config.lr * self._rate_factor
        else:
            rate = scheduled(config.lr, config.schedule, self._remaining, score_progress)
        if config.warmup_steps:
            rate *= min(1, steps / config.warmup_steps)
        self.learning_rate = rate
        self.learning_rate_tensor.fill_(rate)

    def adapt(self, kl: float) -> None:
        """Adapt the learning rate to how far the last update moved the policy."""
        self._rate_factor = adapted(self._rate_factor, kl, self._config.target_kl)

    def weight(self, start: float, schedule: EntropySchedule) -> Tensor:
        """Return the current value of a weight that follows this schedule, as a scalar tensor."""
        if (start, schedule) not in self._weights:
            value = scheduled(start, schedule, self._remaining, self._score_progress)
            self._weights[start, schedule] = self.learning_rate_tensor.new_tensor(value)
        return self._weights[start, schedule]

    def state_dict(self) -> State:
        """Return what a checkpoint needs."""
        return {"rate_factor": self._rate_factor, "remaining": self._remaining}

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        self._rate_factor = state["rate_factor"]
        self._remaining = state["remaining"]
