"""An `EnvGroup` in another process. The emulator holds the GIL, so threads would not do."""

import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlgrad.envs.host.autoreset import EnvGroup, RecordLayout, Records
from rlgrad.envs.host.snapshot import RestorableEnv
from rlgrad.errors import EnvFaultError, InputError
from rlgrad.system.processes import end_with, ignore_stops, start_helper

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from rlgrad.envs.host.worker import serve; serve()"
)
_SECONDS_TO_EXIT = 5
_STEP = b"\0"  # asks for a step, and says that it is done. No pickle begins with it.


class Worker:
    """The trainer's end. Every `call`, and the start, is answered by one `result`."""

    def __init__(
        self,
        make_env: Callable[[], gym.Env[Any, Any]],
        spec: EnvSpec | None,
        seeds: dict[int, int],
        path: str,
        layout: RecordLayout,
    ) -> None:
        try:  # unlike pickle, it can send lambdas and the classes of a main script
            task = cloudpickle.dumps((make_env, spec, seeds, path, layout))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The environment cannot be sent to a worker: {error}. Use env.processes=1."
            ) from None
        self._process = start_helper(
            _START,
            str(os.getpid()),
            stdout=subprocess.PIPE,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        with suppress(OSError):
            _send(self._requests, sys.path)
            _send(self._requests, task)

    def call(self, method: str, *args: Any) -> None:
        with suppress(OSError):  # `result` reports a dead worker
            _send(self._requests, _STEP if method == "step" else (method, args))

    def result(self) -> Any:
        try:
            failure, value = _receive(self._replies) or (None, None)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise EnvFaultError(
                f"its worker process died (exit code {self._process.wait()}). "
                "Use env.processes=1 to run the environments in the main process"
            ) from None
        if isinstance(failure, Exception):
            raise failure
        if failure:
            raise RuntimeError(f"An environment failed in a worker process:\n{failure}")
        return value

    def close(self) -> None:
        with suppress(OSError):  # on Windows a closed pipe is no BrokenPipeError
            self._requests.close()
        try:
            self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._replies.close()


def serve() -> None:
    """The worker's end. It stops when its input closes, or the trainer dies."""
    requests = sys.stdin.buffer
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what an environment prints must not land among the replies
    ignore_stops()  # the trainer needs this process in order to save
    end_with(int(sys.argv.pop()))
    try:
        make_env, spec, seeds, path, layout = pickle.loads(pickle.load(requests))
        if spec:
            gym.registry.setdefault(spec.id, spec)
        records = open_shared(path, layout.dtype)[:, None]
        group = EnvGroup(iter(make_env, None), RestorableEnv, seeds, records, layout)
        _send(replies, (None, None))
        with closing(group):
            while requests.peek(1):  # type: ignore[union-attr]
                method, args = _receive(requests) or ("step", ())
                results = group.call(method, *args)
                _send(replies, _STEP if method == "step" else (None, results))
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit):
            error = EnvFaultError(f"it called sys.exit({error.code!r})")
        is_worded = isinstance(error, EnvFaultError | InputError)
        with suppress(OSError):
            _send(replies, (error if is_worded else traceback.format_exc(), None))


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(_STEP if message is _STEP else pickle.dumps(message))
    pipe.flush()


def _receive(pipe: Any) -> Any:
    """None for `_STEP`."""
    if not pipe.peek(1).startswith(_STEP):
        return pickle.load(pipe)
    pipe.read(1)
    return None


@contextmanager
def shared_records(dtype: np.dtype[np.void], count: int) -> Iterator[tuple[Records, str]]:
    """Records that workers can write, and the path by which they can open them meanwhile.

    Python's `SharedMemory` would start a tracker process beside each process that opens it.
    """
    with tempfile.NamedTemporaryFile(prefix="rlgrad") as file:
        yield np.asarray(np.memmap(file, dtype, "w+", shape=count)), file.name


def open_shared(path: str, dtype: np.dtype[np.void]) -> Records:
    # Windows removes such a file with its last user, and lets only those in who agree to that.
    temporary = getattr(os, "O_TEMPORARY", 0)
    with open(path, "r+b", opener=lambda name, flags: os.open(name, flags | temporary)) as file:
        return np.asarray(np.memmap(file, dtype, "r+"))
