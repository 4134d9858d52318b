"""An `EnvGroup` in another process. The emulator holds the GIL, so threads would not do."""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from typing import IO, Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rlgrad.envs.host.group import TURNS, EnvGroup, Share
from rlgrad.envs.host.shared import BlockHandle, open_block
from rlgrad.envs.host.snapshot import RestorableEnv
from rlgrad.errors import EnvFaultError, InputError
from rlgrad.system.processes import end_with, ignore_stops, start_helper
from rlgrad.system.redaction import Secrets, hiding

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from rlgrad.envs.host.worker import serve; serve()"
)
_SECONDS_TO_EXIT = 5


class Worker:
    """The trainer's end of a worker. Each request, and the start, is answered by one `result`."""

    def __init__(
        self,
        make_env: Callable[[], gym.Env[Any, Any]],
        spec: EnvSpec | None,
        share: Share,
        handle: BlockHandle,
        secrets: Secrets,
    ) -> None:
        try:  # unlike pickle, it can send lambdas and the classes of a main script
            task = cloudpickle.dumps((make_env, spec, share, handle))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The environment cannot be sent to a worker: {error}. Use env.processes=1."
            ) from None
        self._process = start_helper(
            _START,
            str(os.getpid()),
            stdout=subprocess.PIPE,
            pass_fds=handle.descriptors,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        with suppress(OSError):
            _send(self._requests, sys.path)
            _send(self._requests, (secrets, task))

    def call(self, method: str, *args: Any) -> None:
        """Ask the worker's group to call a method of each instance."""
        with suppress(OSError):  # `result` reports a dead worker
            _send(self._requests, (method, args))

    def step(self, turn: int) -> None:
        """Ask the worker's group to step the environments of `TURNS[turn]`."""
        with suppress(OSError):
            _send(self._requests, turn)

    def result(self) -> Any:
        """Wait for the answer. Raises the worker's error, if it had one."""
        try:
            reply = _receive(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise EnvFaultError(
                f"its worker process died (exit code {self._process.wait()}). "
                "Use env.processes=1 to run the environments in the main process"
            ) from None
        failure, value = (None, None) if isinstance(reply, int) else reply
        if isinstance(failure, Exception):
            raise failure
        if failure:
            raise RuntimeError(f"An environment failed in a worker process:\n{failure}")
        return value

    def close(self) -> None:
        """Let the worker close its environments and exit, or else kill it."""
        with suppress(OSError):  # on Windows a closed pipe is no BrokenPipeError
            self._requests.close()
        try:
            self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._replies.close()


def serve() -> None:
    """Answer the trainer's requests, until its pipe closes or it dies."""
    requests = sys.stdin.buffer
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what an environment prints must not land among the replies
    ignore_stops()  # the trainer needs this process in order to save
    end_with(int(sys.argv.pop()))
    try:
        secrets, task = pickle.load(requests)
    except EOFError:  # the trainer has given up already
        return
    with hiding(secrets):
        _serve(task, requests, replies)


def _serve(task: bytes, requests: Any, replies: IO[bytes]) -> None:
    try:
        make_env, spec, share, handle = pickle.loads(task)
        if spec:
            gym.registry.setdefault(spec.id, spec)
        group = EnvGroup(iter(make_env, None), RestorableEnv, share, open_block(handle))
        _send(replies, (None, None))
        with closing(group):
            while requests.peek(1):
                _send(replies, _answer(group, _receive(requests)))
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit):
            error = EnvFaultError(f"it called sys.exit({error.code!r})")
        is_worded = isinstance(error, EnvFaultError | InputError)
        with suppress(OSError):
            _send(replies, (error if is_worded else traceback.format_exc(), None))


def _answer(group: EnvGroup, request: Any) -> Any:
    if isinstance(request, int):
        group.step(request)
        return request
    method, args = request
    results = group.call(method, *args)
    if method == "infos":  # one value that cannot leave this process must not cost the others
        results = [{k: v for k, v in info.items() if _can_be_sent(v)} for info in results]
    return None, results


def _can_be_sent(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _send(pipe: IO[bytes], message: Any) -> None:
    """Write a message. A step's turn is one byte, with which no pickle begins."""
    pipe.write(bytes([message]) if isinstance(message, int) else cloudpickle.dumps(message))
    pipe.flush()


def _receive(pipe: Any) -> Any:
    waiting = pipe.peek(1)
    is_turn = waiting and waiting[0] < len(TURNS)
    return pipe.read(1)[0] if is_turn else pickle.load(pipe)
