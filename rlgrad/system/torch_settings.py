"""Torch's threads, kernels and memory, as a run sets them."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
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
