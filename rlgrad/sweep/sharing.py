"""Sharing one machine among jobs that run side by side."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from rlgrad.sweep.isolation import stop_when
from rlgrad.system.processes import allocated_cores, cores_limited, end_with, ignore_stops
from rlgrad.system.text import warn


@dataclass(frozen=True)
class Share:
    jobs: int  # that run at once
    cores: int  # for each job
    locks: Path  # a folder in which each running job holds one of `jobs` locks
    parent: int  # the process that started the sweep

    @property
    def stop_file(self) -> Path:
        return self.locks / "stop"

    @property
    def in_worker(self) -> bool:
        """False in the sweep's own process, where joblib runs its jobs if one runs at a time."""
        return os.getpid() != self.parent

    @contextmanager
    def taken(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(cores_limited(self.cores))
            if self.in_worker:
                stop_when(self.stop_file, is_over := threading.Event())
                stack.callback(is_over.set)
                # Several jobs' progress bars would overwrite each other.
                stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            self._take_a_gpu(stack)
            yield

    def _take_a_gpu(self, stack: ExitStack) -> None:
        import torch

        if (gpus := torch.cuda.device_count()) < 2:
            return
        for place in range(self.jobs):
            with suppress(filelock.Timeout):
                stack.enter_context(filelock.FileLock(self.locks / str(place), timeout=0))
                torch.cuda.set_device(place % gpus)
                return


def share_out(asked: int | None, configs: Sequence[Any], locks: Path) -> Share:
    """So that the jobs' threads together never exceed the cores. `asked` is joblib's `n_jobs`."""
    cores, asked = allocated_cores(), asked or 1
    settings = [v for config in configs for v in (config.train.torch_threads, config.env.processes)]
    need = max([1, *(value for value in settings if isinstance(value, int))])
    wanted = min(len(configs), asked if asked > 0 else cores + 1 + asked)
    jobs = max(1, min(wanted, cores // need))
    if asked > 0 and jobs < wanted:
        warn(f"hydra.launcher.n_jobs={asked} is more than {cores} cores can serve. Using {jobs}.")
    return Share(jobs, cores // jobs, locks, os.getpid())


def become_worker(parent: int) -> None:
    """Ctrl-C reaches every process. An idle worker that died of it would end the busy ones."""
    end_with(parent, even_if_stuck=False)  # joblib starts them from threads that may end sooner
    ignore_stops()
