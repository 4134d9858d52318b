"""Torch's threads, kernels and memory, as a run sets them."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give torch this many threads for the block."""
    before = torch.get_num_threads()
    if count == before:
        yield
        return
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
    """Round denormals to zero for the block.

    Adam's moments for rarely lit pixels decay into them, and CPUs handle them slowly.
    """
    for dtype in (np.float32, np.float64):
        np.finfo(dtype)  # numpy measures each once, and would warn if that came later
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def kernels(precision: str, is_deterministic: bool) -> Iterator[None]:
    """Choose a GPU's kernels for the block: with or without TF32, and repeatable or fastest."""
    with ExitStack() as stack:
        if torch.cuda.is_available():
            _choose_tf32(stack, precision == "tf32")
        if is_deterministic and not torch.are_deterministic_algorithms_enabled():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # as cuBLAS demands
            _restore_later(stack, torch.backends.cudnn, "benchmark")
            torch.backends.cudnn.benchmark = False
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
        yield


def _choose_tf32(stack: ExitStack, is_allowed: bool) -> None:
    """Left alone, torch runs "fp32" convolutions in TF32, which keeps 10 bits of 23.

    Torch has an old and a new flag for this. If they disagree, reading the old one raises an
    error, and `torch.export` reads it.
    """
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    libraries = (matmul, cudnn.conv, cudnn.rnn)
    for library in libraries:
        _restore_later(stack, library, "fp32_precision")
    for owner in (matmul, cudnn):
        with suppress(RuntimeError):  # the caller has made them disagree, and so reads neither
            if owner.allow_tf32 != is_allowed:
                _restore_later(stack, owner, "allow_tf32")
                owner.allow_tf32 = is_allowed
    for library in libraries:
        library.fp32_precision = "tf32" if is_allowed else "ieee"


def _restore_later(stack: ExitStack, owner: Any, name: str) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor on a device, without waiting for a copy to a GPU."""
    if device.type == "cuda" and tensor.is_cpu:  # from pinned memory a copy need not be waited for
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
