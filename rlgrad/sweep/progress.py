"""A sweep's one line of progress, with the time that is left."""

import json
import math
import re
import shutil
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from rlgrad.runs.identity import deciding_settings
from rlgrad.sweep.job import Task
from rlgrad.system.text import complain, is_quiet, printable, say

_SECONDS_BETWEEN_DRAWS = 1.0
_SECONDS_BETWEEN_LINES = 300.0  # in a log, unless another tenth of the jobs has ended
_LEAST_SHARE = 0.1  # of a job, from which its length is estimated
_TAIL_BYTES = 4096


class _Running(NamedTuple):
    task: Task
    since: float
    share_at_start: float


class Progress:
    """Counts the jobs, and shows each distinct warning once.

    A terminal gets one line that changes. A log gets a line after each tenth of the jobs.
    """

    def __init__(self, total: int, finished: int, slots: int, shows_jobs: bool) -> None:
        self.total = total
        self._counts = Counter(finished=finished)
        self._slots = slots
        self._shows_jobs = shows_jobs
        self._is_live = sys.stdout.isatty() and not (shows_jobs or is_quiet())
        self._running: dict[str, _Running] = {}
        self._seconds: dict[Hashable, list[float]] = defaultdict(list)  # by setting, of whole jobs
        self._settings: dict[str, Hashable] = {}
        self._warnings: set[str] = set()
        self._shown_at = time.monotonic()
        self._tenths = self._tenths_ended()

    def start(self, task: Task) -> None:
        """Note that a job has started."""
        self._running[task.job.name] = _Running(task, time.monotonic(), _share_done(task))
        if self._shows_jobs:
            number = self._counts.total() + len(self._running)
            say(f"\nJob {number} of {self.total}, {printable(task.job.name)}")

    def end(self, task: Task, state: str) -> None:
        """Note that a job has ended in this state."""
        running = self._running.pop(task.job.name)
        self._counts[state] += 1
        trained = 1 - running.share_at_start
        if state == "finished" and trained >= _LEAST_SHARE:
            self._seconds[self._setting(task)].append((time.monotonic() - running.since) / trained)

    def expect(self, count: int) -> None:
        """Note that this many jobs have yet to start, which changes during a search."""
        self.total = self._counts.total() + len(self._running) + count

    def warn(self, task: Task, text: str) -> None:
        """Show a job's warning, unless another job has given the same but for its numbers."""
        kind = re.sub(r"\d[\d.,e+-]*", "", text.replace(task.job.name, ""))
        if kind not in self._warnings:
            self._warnings.add(kind)
            self.clear()
            complain(f"{printable(task.job.name)}: {text}")

    def show(self, waiting: Sequence[Task]) -> None:
        """Show the line, if it is due. `waiting` are the tasks that have not started."""
        now = time.monotonic()
        interval = _SECONDS_BETWEEN_DRAWS if self._is_live else _SECONDS_BETWEEN_LINES
        is_due = now - self._shown_at >= interval or self._tenths_ended() > self._tenths
        if self._shows_jobs or not is_due:
            return
        self._shown_at = now
        self._tenths = self._tenths_ended()
        line = self._line(waiting, now)
        if self._is_live:
            _draw(line[: shutil.get_terminal_size().columns - 1])
        else:
            say(line)

    def clear(self) -> None:
        """Take the line off the terminal."""
        if self._is_live:
            _draw("")

    def _tenths_ended(self) -> int:
        return 10 * self._counts.total() // max(1, self.total)

    def _line(self, waiting: Sequence[Task], now: float) -> str:
        parts = [f"{self._counts['finished']} of {self.total} jobs finished"]
        others = {"running": len(self._running), "failed": self._counts["failed"]}
        parts += [f"{count} {state}" for state, count in others.items() if count]
        seconds = {setting: list(each) for setting, each in self._seconds.items()}
        begun = []
        for task, since, share_at_start in self._running.values():
            share = _share_done(task)
            begun.append((self._setting(task), 1 - share))
            if share - share_at_start >= _LEAST_SHARE:
                estimate = (now - since) / (share - share_at_start)
                seconds.setdefault(self._setting(task), [estimate])
        later = [(self._setting(task), 1.0) for task in waiting]
        unproposed = self.total - self._counts.total() - len(begun) - len(later)
        later += [(None, 1.0)] * unproposed
        if (begun or later) and (span := seconds_left(seconds, begun, later, self._slots)):
            low, high = map(_duration, span)
            parts.append(f"about {low} left" if low == high else f"{low} to {high} left")
        return ", ".join(parts)

    def _setting(self, task: Task) -> Hashable:
        """What the jobs that differ only by seed share. They take about as long as each other."""
        if task.job.name not in self._settings:
            settings = deciding_settings(task.job.settings) | {"seed": None}
            self._settings[task.job.name] = hash(json.dumps(settings, sort_keys=True))
        return self._settings[task.job.name]


def seconds_left(
    seconds: Mapping[Hashable, Sequence[float]],
    begun: Sequence[tuple[Hashable, float]],
    later: Sequence[tuple[Hashable, float]],
    slots: int,
) -> tuple[float, float] | None:
    """Return the least and the most time that the jobs need, or None if none has been timed.

    Each job is its setting and the share of it that is left. One whose setting has not been timed
    counts as the fastest setting for the first figure, and as the slowest for the second.
    """
    means = {setting: fmean(each) for setting, each in seconds.items()}
    if not means:
        return None

    def total(unknown: float) -> float:
        lengths = [means.get(setting, unknown) * share for setting, share in (*begun, *later)]
        return max([sum(lengths) / slots, *lengths])

    return total(min(means.values())), total(max(means.values()))


def _duration(seconds: float) -> str:
    """Rounded, since more digits would only flicker."""
    if seconds < 55:
        return f"{5 * max(1, math.ceil(seconds / 5))} s"
    if seconds < 5400:
        return f"{max(1, round(seconds / 60))} min"
    return f"{seconds / 3600:.1f} h"


def _share_done(task: Task) -> float:
    budget = task.budgets[-1]["train.total_steps"]
    with (
        suppress(OSError, IndexError, TypeError),
        (task.folder / "metrics.jsonl").open("rb") as log,
    ):
        log.seek(max(0, log.seek(0, 2) - _TAIL_BYTES))
        steps = int(re.findall(rb'"step": ?(\d+)[,}]', log.read())[-1])
        return min(1.0, float(steps / budget))
    return 0.0


def _draw(line: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{line:<{width}}\r", end="", flush=True)
