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
from rlgrad.system.cores import cores_limited, under_torchrun, usable_cores

_Value = TypeVar("_Value")
_is_joined = False  # a process group that the user has made for other work is none of ours


class _AnotherRankStoppedError(TrainingError):
    pass


def count() -> int:
    return dist.get_world_size() if _is_joined else 1


def own() -> int:
    return dist.get_rank() if _is_joined else 0


@contextmanager
def joined() -> Iterator[None]:
    """Each rank takes its share of its machine, and only the first one speaks."""
    global _is_joined
    if _is_joined or not under_torchrun():
        yield
        return
    with ExitStack() as stack:
        if gpus := torch.cuda.device_count():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
        if not dist.is_initialized():
            dist.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
            atexit.register(dist.destroy_process_group)  # a script may train more than once
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        stack.enter_context(cores_limited(max(1, usable_cores() // neighbours)))
        if dist.get_rank():
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        _is_joined = True
        try:
            with cause_recorded():
                yield
        finally:
            _is_joined = False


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


def gathered(value: _Value) -> list[_Value]:
    """Every rank's value, in the order of the ranks."""
    if not _is_joined:
        return [value]
    values: list[Any] = [None] * count()
    with _connection():
        dist.all_gather_object(values, value)
    return values


def wait_for_all() -> None:
    summed(torch.zeros(()))


def any_of(flag: bool) -> bool:
    return bool(summed(torch.tensor(int(flag)))) if _is_joined else flag


def summed(tensor: Tensor) -> Tensor:
    if not _is_joined:
        return tensor
    total = tensor.detach().clone()
    with _connection():
        dist.all_reduce(total)
    return total


def mean_over_samples(means: Tensor, samples: int) -> Tensor:
    """From each rank's means [D] over its own samples, the means over all of them."""
    if not _is_joined:
        return means
    sums = means * samples if samples else torch.zeros_like(means)  # the mean of none may be NaN
    total = summed(torch.cat([sums, means.new_full((1,), samples)]))
    return total[:-1] / total[-1]


def joined_samples(samples: Tensor) -> Tensor:
    """Every rank's samples [B], end to end."""
    if not _is_joined:
        return samples
    return torch.cat(gathered(samples.cpu().clone())).to(samples.device)


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    if _is_joined:
        with _connection():
            for tensor in tensors:
                dist.broadcast(tensor, 0)


@contextmanager
def _connection() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise _AnotherRankStoppedError("Another rank has stopped. Its output says why.") from error
