"""CUDA graphs: a function's kernels are captured once, and then launched in one call."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlgrad.replay.tape import NotReplayableError, Tape
from rlgrad.replay.trees import tensors_in

DEVICES = ("cuda",)


def record(work: Callable[[], Any], generators: Sequence[torch.Generator]) -> tuple[Any, Any]:
    """Return a function that replays `work`, and the result that each replay overwrites."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        # A rehearsal finds any wait for the GPU, which would spoil a capture beyond repair.
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # torch warns that this mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    defaults = [generator._cdata for generator in torch.cuda.default_generators]  # type: ignore[attr-defined]
    for generator in generators:
        if generator._cdata not in defaults:  # type: ignore[attr-defined]
            graph.register_generator_state(generator)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = work()
    return graph.replay, result


def address(tensor: Tensor) -> tuple[int, int]:
    """Return what tells apart the places of any two tensors that are both alive."""
    return tensor.untyped_storage()._cdata, int(tensor.storage_offset())


class CudaProgram:
    """A function as a CUDA graph, which freezes its shapes, addresses and Python values.

    An argument that `stays` at its address is read there, as a rollout's observations are. Each
    other one is copied into the graph before a launch, unless the function never reads it.
    """

    def __init__(
        self,
        tape: Tape,
        work: Callable[[list[Tensor]], Any],
        arguments: Sequence[Tensor],
        stays: Sequence[bool],
    ) -> None:
        changed = {view.storage for view in tape.overwritten}
        self._inputs = list(arguments)
        self._in_place: dict[int, tuple[int, int]] = {}
        self._copied: list[int] = []
        self._copied_back: list[int] = []
        for index, view in enumerate(tape.arguments):
            if view.storage not in tape.used or not arguments[index].numel():
                continue
            if stays[index]:
                self._in_place[index] = address(arguments[index])
                continue
            self._inputs[index] = arguments[index].clone()
            self._copied.append(index)
            if view.storage in changed:
                self._copied_back.append(index)
        self._externals = _externals(tape)
        generators = [generator for generator, _ in tape.generators.values()]
        self._launch, result = record(lambda: work(self._inputs), generators)
        self._results = tensors_in(result)

    def follow(self, tape: Tape) -> None:
        """Refuse another tape that has the same operators, if its external tensors are others."""
        if list(map(address, _externals(tape))) != list(map(address, self._externals)):
            raise NotReplayableError("it reads a tensor that has been replaced")

    def moved(self, arguments: Sequence[Tensor]) -> list[int]:
        """Return the positions of the arguments that were to stay, and have not."""
        return [
            index
            for index, place in self._in_place.items()
            if arguments[index] is not self._inputs[index] and address(arguments[index]) != place
        ]

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Launch on these arguments. The next launch overwrites the results."""
        for index in self._copied:
            self._inputs[index].copy_(arguments[index])
        self._launch()
        for index in self._copied_back:
            arguments[index].copy_(self._inputs[index])
        return self._results


def _externals(tape: Tape) -> list[Tensor]:
    arguments = {view.storage for view in tape.arguments}
    return [tensor for storage, tensor in tape.externals.items() if storage not in arguments]
