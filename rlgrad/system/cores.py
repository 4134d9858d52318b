"""How many cores this process may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import joblib

_limit: ContextVar[int | None] = ContextVar("core_limit", default=None)


def under_torchrun() -> bool:
    """Whether this process is one of several ranks."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def usable_cores() -> int:
    return _limit.get() or int(joblib.cpu_count())  # which obeys affinity and a container's quota


@contextmanager
def cores_limited(cores: int) -> Iterator[None]:
    token = _limit.set(cores)
    try:
        yield
    finally:
        _limit.reset(token)
