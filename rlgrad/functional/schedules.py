"""Values that change as training goes on."""

from typing import Literal

Schedule = Literal["constant", "linear"]
EntropySchedule = Schedule | Literal["score"]
_CHANGE, _REACH = 1.5, 100


def scheduled(
    start: float, schedule: EntropySchedule, progress: float, score_progress: float
) -> float:
    """`progress` is the share of the budget spent, `score_progress` of the way to the target.

    constant: start
    linear:   start * (1 - progress)
    score:    start * (1 - max(progress, score_progress))
    """
    spent = {"constant": 0, "linear": progress, "score": max(progress, score_progress)}
    return start * (1 - spent[schedule])


def adapted(factor: float, kl: float, target: float) -> float:
    """The factor for a learning rate: divided by 1.5 if kl > 2 * target, and multiplied by 1.5 if
    kl < target / 2, as in rsl_rl. It stays between 1 / 100 and 100.
    """
    change = 1 / _CHANGE if kl > 2 * target else _CHANGE if kl < target / 2 else 1
    return min(max(factor * change, 1 / _REACH), _REACH)
