"""The processes that `torchrun` starts for one run, and a single process in the same form.

All ranks must call the same methods in the same order, or they wait for each other forever.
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
from rlgrad.system.processes import ranks_on_machine, under_torchrun

_Value = TypeVar("_Value")


class Ranks:
    """The processes of a run. This base class is one process, which has nothing to share."""

    index = 0
    count = 1

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that writes and speaks."""
        return self.index == 0

    def connect(self, device: str) -> None:
        """Choose this rank's GPU, once the network's device is known."""

    def all_gather(self, value: _Value) -> list[_Value]:
        """Return every rank's value, in the order of the ranks."""
        return [value]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Return the sum of every rank's tensor."""
        return tensor

    def any_of(self, flag: bool) -> bool:
        """Return whether any rank has the flag."""
        return flag

    def barrier(self) -> None:
        """Wait for all ranks."""
        self.any_of(False)

    def mean_over_samples(self, means: Tensor, samples: float) -> Tensor:
        """Turn each rank's means over its own samples into the means over all samples."""
        return means

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite these tensors with the first rank's."""


ALONE = Ranks()


class TorchrunRanks(Ranks):
    """Several processes, which talk through `torch.distributed`."""

    def __init__(self) -> None:
        self.index = dist.get_rank()
        self.count = dist.get_world_size()
        self._gloo = dist.new_group(backend="gloo")  # the user's own group may have NCCL alone
        self._nccl: Any = None

    def connect(self, device: str) -> None:
        """Choose this rank's GPU, and use NCCL if every rank has a GPU of its own."""
        if device != "cuda":
            return
        gpus = torch.cuda.device_count()
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
        if all(self.all_gather(dist.is_nccl_available() and ranks_on_machine() <= gpus)):
            self._nccl = dist.new_group(backend="nccl")

    def all_gather(self, value: _Value) -> list[_Value]:
        """Return every rank's value, in the order of the ranks."""
        values: list[Any] = [None] * self.count
        with _connection():
            dist.all_gather_object(values, value, self._gloo)
        return values

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Return the sum of every rank's tensor."""
        total, group = self._for_sending(tensor)
        with _connection():
            dist.all_reduce(total, group=group)
        return total.to(tensor.device)

    def any_of(self, flag: bool) -> bool:
        """Return whether any rank has the flag."""
        return bool(self.all_reduce(torch.tensor(int(flag))))

    def mean_over_samples(self, means: Tensor, samples: float) -> Tensor:
        """Turn each rank's means over its own samples into the means over all samples."""
        sums = means * samples if samples else torch.zeros_like(means)  # a mean of none may be NaN
        total = self.all_reduce(torch.cat([sums.flatten(), means.new_full((1,), samples)]))
        return (total[:-1] / total[-1]).view_as(means)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite these tensors with the first rank's."""
        for tensor in tensors:
            sent, group = self._for_sending(tensor)
            with _connection():
                dist.broadcast(sent, 0, group)
            tensor.copy_(sent)

    def _for_sending(self, tensor: Tensor) -> tuple[Tensor, Any]:
        """Return a copy, and the group that can carry it."""
        if tensor.is_cuda and self._nccl is not None:
            return tensor.detach().clone(), self._nccl
        return tensor.detach().to("cpu", copy=True), self._gloo


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Yield this run's ranks. Under `torchrun`, only the first one prints."""
    if not under_torchrun():
        yield ALONE
        return
    if not dist.is_initialized():
        dist.init_process_group("gloo")
        atexit.register(dist.destroy_process_group)  # a script may train more than once
    ranks = TorchrunRanks()
    with ExitStack() as stack:
        if not ranks.is_first:
            nowhere = stack.enter_context(open(os.devnull, "w"))
            stack.enter_context(redirect_stdout(nowhere))
        with cause_recorded():
            yield ranks


class _AnotherRankStoppedError(TrainingError):
    pass


@contextmanager
def cause_recorded() -> Iterator[None]:
    """Make torchrun end its output with this rank's error, and not with a waiting rank's."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, _AnotherRankStoppedError):
            from torch.distributed.elastic.multiprocessing.errors import ErrorHandler

            ErrorHandler().record_exception(error)
        raise


@contextmanager
def _connection() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "CUDA" in str(error):  # this rank's own GPU has failed
            raise
        raise _AnotherRankStoppedError("Another rank has stopped. Its output says why.") from error
