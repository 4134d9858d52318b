"""Lines for the person at the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

_is_quiet: ContextVar[bool] = ContextVar("is_quiet", default=False)


@contextmanager
def quiet(is_on: bool) -> Iterator[None]:
    token = _is_quiet.set(is_on)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def is_quiet() -> bool:
    return _is_quiet.get()


def say(text: str) -> None:
    if not is_quiet():
        _print(text, sys.stdout)


def warn(text: str) -> None:
    _print(f"Warning: {text}", sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    try:
        encoding = getattr(stream, "encoding", None) or "utf-8"  # cp1252 lacks most letters
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:  # the terminal or a `| tee` is gone, and the run must still be saved
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
