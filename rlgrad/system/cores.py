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


@contextmanager
def cores_limited(cores: int) -> Iterator[None]:
    token = _limit.set(cores)
    try:
        yield
    finally:
        _limit.reset(token)
