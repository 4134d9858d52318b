"""Each job in a process of its own, so that its death is the end of that job alone."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from tqdm import tqdm

from rlgrad.errors import TrainingError
from rlgrad.system.processes import end_with, preload_training, when
from rlgrad.system.signals import Interrupted

_Result = TypeVar("_Result")
_STOPS = ("SIGINT", "SIGTERM", "SIGHUP")


def can_fork() -> bool:
    """Not where torch may have started its threads or a GPU: a child would hang on those."""
    return sys.platform == "linux" and "torch" not in sys.modules


def in_own_process(work: Callable[[], _Result]) -> _Result:
    """Signals are passed on to it. Raises `TrainingError` if it dies."""
    if sys.platform != "linux":
        return work()
    preload_training()  # once, and not in every job
    sys.stdout.flush()
    (reading, writing), parent = os.pipe(), os.getpid()
    if not (child := os.fork()):
        _serve(work, writing, parent)
    os.close(writing)
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        os.kill(child, number)

    numbers = [
        n for name in _STOPS if signal.getsignal(n := getattr(signal, name)) != signal.SIG_IGN
    ]
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        with open(reading, "rb") as pipe:
            answer = pipe.read()
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # its id stays its own until reaped
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    result: Any = pickle.loads(answer) if answer else None
    if received or isinstance(result, int):
        raise Interrupted(received[0] if received else result)
    if not answer:
        how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
        hint = ", perhaps for lack of memory" * (code == -signal.SIGKILL)
        raise TrainingError(f"Its process died with {how}{hint}.")
    outcome: _Result = result
    return outcome


def _serve(work: Callable[[], Any], pipe: int, parent: int) -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, _interrupt)  # until the run takes it over
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which `_exit` would leak
        end_with(parent)  # or it would keep the sweep's next start out
        try:
            result = work()
        except KeyboardInterrupt as stop:
            result = int(getattr(stop, "signal_number", signal.SIGINT))
        sys.stdout.flush()
        with open(pipe, "wb") as file:
            pickle.dump(result, file)
    finally:
        os._exit(1)  # the parent's clean-up is not this process's to do


def _interrupt(number: int, _: object) -> NoReturn:
    raise Interrupted(number)


def stop_when(file: Path, is_over: threading.Event) -> None:
    """For a job that no signal reaches: it saves and stops once the sweep has made this file."""

    def stop() -> None:
        if not is_over.is_set():
            signal.raise_signal(signal.SIGTERM)

    when(lambda: is_over.is_set() or file.exists(), stop)
