"""Helper processes, which a signal must not stop before the run has saved, nor outlive it."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from rlgrad.system.signals import stop_signals

_NEW_PROCESS_GROUP = 0x200  # from Windows' winbase.h
_SET_PARENT_DEATH_SIGNAL = 1  # from Linux's prctl.h


def start_helper(code: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """A new Python, out of the reach of the terminal's Ctrl-C.

    Unlike `multiprocessing`, it never imports the user's main script again.
    """
    is_windows = sys.platform == "win32"
    apart = {"creationflags": _NEW_PROCESS_GROUP} if is_windows else {"start_new_session": True}
    command = [sys.executable, "-P", "-c", code, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, **options | apart)


def ignore_stops() -> None:
    """A scheduler signals every process of a job. A handler, unlike SIG_IGN, is not inherited."""
    for number in stop_signals():
        signal.signal(number, lambda *_: None)


def end_with(parent: int, even_if_stuck: bool = True) -> None:
    """A thread watches the parent, but cannot run while hung C code holds Python's lock.

    Linux ends even such a process, as soon as the thread that started it has ended.
    """
    if sys.platform == "linux" and even_if_stuck:
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    try:
        process = psutil.Process(parent)  # which tells it from a later one with the same id
    except psutil.NoSuchProcess:
        os._exit(1)

    def has_ended() -> bool:
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    when(has_ended, lambda: os._exit(1))


def when(condition: Callable[[], bool], action: Callable[[], Any]) -> None:
    def watch() -> None:
        while not condition():
            time.sleep(0.5)
        action()

    threading.Thread(target=watch, daemon=True).start()
