"""What a run sets up in its process: RNGs, torch's threads and kernels, and a stopwatch."""

import ctypes
import os
import platform
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from torch import Tensor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


class Stream(IntEnum):
    """Renumbering a stream would change every seeded run: only add to this list."""

    WEIGHTS = 0
    ACTIONS = 1
    MINIBATCHES = 2
    ENVS = 3
    EVAL_ACTIONS = 4
    EVAL_ENVS = 5
    EVAL_IN_TRAINING = 6
    DROPOUT = 7
    CONFIRMATION = 8
    CALLBACKS = 9
    AUXILIARY_WEIGHTS = 10
    OPPONENTS = 11
    TEACHER = 12


def derive_seed(seed: int, stream: Stream, index: int = 0) -> int:
    """A seed for one stream. Unlike `seed + index`, it shares nothing with the next run's."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), index))
    return int(sequence.generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds the global generators that layers draw from, a GPU's too, and then puts them back."""
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        if device and device.type in ("cuda", "mps"):
            gpu = getattr(torch, device.type)
            stack.callback(gpu.set_rng_state, gpu.get_rng_state())
            gpu.manual_seed(seed)
        yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Tell glibc to keep up to 256 MB, for the rest of this process.

    By default it hands a CNN's activations back to the system after each minibatch, and the next
    one then pays a page fault for every 4 kB.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Adam's moments for rarely lit pixels decay into denormals, which CPUs handle slowly."""
    np.finfo(np.float32), np.finfo(np.float64)  # numpy measures them once, and would warn if later
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def kernels(precision: str, is_deterministic: bool) -> Iterator[None]:
    """Left alone, torch runs "fp32" convolutions in TF32, which keeps 10 bits of 23."""
    with ExitStack() as stack:

        def change(owner: Any, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if torch.cuda.is_available():
            cudnn: Any = torch.backends.cudnn
            for library in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
                change(library, "fp32_precision", "tf32" if precision == "tf32" else "ieee")
        if is_deterministic and not torch.are_deterministic_algorithms_enabled():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # as cuBLAS demands
            change(torch.backends.cudnn, "benchmark", False)
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
        yield


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type == "cuda" and tensor.is_cpu:  # from pinned memory a copy need not be waited for
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Stopwatch:
    """Books the time since the last lap to the phase that has just ended."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._last = time.perf_counter()
        self._phases: dict[str, float] = defaultdict(float)
        self.seconds = seconds

    def start(self) -> None:
        """Time before this call is not booked."""
        self._last = time.perf_counter()

    def lap(self, phase: str) -> None:
        now = time.perf_counter()
        self._phases[phase] += now - self._last
        self.seconds += now - self._last
        self._last = now

    def take_phases(self) -> dict[str, float]:
        """The seconds of each phase since the last call."""
        phases = self._phases
        self._phases = defaultdict(float)
        return phases
