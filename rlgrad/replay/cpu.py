"""Replaying a tape with ONNX Runtime, on one thread and on the tensors' own memory."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from rlgrad.replay.memory import Memory, contains
from rlgrad.replay.onnx_graph import Graph, Value, element_types
from rlgrad.replay.operators import OPERATORS
from rlgrad.replay.tape import Call, NotReplayableError, Tape, View, describe

_PRODUCTS = ("mm", "addmm", "bmm")
# Beyond this many multiplications in its matrix products, a call gains more from torch's threads.
_MAX_PRODUCTS = 60_000_000
_FATAL_ERRORS_ONLY = 4


class CpuProgram:
    """A tape as an ONNX model. Torch makes the random draws, just before each run."""

    def __init__(self, tape: Tape) -> None:
        _check_worthwhile(tape)
        self._graph = Graph()
        self._memory = Memory(self._graph)
        self._draws: list[Callable[[], Any]] = []
        self._noise: list[tuple[Value, Tensor]] = []
        for call in tape.calls:
            self._translate(call)

        changed = _outermost([view for view in tape.overwritten if math.prod(view.shape)])
        views = [*tape.results, *changed]
        buffers = [torch.empty(view.shape, dtype=view.dtype) for view in views]
        self._results = buffers[: len(tape.results)]
        self._changes = list(zip(changed, buffers[len(tape.results) :], strict=True))
        outputs = [self._memory.read(view) for view in views if math.prod(view.shape)]
        model, needed = self._graph.serialize(outputs)
        self._session = _session(model)
        self._binding = self._session.io_binding()
        for index, buffer in enumerate(buffer for buffer in buffers if buffer.numel()):
            self._binding.bind_output(f"output{index}", *_place(buffer), buffer.data_ptr())
        for value, noise in self._noise:
            if value.name in needed:
                self._binding.bind_input(value.name, *_place(noise), noise.data_ptr())

        self._inputs: dict[int, list[tuple[str, tuple[Any, ...], int]]] = {}
        for view, value in self._memory.inputs.items():
            if value.name in needed:
                if view.storage not in tape.externals:
                    raise NotReplayableError("it reads memory that no known operator has written")
                entry = value.name, _place(view), view.offset * view.dtype.itemsize
                self._inputs.setdefault(view.storage, []).append(entry)
        self._arguments = [view.storage for view in tape.arguments]
        self._bound: dict[int, Tensor] = {}  # which also keeps their memory alive
        self._copies: dict[View, tuple[Tensor, Tensor]] = {}
        self.follow(tape)

    def follow(self, tape: Tape) -> None:
        """Use the external tensors of another tape, which has the same operators."""
        for storage, tensor in tape.externals.items():
            self._bind(storage, tensor.detach())

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Run on these arguments. The next run overwrites the results."""
        bound = self._bound
        for storage, tensor in zip(self._arguments, arguments, strict=True):
            if tensor is not bound[storage]:
                self._bind(storage, tensor)
        for draw in self._draws:
            draw()
        self._session.run_with_iobinding(self._binding)
        for target, source in self._copies.values():
            target.copy_(source)
        return self._results

    def _bind(self, storage: int, tensor: Tensor) -> None:
        self._bound[storage] = tensor
        for name, place, offset in self._inputs.get(storage, ()):
            self._binding.bind_input(name, *place, tensor.data_ptr() + offset)
        for view, buffer in self._changes:
            if view.storage == storage:
                offset = int(tensor.storage_offset()) + view.offset
                self._copies[view] = tensor.as_strided(view.shape, view.strides, offset), buffer

    def _translate(self, call: Call) -> None:
        operator = describe(call.function)
        results = [view for view in call.results if view is not None]
        if call.constant is not None:
            self._memory.write(results[0], self._constant(call.constant, operator.name))
        elif operator.is_random:
            self._memory.write(results[0], self._draw(call, results[0]))
        elif not operator.is_view:
            values = self._apply(operator.name, call, results)
            for view, value in zip(call.results, values, strict=False):
                if view is not None:
                    self._memory.write(view, value.to(view.dtype))

    def _apply(self, name: str, call: Call, results: list[View]) -> Sequence[Value]:
        translation = OPERATORS[name.removesuffix("_")]
        if not any(math.prod(view.shape) for view in results) and name != "index":
            return ()
        kwargs = {key: self._read(x) for key, x in call.kwargs.items() if key != "out"}
        try:
            values = translation(results[0], *self._read(call.args), **kwargs)
        except (TypeError, ValueError, AttributeError, AssertionError):
            raise NotReplayableError(f"it uses a rare form of torch's {name}") from None
        return [values] if isinstance(values, Value) else values

    def _read(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._read(item) for item in argument]
        return self._memory.read(argument) if isinstance(argument, View) else argument

    def _constant(self, tensor: Tensor, name: str) -> Value:
        element_types(tensor.dtype)
        if "empty" in name or "zeros" in name:  # what lay in empty memory must not be kept
            return self._graph.zeros(tensor.shape, tensor.dtype)
        return self._graph.constant(tensor.numpy(), tensor.dtype)

    def _draw(self, call: Call, view: View) -> Value:
        operator = describe(call.function)
        takes_tensor = bool(call.args) and isinstance(call.args[0], View)
        rest = call.args[takes_tensor:]
        reads_tensors = any(isinstance(x, View) for x in (*rest, *call.kwargs.values()))
        if reads_tensors or not (operator.written or operator.is_factory):
            raise NotReplayableError(f"its draws by {operator.name} depend on a tensor")
        noise = torch.empty(view.shape, dtype=view.dtype)
        # Torch fills a tensor in the order of its memory, so the strides must be as they were.
        like = torch.empty_strided(view.shape, view.strides, dtype=view.dtype)
        if operator.written and like.is_contiguous():
            self._draws.append(partial(getattr(noise, operator.name), *rest, **call.kwargs))
        else:
            draw = partial(call.function, *([like] if takes_tensor else []), *rest, **call.kwargs)
            self._draws.append(lambda: noise.copy_(draw()))
        self._noise.append((self._graph.input(view.dtype, view.shape), noise))
        return self._noise[-1][0]


