"""An ONNX graph under construction, with values that can be used in arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from rlgrad.replay import onnx_format
from rlgrad.replay.tape import NotReplayableError

_TYPES: dict[torch.dtype, tuple[int, Any]] = {
    torch.float32: (1, np.float32),
    torch.float64: (11, np.float64),
    torch.int64: (7, np.int64),
    torch.int32: (6, np.int32),
    torch.int16: (5, np.int16),
    torch.int8: (3, np.int8),
    torch.uint8: (2, np.uint8),
    torch.bool: (9, np.bool_),
}
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}


def element_types(dtype: torch.dtype) -> tuple[int, Any]:
    """Return ONNX's code and numpy's type for one of torch's types."""
    if dtype not in _TYPES:
        raise NotReplayableError(f"it computes in {dtype}")
    return _TYPES[dtype]


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Only an operator's arguments are sure to know their `shape`."""

    graph: "Graph"
    name: str
    dtype: torch.dtype
    known_shape: tuple[int, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        assert self.known_shape is not None
        return self.known_shape

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """Apply an ONNX operator. A number becomes a constant of this type, a list one of int64."""
        inputs = [self.graph.operand(other, self.dtype) for other in others]
        dtype = torch.bool if kind in _COMPARISONS else self.dtype
        return self.graph.node(kind, [self, *inputs], dtype, **attributes)

    def with_shape(self, shape: Sequence[int]) -> "Value":
        """Return the same value, of which the caller knows the shape."""
        return replace(self, known_shape=tuple(shape))

    def to(self, dtype: torch.dtype) -> "Value":
        """Convert to another type."""
        if dtype == self.dtype:
            return self
        cast = self.graph.node("Cast", [self], dtype, to=element_types(dtype)[0])
        return replace(cast, known_shape=self.known_shape)

    def reshape(self, shape: Sequence[int]) -> "Value":
        """Give the same elements another shape."""
        if tuple(shape) == self.known_shape:
            return self
        source = self.graph.reshaped.get(self.name, self)
        if tuple(shape) == source.known_shape:
            return source
        result = source.op("Reshape", list(shape)).with_shape(shape)
        self.graph.reshaped[result.name] = source
        return result

    def expand(self, shape: Sequence[int]) -> "Value":
        """Broadcast to a shape."""
        if tuple(shape) == self.known_shape:
            return self
        return self.op("Expand", list(shape)).with_shape(shape)

    def permute(self, axes: Sequence[int]) -> "Value":
        """Reorder the axes."""
        if list(axes) == sorted(axes):
            return self
        result = self.op("Transpose", perm=list(axes)).with_shape([self.shape[i] for i in axes])
        if len(axes) == 2:
            self.graph.transposed[result.name] = self
        return result

    def where(self, condition: "Value", other: Any) -> "Value":
        """Take this value where the condition holds, and `other` elsewhere."""
        other = self.graph.operand(other, self.dtype)
        if self.dtype == torch.bool:  # for which ONNX Runtime has no `Where`
            return self.op("And", condition).op("Or", other.op("And", condition.op("Not")))
        return self.graph.node("Where", [condition, self, other], self.dtype)

    def __add__(self, other: Any) -> "Value":
        is_zero = self.name in self.graph.zero_names
        if is_zero and isinstance(other, Value) and other.known_shape == self.known_shape:
            return other
        return self.op("Or" if self.dtype == torch.bool else "Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.graph.operand(other, self.dtype) - self

    def __mul__(self, other: Any) -> "Value":
        if isinstance(other, int | float) and other == 1:
            return self
        return self.op("And" if self.dtype == torch.bool else "Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __neg__(self) -> "Value":
        return self.op("Neg")


class Graph:
    """Nodes, constants and inputs. A node that is asked for twice is made once."""

    def __init__(self) -> None:
        # What a value was made from, so that a chain of such steps can be cut short.
        self.reshaped: dict[str, Value] = {}
        self.transposed: dict[str, Value] = {}
        self.zero_names: set[str] = set()
        self._nodes: dict[tuple[str, tuple[str, ...], str], tuple[str, dict[str, Any]]] = {}
        self._constants: dict[tuple[Any, ...], tuple[str, np.ndarray]] = {}
        self._inputs: list[Value] = []

    def input(self, dtype: torch.dtype, shape: Sequence[int]) -> Value:
        """Add an input."""
        self._inputs.append(Value(self, f"input{len(self._inputs)}", dtype, tuple(shape)))
        return self._inputs[-1]

    def constant(self, numbers: Any, dtype: torch.dtype) -> Value:
        """Add a constant, from a number, a list or an array."""
        with np.errstate(over="ignore"):
            array = np.array(numbers, element_types(dtype)[1])
        key = dtype, array.shape, array.tobytes()
        name, _ = self._constants.setdefault(key, (f"constant{len(self._constants)}", array))
        return Value(self, name, dtype, array.shape)

    def zeros(self, shape: Sequence[int], dtype: torch.dtype) -> Value:
        """Add zeros, which cost nothing if they are only added to, as gradients are."""
        zeros = self.constant(0, dtype).expand(shape)
        self.zero_names.add(zeros.name)
        return zeros

    def operand(self, value: Any, dtype: torch.dtype) -> Value:
        """Return a value as it is, a list as an int64 constant, and a number as one of `dtype`."""
        if isinstance(value, Value):
            return value
        return self.constant(value, torch.int64 if isinstance(value, list) else dtype)

    def node(
        self, kind: str, inputs: Sequence[Value], dtype: torch.dtype, **attributes: Any
    ) -> Value:
        """Add a node with one output."""
        key = kind, tuple(value.name for value in inputs), repr(attributes)
        name, _ = self._nodes.setdefault(key, (f"value{len(self._nodes)}", attributes))
        return Value(self, name, dtype)

    def serialize(self, outputs: Sequence[Value]) -> tuple[bytes, set[str]]:
        """Return a model of what these outputs need, and the names of all its values.

        The outputs are named `output0`, `output1` and so on.
        """
        names = [f"output{index}" for index in range(len(outputs))]
        pairs = list(zip(names, outputs, strict=True))
        needed = {value.name for value in outputs}
        nodes = [onnx_format.node("Identity", [value.name], name, {}) for name, value in pairs]
        for (kind, sources, _), (name, attributes) in reversed(self._nodes.items()):
            if name in needed:
                needed.update(sources)
                nodes.append(onnx_format.node(kind, sources, name, attributes))
        constants = [
            onnx_format.constant(name, element_types(dtype)[0], array)
            for (dtype, *_), (name, array) in self._constants.items()
            if name in needed
        ]
        inputs = [_declared(value.name, value) for value in self._inputs if value.name in needed]
        declared = [_declared(name, value) for name, value in pairs]
        return onnx_format.model(nodes[::-1], constants, inputs, declared), needed


def _declared(name: str, value: Value) -> bytes:
    return onnx_format.declaration(name, element_types(value.dtype)[0], value.shape)
