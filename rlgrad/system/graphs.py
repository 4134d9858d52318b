"""CUDA graphs: a function's kernels are recorded once, and then launched in one call.

A graph freezes shapes, addresses and Python values. So a captured function must take all that
changes as a tensor, or read it from one that stays in place.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor

from rlgrad.system.text import warn

DEVICES = ("cuda",)
_PLAIN_CALLS = 2  # they create the optimizer's state, and let the libraries choose their kernels
_MAX_SHAPES = 4  # for each function, since every graph keeps its memory
_TOLERANCE = 0.02  # of a result's size, since some kernels add up in no fixed order


def record(work: Callable[[], Any], generators: Sequence[torch.Generator]) -> tuple[Any, Any]:
    """A function that replays `work`, and the result that each replay overwrites."""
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
    for generator in generators:
        graph.register_generator_state(generator)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = work()
    return graph.replay, result


class Captured:
    """Calls a function plainly at first, and then replays its graph, if one can be recorded.

    `state` gives the tensors that the function changes in place. With `verify`, a graph is kept
    only if its first replay, on new data, matches the plain call.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        verify: bool,
        state: Callable[[], Iterable[Tensor]] = tuple,
        generators: Sequence[torch.Generator] = (),
    ) -> None:
        self._function = function
        self._verify = verify
        self._state = state
        self._generators = generators
        self._calls = Counter[Any]()
        self._graphs: dict[Any, Any] = {}  # by the shapes of the arguments

    def __call__(self, *arguments: Any) -> Any:
        inputs = tensors_in(arguments)
        shapes = tuple(tensor.shape for tensor in inputs)
        self._calls[shapes] += 1
        calls = self._calls[shapes] - _PLAIN_CALLS
        if calls == 1 and len(self._graphs) < _MAX_SHAPES and not any(x.is_cpu for x in inputs):
            self._record(shapes, arguments)
        elif calls == 2 and shapes in self._graphs and self._verify:
            return self._verified(shapes, arguments)
        elif shapes in self._graphs:
            return self._replay(shapes, inputs)
        return self._function(*arguments)

    def _record(self, shapes: Any, arguments: Any) -> None:
        static = mapped(torch.clone, arguments)
        restore = self._snapshot()
        try:
            replay, result = record(lambda: self._function(*static), self._generators)
            self._graphs[shapes] = tensors_in(static), replay, result
        except RuntimeError as error:
            self._give_up(shapes, str(error).partition("\n")[0])
        restore()

    def _replay(self, shapes: Any, inputs: list[Tensor]) -> Any:
        static, replay, result = self._graphs[shapes]
        for place, tensor in zip(static, inputs, strict=True):
            place.copy_(tensor)
        replay()
        return mapped(torch.clone, result)

    def _verified(self, shapes: Any, arguments: Any) -> Any:
        before = [tensor.detach().clone() for tensor in self._state()]

        def effects(result: Any) -> list[Tensor]:
            changes = [new.detach() - old for new, old in zip(self._state(), before, strict=True)]
            return [tensor.float() for tensor in (*tensors_in(result), *changes)]

        restore = self._snapshot()
        replayed = effects(self._replay(shapes, tensors_in(arguments)))
        restore()
        result = self._function(*arguments)
        pairs = zip(replayed, effects(result), strict=True)
        if not torch.stack([(a - b).norm() <= _TOLERANCE * b.norm() for a, b in pairs]).all():
            self._give_up(shapes, "its replay gave another result")
        return result

    def _snapshot(self) -> Callable[[], None]:
        """A function that puts the state and the generators back to what they are now."""
        saved = [(tensor.detach(), tensor.detach().clone()) for tensor in self._state()]
        states = [(generator, generator.get_state()) for generator in self._generators]

        def restore() -> None:
            for tensor, value in saved:
                tensor.copy_(value)
            for generator, state in states:
                generator.set_state(state)

        return restore

    def _give_up(self, shapes: Any, reason: str) -> None:
        self._graphs.pop(shapes, None)
        warn(f"{self._function.__name__} runs without a CUDA graph, which is slower: {reason}")


def mapped(change: Callable[[Tensor], Any], value: Any) -> Any:
    """With each tensor changed, at any depth of tuples, dicts and dataclasses."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if is_dataclass(value):
        return type(value)(**mapped(change, vars(value)))  # type: ignore[misc]
    return tuple(mapped(change, item) for item in value) if isinstance(value, tuple) else value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    mapped(found.append, value)
    return found