def _check_worthwhile(tape: Tape) -> None:
    """Refuse a tape with an unknown operator, or one that torch's threads would run faster."""
    products = 0
    for call in tape.calls:
        operator = describe(call.function)
        needs_translation = call.constant is None and not (operator.is_view or operator.is_random)
        if needs_translation and operator.name.removesuffix("_") not in OPERATORS:
            raise NotReplayableError(f"torch's {operator.name} has no replay on a CPU")
        if operator.name in _PRODUCTS:
            left, right = call.args[-2:]
            products += math.prod(left.shape) * right.shape[-1]
    if products > _MAX_PRODUCTS and torch.get_num_threads() > 1:
        raise NotReplayableError("it is large enough to gain more from several threads")


def _outermost(views: list[View]) -> list[View]:
    """Return these views, without those that lie inside another."""
    kept: list[View] = []
    for view in sorted(views, key=lambda view: -math.prod(view.shape)):
        if not any(contains(other, view) for other in kept):
            kept.append(view)
    return kept


def _place(tensor: Tensor | View) -> tuple[Any, ...]:
    return "cpu", 0, element_types(tensor.dtype)[1], list(tensor.shape)


def _session(model: bytes) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # on Windows. Importing rlgrad does it elsewhere.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ERRORS_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    # A process's first session sets this for the calling thread, and so also for torch.
    flushes_denormals = sys.float_info.min / 2 == 0
    options.add_session_config_entry("session.set_denormal_as_zero", str(int(flushes_denormals)))
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base class of their own
        raise NotReplayableError(f"ONNX Runtime refuses it: {error}") from None
