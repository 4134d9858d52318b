"""Timing the phases of a run."""

import time
from collections import defaultdict


class Stopwatch:
    """Books the time since the last lap to the phase that has just ended."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._last = time.perf_counter()
        self._phases: dict[str, float] = defaultdict(float)
        self.seconds = seconds

    def start(self) -> None:
        """Start timing. Time before this call is not booked."""
        self._last = time.perf_counter()

    def lap(self, phase: str) -> None:
        """Book the time since the last lap to this phase."""
        now = time.perf_counter()
        self._phases[phase] += now - self._last
        self.seconds += now - self._last
        self._last = now

    def take_phases(self) -> dict[str, float]:
        """Return the seconds of each phase since the last call."""
        phases = self._phases
        self._phases = defaultdict(float)
        return phases
