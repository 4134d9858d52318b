"""This process and its helpers: signals to stop, ending with a parent, and shares of the cores."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import psutil

from rlgrad.system.text import warn

# Slurm, `timeout` and a closing terminal send their signal twice, which is no sign of impatience.
_SECONDS_OF_ECHO = 1.0
_SECONDS_BEFORE_A_WORD = 2.0  # most updates end sooner, and need no explanation


class Interrupted(KeyboardInterrupt):
    """A `KeyboardInterrupt` that knows which signal caused it."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def under_submitit() -> bool:
    """Tell whether submitit has started this process."""
    return "SUBMITIT_EXECUTOR" in os.environ


def stop_signals() -> list[int]:
    """Return the signals that ask a run to save and stop."""
    names = {"INT", "TERM", "BREAK"}  # the last is Ctrl-Break on Windows
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        names.add("HUP")  # under nohup it is ignored, and stays so
    if under_submitit():  # Slurm's notice that the job's time is nearly up
        names.add(os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2").removeprefix("SIG"))
    return [number for number in signal.Signals if number.name.removeprefix("SIG") in names]


def stops_handled(handler: Callable[[int, Any], Any]) -> ExitStack:
    """Handle the stop signals until the stack is closed. Only the main thread can do so."""
    stack = ExitStack()
    if threading.current_thread() is threading.main_thread():
        for number in stop_signals():
            stack.callback(signal.signal, number, signal.signal(number, handler))
    return stack


def interrupt(number: int, _: object) -> None:
    """Raise `Interrupted`, as a signal's handler."""
    raise Interrupted(number)


class StopRequest:
    """A flag that the first stop signal sets. A later one stops at once, for a run that hangs."""

    def __init__(self, on_first: Callable[[], Any] | None = None) -> None:
        self._reminder = threading.Timer(_SECONDS_BEFORE_A_WORD, _explain_the_wait)
        self._on_first = on_first or self._reminder.start
        self._at_once = False
        self._signal_number: int | None = None
        self._first_at = 0.0

    def __enter__(self) -> Self:
        self._handlers = stops_handled(self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self._reminder.cancel()
        self._handlers.close()

    def __bool__(self) -> bool:
        return self._signal_number is not None

    def set(self, number: int = signal.SIGTERM) -> None:
        """Request a stop, as if this signal had come."""
        if not self:
            self._first_at = time.monotonic()
            self._signal_number = number

    def raise_if_set(self) -> None:
        """Raise `Interrupted` if a stop has been requested."""
        if self._signal_number is not None:
            raise Interrupted(self._signal_number)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Let the first signal stop the block, for long work with nothing to save."""
        self._at_once = True
        try:
            self.raise_if_set()
            yield
        finally:
            self._at_once = False

    def _handle(self, number: int, _: object) -> None:
        if self._at_once or (self and time.monotonic() - self._first_at > _SECONDS_OF_ECHO):
            raise Interrupted(number)
        if self:
            self._signal_number = number  # Slurm's notice to requeue may follow its SIGTERM
        else:
            self.set(number)
            self._on_first()


def _explain_the_wait() -> None:
    or_kill = "" if sys.platform == "win32" else f" or run: kill {os.getpid()}"
    warn(
        "Waiting for the environments to answer and the update to end, so that the run can be "
        f"saved. To stop at once and keep only the last checkpoint, press Ctrl-C again{or_kill}"
    )


_NEW_PROCESS_GROUP = 0x200  # from Windows' winbase.h
_SET_PARENT_DEATH_SIGNAL = 1  # from Linux's prctl.h


def start_helper(code: str, *arguments: str, **options: Any) -> Any:
    """Start a new Python, out of the reach of the terminal's Ctrl-C.

    Unlike `multiprocessing`, it never imports the user's main script again.
    """
    if sys.platform == "win32":
        options["creationflags"] = _NEW_PROCESS_GROUP
    command = [sys.executable, "-P", "-c", code, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)


def ignore_stops() -> None:
    """Ignore the stop signals, which a scheduler sends to every process of a job."""
    stops_handled(lambda *_: None)  # a handler, unlike SIG_IGN, is not inherited


def end_with(parent: int) -> None:
    """Make this process end when its parent does.

    A thread watches the parent, but cannot run while hung C code holds Python's lock.
    Linux ends even such a process, as soon as the thread that started it has ended.
    """
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)  # which tells it from a later one with the same id
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def under_torchrun() -> bool:
    """Tell whether this process is one of several ranks."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def allocated_cores() -> int:
    """Return the cores to use, by the affinity, a container's quota and Slurm's allocation."""
    import joblib  # here, since it is slow to import and workers never need it

    slurm = _count_in("SLURM_CPUS_PER_TASK") or _count_in("SLURM_CPUS_ON_NODE")
    return min(filter(None, [int(joblib.cpu_count()), slurm]))


def ranks_on_machine() -> int:
    """Return how many ranks of this run share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if under_torchrun() else 1


def usable_cores() -> int:
    """Return the cores for one run, or for one rank of it."""
    share = max(1, allocated_cores() // ranks_on_machine())
    return min(share, _count_in("OMP_NUM_THREADS") or share)


def _count_in(variable: str) -> int | None:
    first = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP takes a list
    return int(first) if first.isdecimal() else None
