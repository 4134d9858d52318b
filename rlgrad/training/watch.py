"""Diagnosing a run at its end, and now and then while it trains."""

from collections.abc import Mapping
from typing import Any

from rlgrad.diagnosis.diagnose import diagnose
from rlgrad.diagnosis.history import History
from rlgrad.runs import reading
from rlgrad.runs.folder import RunFolder
from rlgrad.system import ranks

_FIRST_LOOK = 16_384  # steps


class Watch:
    """Each look reads all the metrics, so it waits until the steps have doubled."""

    def __init__(self, folder: RunFolder, settings: Mapping[str, Any]) -> None:
        self._folder, self._settings = folder, settings
        self._next_look = 0
        self._found: list[dict[str, str]] = []
        self._told: set[str] = set()

    def is_due(self, steps: int) -> bool:
        return steps >= self._next_look and not ranks.own()

    def findings(self, summary: Mapping[str, Any]) -> list[dict[str, str]]:
        steps, has_ended = summary["steps"], summary["status"] != "running"
        if self.is_due(steps) or (has_ended and not ranks.own()):
            is_early = steps < _FIRST_LOOK and not has_ended  # then only the settings count
            rows = [] if is_early else reading.parse_rows(reading.read_lines(self._folder.path))
            seen = {**summary, "steps": 0} if is_early else summary
            self._found = diagnose(History(rows, self._settings, seen))
            self._next_look = max(_FIRST_LOOK, 2 * steps)
        if has_ended and self._found:
            self._folder.log_findings(steps, self._found)
        return self._found

    def take_news(self) -> list[dict[str, str]]:
        """Each is told once. A doubt about the learning waits for the end of the run."""
        news = [
            finding
            for finding in self._found
            if finding["code"] not in self._told
            and (finding["level"] == "warning" or finding["code"] == "idle_setting")
        ]
        self._told |= {finding["code"] for finding in news}
        return news
