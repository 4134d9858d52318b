"""Values that change as training goes on."""

from typing import Literal

Schedule = Literal["constant", "linear"]
EntropySchedule = Schedule | Literal["score"]
_CHANGE, _MAX_FACTOR = 1.5, 100


def scheduled(
    start: float, schedule: EntropySchedule, remaining: float, score_progress: float
) -> float:
    """`remaining` falls from 1 to 0 over the budget, and `score_progress` is 1 at the target.

    constant: start
    linear:   start * remaining
    score:    start * min(remaining, 1 - score_progress)
    """
    factors = {"constant": 1, "linear": remaining, "score": min(remaining, 1 - score_progress)}
    return start * factors[schedule]


def remaining_share(before: float, progress: float, step: float) -> float:
    """1 - progress, unless a larger budget has just raised that from `before`.

    It then rises by one update's `step` of progress at a time, as fast as it will fall again.
    A jump would throw a converged policy off.
    """
    return min(1 - progress, before + step)


def adapted(factor: float, kl: float, target: float) -> float:
    """The factor for a learning rate: divided by 1.5 if kl > 2 * target, and multiplied by 1.5 if
    kl < target / 2, as in rsl_rl. It stays between 1 / 100 and 100.
    """
    if kl > 2 * target:
        factor /= _CHANGE
    elif kl < target / 2:
        factor *= _CHANGE
    return min(max(factor, 1 / _MAX_FACTOR), _MAX_FACTOR)
