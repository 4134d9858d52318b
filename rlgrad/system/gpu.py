"""What a GPU needs that a CPU does not."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type == "cuda":  # from pinned memory a copy need not be waited for
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def gpu_memory(device: str) -> int:
    """In bytes."""
    if device == "cuda":
        return int(torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory)
    return int(torch.mps.recommended_max_memory())


@contextmanager
def kernels(precision: str, is_deterministic: bool) -> Iterator[None]:
    """Left alone, torch runs "fp32" convolutions in TF32, which keeps 10 bits of 23."""
    with ExitStack() as stack:

        def change(owner: Any, name: str, value: bool) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if torch.cuda.is_available():
            change(torch.backends.cudnn, "allow_tf32", precision == "tf32")
            change(torch.backends.cuda.matmul, "allow_tf32", precision == "tf32")
        if is_deterministic and not torch.are_deterministic_algorithms_enabled():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # as cuBLAS demands
            change(torch.backends.cudnn, "benchmark", False)
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
        yield
