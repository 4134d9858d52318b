"""Ctrl-C, SIGTERM and a closed terminal as a request to stop at the next safe point."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from rlgrad.system.text import warn

# Slurm, `timeout` and a closing terminal send their signal twice, which is no sign of impatience.
_SECONDS_OF_ECHO = 1.0
_SECONDS_BEFORE_A_WORD = 2.0  # most updates end sooner, and need no explanation


class Interrupted(KeyboardInterrupt):
    """A `KeyboardInterrupt` that knows which signal caused it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


def under_submitit() -> bool:
    return "SUBMITIT_EXECUTOR" in os.environ


def stop_signals() -> list[int]:
    names = ["INT", "TERM", "BREAK"]  # the last is Ctrl-Break on Windows
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        names.append("HUP")  # under nohup it is ignored, and stays so
    if under_submitit():  # Slurm's notice that the job's time is nearly up
        names.append(os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2").removeprefix("SIG"))
    return list({getattr(signal, f"SIG{name}") for name in names if hasattr(signal, f"SIG{name}")})


def is_requeue(error: BaseException) -> bool:
    """submitit exits from its signal handler, which can run in the middle of any code."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__", "")
    return isinstance(error, SystemExit) and module.startswith("submitit.")


class StopRequest:
    """The first signal only sets a flag. A later one stops at once, for a run that hangs."""

    def __init__(self, on_first: Callable[[], Any] | None = None) -> None:
        self._on_first, self._at_once = on_first, False
        self._signal_number: int | None = None
        self._first_at = 0.0
        self._handlers_before: dict[int, Any] = {}
        self._reminder = threading.Timer(_SECONDS_BEFORE_A_WORD, _explain_the_wait)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                self._handlers_before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self._reminder.cancel()
        for number, handler in self._handlers_before.items():
            signal.signal(number, handler)

    def __bool__(self) -> bool:
        return self._signal_number is not None

    def set(self) -> None:
        if not self:
            self._signal_number, self._first_at = signal.SIGTERM, time.monotonic()

    def raise_if_set(self) -> None:
        if self._signal_number is not None:
            raise Interrupted(self._signal_number)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work during which there is nothing to save."""
        self._at_once = True
        try:
            self.raise_if_set()
            yield
        finally:
            self._at_once = False

    def _handle(self, number: int, _: FrameType | None) -> None:
        if not self:
            self._first_at = time.monotonic()
        if self._at_once or time.monotonic() - self._first_at > _SECONDS_OF_ECHO:
            raise Interrupted(number)
        is_first, self._signal_number = not self, number
        if is_first and self._on_first:
            self._on_first()
        elif is_first:
            self._reminder.start()


def _explain_the_wait() -> None:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(frame))
    awaited = "an environment to answer, and then for " * ("rlgrad.envs.host.subproc" in modules)
    or_kill = f" or run: kill {os.getpid()}" * (sys.platform != "win32")
    warn(
        f"Waiting for {awaited}the update to end, so that the run can be saved. To stop at once "
        f"and keep only the last checkpoint, press Ctrl-C again{or_kill}"
    )
