"""A process that calls one function for the sweep, and sends back its warnings and its result."""

import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from rlgrad.errors import InputError, TrainingError
from rlgrad.system.processes import Interrupted, end_with, interrupt, stop_signals, stops_handled
from rlgrad.system.redaction import redacted

_Result = TypeVar("_Result")


class Worker:
    """One call in a process of its own, which sees these environment variables.

    A muted one drops what it prints, and sends each line of its warnings to this process.
    """

    def __init__(
        self, work: Callable[[], Any], variables: Mapping[str, str], fork: bool, is_muted: bool
    ) -> None:
        context: Any = multiprocessing.get_context("fork" if fork else "spawn")
        self._receiver, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(work, sender, os.getpid(), is_muted))
        self._is_asked = False
        self._result: list[Any] = []
        with variables_set(variables), _stops_held():
            self._process.start()
        sender.close()
        self.pid: int = self._process.pid

    @property
    def handles(self) -> list[Any]:
        """What to wait on for news of it."""
        return [self._receiver, self._process.sentinel]

    def poll(self, show: Callable[[str], None]) -> bool:
        """Show the lines that it has sent, and tell whether it has ended."""
        is_alive = self._process.is_alive()
        with suppress(EOFError, OSError):
            while not self._result and self._receiver.poll():
                is_line, value = self._receiver.recv()
                (show if is_line else self._result.append)(value)
        return bool(self._result) or not is_alive

    def result(self) -> Any:
        """Return what the call has returned, or raise what it has raised or how it has died."""
        code = self._process.exitcode
        self.close()
        if self._result:
            if isinstance(self._result[0], BaseException):
                raise self._result[0]
            return self._result[0]
        if code >= 0:
            raise TrainingError(f"Its process died with exit code {code}.")
        name = signal.Signals(-code).name
        hint = ", perhaps for lack of memory" if name == "SIGKILL" else ""
        raise TrainingError(f"Its process died with signal {name}{hint}.")

    def ask_to_stop(self) -> None:
        """Make it save and stop. On Windows, the console's Ctrl-C has told it already."""
        if not self._is_asked and sys.platform != "win32":
            self._is_asked = True
            self._process.terminate()

    def close(self) -> None:
        """End the process, even if it has left a thread behind."""
        self._process.kill()
        self._process.join()
        self._receiver.close()


def call_in_child(work: Callable[[], _Result]) -> _Result:
    """Call a function in a forked process, so that this one never imports the user's code.

    Each job then imports that code itself, and so runs the version that its summary names.
    """
    worker = Worker(work, {}, fork=True, is_muted=False)
    try:
        while not worker.poll(print):
            wait(worker.handles)
        result: _Result = worker.result()
    finally:
        worker.close()
    return result


@contextmanager
def variables_set(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and afterwards restore them."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def _stops_held() -> Iterator[None]:
    """A new process drops any signal that comes before it has its handlers, unless it is held."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(work: Callable[[], Any], sender: Any, parent: int, is_muted: bool) -> None:
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which the kill would leak
    end_with(parent)  # or it would keep the sweep's next start out
    lines = _LineSender(sender)
    if is_muted:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 (for the life of the process)
        os.dup2(sys.stdout.fileno(), 1)
        sys.stderr = lines
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        threadpool_limits(int(threads))  # for the libraries that were loaded before the fork
    sys.unraisablehook = _exit_if_interrupted
    try:
        with stops_handled(interrupt):
            if sys.platform != "win32":
                os.setpgid(0, 0)  # so that Ctrl-C reaches it once, through the sweep's process
                signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals())
            result = work()
    except Interrupted as stop:
        result = Interrupted(stop.signal_number)
    except InputError as error:
        result = InputError(redacted(str(error)))
    sys.stdout.flush()
    lines.send_result(result)


def _exit_if_interrupted(unraisable: Any) -> None:
    """Python drops an exception that is raised in a finalizer, and with it the signal."""
    if isinstance(unraisable.exc_value, Interrupted):
        os._exit(128 + unraisable.exc_value.signal_number)
    sys.__unraisablehook__(unraisable)


class _LineSender(io.TextIOBase):
    """A stream that sends whole lines through a pipe."""

    def __init__(self, sender: Any) -> None:
        self._sender = sender
        self._unsent = ""
        self._lock = threading.RLock()

    def write(self, text: str) -> int:
        with self._lock:
            whole, _, self._unsent = (self._unsent + text).rpartition("\n")
            if whole:
                self._sender.send((True, whole))
        return len(text)

    def send_result(self, result: Any) -> None:
        with self._lock:
            self._sender.send((False, result))

    def fileno(self) -> int:
        return 2
