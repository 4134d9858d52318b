"""How many jobs fit on this machine, and each one's share of its cores, GPUs and memory."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from rlgrad.config.types import Settings
from rlgrad.errors import InputError
from rlgrad.system import processes
from rlgrad.system.text import warn

_JOBS_ON_A_GPU = 4  # each holds its own copy of CUDA's libraries
_LARGE_BATCH = 256  # environments. A simulator with so many may fill a GPU alone.
_BYTES_UNTIL_MEASURED = 4e9  # what a job is taken to need before any has been seen to train
_MARGIN = 1.2


class Shares(NamedTuple):
    """The slots that jobs run in."""

    slots: int
    cores: int  # for each
    gpus: Sequence[str]  # as CUDA_VISIBLE_DEVICES names them

    def variables(self, slot: int) -> dict[str, str]:
        """Return the environment that holds a job, and its simulator, to this slot's share."""
        variables = {"OMP_NUM_THREADS": str(self.cores)}
        if self.gpus and self.slots > 1:
            variables["CUDA_VISIBLE_DEVICES"] = self.gpus[slot % len(self.gpus)]
            name = "XLA_PYTHON_CLIENT_PREALLOCATE"  # JAX would take most of a GPU for itself
            variables[name] = os.environ.get(name, "false")
        return variables


def visible_gpus() -> list[str]:
    """Return the name of each CUDA device. Counting may start CUDA, so do not fork afterwards."""
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else map(str, range(count))
    return [name.strip() for name in names][:count]


def share_out(n_jobs: object, jobs: Sequence[Settings], count: int, gpus: Sequence[str]) -> Shares:
    """Return the slots for `count` jobs like these. Their threads never exceed the cores."""
    if not isinstance(n_jobs, int) or not n_jobs:
        raise InputError(
            f"hydra.launcher.n_jobs={n_jobs} should be a number of jobs, or -1 for all that fit."
        )
    cores = processes.allocated_cores()
    counts = [job.get(key) for job in jobs for key in ("train.torch_threads", "env.processes")]
    need = max([1, *(number for number in counts if isinstance(number, int))])
    wanted = min(count, n_jobs if n_jobs > 0 else cores + 1 + n_jobs)
    slots = max(1, min(wanted, cores // need))
    if n_jobs > 0 and slots < wanted:
        warn(f"hydra.launcher.n_jobs={n_jobs} is more than {cores} cores can serve. Using {slots}.")
    limits = list(filter(None, map(_jobs_on_a_gpu, jobs)))
    if n_jobs < 0 and gpus and limits:
        slots = min(slots, min(limits) * len(gpus))
    return Shares(slots, min(cores // slots, processes.usable_cores()), gpus)


def _jobs_on_a_gpu(job: Settings) -> int | None:
    """None for a job that is not likely to use one."""
    num_envs = job.get("env.num_envs")
    if job.get("env.vectorized") or (isinstance(num_envs, int) and num_envs >= _LARGE_BATCH):
        return 1
    device = job.get("device.name")
    is_light = str(job.get("network._target_")).endswith((".MLP", ".SparseMLP"))
    return None if device == "cpu" or (device == "auto" and is_light) else _JOBS_ON_A_GPU


class MemoryWatch:
    """Says whether one more job fits, by the most that any job of the sweep has used."""

    def __init__(self, limit: float) -> None:
        self._limit = limit  # the machine's or the container's
        self._peak = 0.0
        self._is_measured = False

    def room(self, running: Mapping[int, bool]) -> int:
        """Return how many more jobs fit. `running` says of each process whether it trains yet."""
        used = list(map(_bytes_used, running))
        self._peak = max([self._peak, *used])
        self._is_measured = self._is_measured or any(running.values())
        need = self._peak * _MARGIN
        if not (self._is_measured and need):
            need = max(need, _BYTES_UNTIL_MEASURED)
        free = min(psutil.virtual_memory().available, self._limit - sum(used))
        still_to_come = sum(need - amount for amount in used)
        return max(0, int((free - still_to_come) // need))


def _bytes_used(pid: int) -> float:
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total
