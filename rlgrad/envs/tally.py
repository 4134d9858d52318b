"""Summing up chosen numbers from `info` over an episode."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from rlgrad.envs.host.validation import one_number

Summary = Literal["sum", "mean", "last"]


class Tally:
    """Over the steps that report a number. One that none has reported is NaN."""

    def __init__(self, summaries: Mapping[str, Summary]) -> None:
        self._summaries = summaries
        self.seen: dict[str, tuple[float, int, float]] = {}  # the sum, the count and the last

    def add(self, info: Mapping[str, Any]) -> list[float]:
        """Returns this step's own numbers."""
        numbers = []
        for key in self._summaries:
            value = look_up(info, key)
            numbers.append(math.nan if value is None else one_number(value, f"info['{key}']"))
            if value is not None:
                total, count, _ = self.seen.get(key, (0.0, 0, 0.0))
                self.seen[key] = total + numbers[-1], count + 1, numbers[-1]
        return numbers

    def results(self) -> list[float]:
        def result(key: str, summary: Summary) -> float:
            total, count, last = self.seen.get(key, (math.nan, 1, math.nan))
            return {"sum": total, "mean": total / count, "last": last}[summary]

        return [result(*item) for item in self._summaries.items()]


def look_up(info: Any, key: str) -> Any:
    """`a.b` is info["a.b"], or else info["a"]["b"]."""
    if not hasattr(info, "get"):
        return None
    outer, dot, inner = key.partition(".")
    return look_up(info.get(outer), inner) if dot and key not in info else info.get(key)
