"""Values that fall to zero as training goes on."""

from typing import Literal

Schedule = Literal["constant", "linear"]
EntropySchedule = Schedule | Literal["score"]


def scheduled(start: float, schedule: EntropySchedule, progress: float, closeness: float) -> float:
    """`progress` is the spent share of the budget, and `closeness` that of the way to the target.

    constant: start
    linear:   start * (1 - progress)
    score:    start * (1 - max(progress, closeness))
    """
    spent = {"constant": 0, "linear": progress, "score": max(progress, closeness)}
    return start * (1 - spent[schedule])
