"""Helper processes, which a signal must not stop before the run has saved, nor outlive it."""

import atexit
import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from typing import Any

import joblib
import psutil

from rlgrad.errors import holding
from rlgrad.system.signals import stops_handled

_NEW_PROCESS_GROUP = 0x200  # from Windows' winbase.h
_SET_PARENT_DEATH_SIGNAL = 1  # from Linux's prctl.h
_limit: ContextVar[int | None] = ContextVar("core_limit", default=None)
cores_limited = partial(holding, _limit)


def start_helper(code: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """A new Python, out of the reach of the terminal's Ctrl-C.

    Unlike `multiprocessing`, it never imports the user's main script again.
    """
    if sys.platform == "win32":
        options["creationflags"] = _NEW_PROCESS_GROUP
    command = [sys.executable, "-P", "-c", code, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)


def ignore_stops() -> None:
    """A scheduler signals every process of a job. A handler, unlike SIG_IGN, is not inherited."""
    stops_handled(lambda *_: None)


def end_with(parent: int, even_if_stuck: bool = True) -> None:
    """A thread watches the parent, but cannot run while hung C code holds Python's lock.

    Linux ends even such a process, as soon as the thread that started it has ended.
    """
    if sys.platform == "linux" and even_if_stuck:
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
    """Whether this process is one of several ranks."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def allocated_cores() -> int:
    """By the affinity, a container's quota and Slurm's allocation."""
    slurm = _count_in("SLURM_CPUS_PER_TASK") or _count_in("SLURM_CPUS_ON_NODE")
    return min(filter(None, [int(joblib.cpu_count()), slurm]))


def usable_cores() -> int:
    """For one run, or one rank of it."""
    return min(filter(None, [_limit.get() or allocated_cores(), _count_in("OMP_NUM_THREADS")]))


def _count_in(variable: str) -> int | None:
    first = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP takes a list
    return int(first) if first.isdecimal() else None


def preload_training() -> None:
    """Torch makes countless objects that live for ever, so looking for garbage there is wasted."""
    if "torch._dynamo" not in sys.modules:  # every optimizer imports it
        gc.disable()
        try:
            for module in ("rlgrad.training.resume", "torch._dynamo"):
                import_module(module)
        finally:
            gc.freeze()
            atexit.register(gc.unfreeze)  # or Triton reports its objects as leaks
            gc.enable()
