"""Values that change as the budget is spent."""

from typing import Literal

Schedule = Literal["constant", "linear"]


def scheduled(start: float, schedule: Schedule, progress: float) -> float:
    """`start` throughout, or start * (1 - progress), where progress runs from 0 to 1."""
    return start * (1 - progress) if schedule == "linear" else start
