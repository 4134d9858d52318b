"""The processes that `torchrun` starts for one run. Alone, every function here changes nothing.

All ranks must call the same functions in the same order, or they wait for each other forever.
"""

import atexit
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from rlgrad.errors import TrainingError
from rlgrad.system.processes import allocated_cores, cores_limited, under_torchrun

_Value = TypeVar("_Value")
_is_joined = False  # a process group that the user has made for other work is none of ours
_groups: dict[str, Any] = {}  # by backend


class _AnotherRankStoppedError(TrainingError):
    pass


def world_size() -> int:
    return dist.get_world_size() if _is_joined else 1


def rank() -> int:
    return dist.get_rank() if _is_joined else 0


@contextmanager
def joined() -> Iterator[None]:
    """Each rank takes its share of its machine, and only the first one speaks."""
    global _is_joined
    if _is_joined or not under_torchrun():
        yield
        return
    with ExitStack() as stack:
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(dist.destroy_process_group)  # a script may train more than once
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        stack.enter_context(cores_limited(max(1, allocated_cores() // neighbours)))
        if dist.get_rank():
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        if "gloo" not in _groups:  # the user's own group may have NCCL alone
            _groups["gloo"] = dist.new_group(backend="gloo")
        _is_joined = True
        try:
            with cause_recorded():
                yield
        finally:
            _is_joined = False


def connect(device: str) -> None:
    """Once the network's device is known. NCCL needs a GPU of its own for each rank."""
    if _is_joined and device == "cuda":
        gpus = torch.cuda.device_count()
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
        if (
            all(all_gather(dist.is_nccl_available() and neighbours <= gpus))
            and "nccl" not in _groups
        ):
            _groups["nccl"] = dist.new_group(backend="nccl")


def _for_sending(tensor: Tensor) -> tuple[Tensor, Any]:
    """A copy, and the group that can carry it."""
    if tensor.is_cuda and "nccl" in _groups:
        return tensor.detach().clone(), _groups["nccl"]
    return tensor.detach().to("cpu", copy=True), _groups["gloo"]


@contextmanager
def cause_recorded() -> Iterator[None]:
    """torchrun then ends its output with this error, and not with those of the waiting ranks."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, _AnotherRankStoppedError):
            from torch.distributed.elastic.multiprocessing.errors import ErrorHandler

            ErrorHandler().record_exception(error)
        raise


def all_gather(value: _Value) -> list[_Value]:
    """Every rank's value, in the order of the ranks."""
    if not _is_joined:
        return [value]
    values: list[Any] = [None] * world_size()
    with _connection():
        dist.all_gather_object(values, value, _groups["gloo"])
    return values


def barrier() -> None:
    all_reduce(torch.zeros(()))


def any_of(flag: bool) -> bool:
    return bool(all_reduce(torch.tensor(int(flag)))) if _is_joined else flag


def all_reduce(tensor: Tensor) -> Tensor:
    if not _is_joined:
        return tensor
    total, group = _for_sending(tensor)
    with _connection():
        dist.all_reduce(total, group=group)
    return total.to(tensor.device)


def mean_over_samples(means: Tensor, samples: float) -> Tensor:
    """From each rank's means [D] over its own samples, the means over all of them."""
    if not _is_joined:
        return means
    sums = means * samples if samples else torch.zeros_like(means)  # the mean of none may be NaN
    total = all_reduce(torch.cat([sums, means.new_full((1,), samples)]))
    return total[:-1] / total[-1]


def broadcast(tensors: Iterable[Tensor]) -> None:
    if _is_joined:
        with _connection():
            for tensor in tensors:
                sent, group = _for_sending(tensor)
                dist.broadcast(sent, 0, group)
                tensor.copy_(sent)


@contextmanager
def _connection() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise _AnotherRankStoppedError("Another rank has stopped. Its output says why.") from error
