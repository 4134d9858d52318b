"""Torch's views and writes in place, expressed in a graph whose values never change.

Each storage is a list of the writes to it, and a read is put together from the latest ones. Only
shapes, strides and offsets matter, so no operator that makes a view needs a translation.
"""

import math
from collections import defaultdict
from itertools import pairwise

import numpy as np
import torch

from rlgrad.replay.onnx_graph import Graph, Value
from rlgrad.replay.tape import NotReplayableError, View


class Memory:
    """The contents of every storage, at the current point of a tape."""

    def __init__(self, graph: Graph) -> None:
        self.inputs: dict[View, Value] = {}  # the contiguous ranges that were read before any write
        self._graph = graph
        self._writes: dict[int, list[tuple[View, Value]]] = defaultdict(list)
        self._types: dict[int, torch.dtype] = {}

    def write(self, view: View, value: Value) -> None:
        """Make `value`, which has the view's shape, the view's content."""
        self._check_type(view)
        if math.prod(view.shape):
            self._writes[view.storage].append((view, value.with_shape(view.shape)))

    def read(self, view: View) -> Value:
        """Return the view's content."""
        self._check_type(view)
        if not math.prod(view.shape):
            return self._graph.constant(np.zeros(view.shape), view.dtype)
        return self._read(view, self._writes[view.storage])

    def _check_type(self, view: View) -> None:
        if self._types.setdefault(view.storage, view.dtype) != view.dtype:
            raise NotReplayableError("it reads the same bytes as two types")

    def _read(self, view: View, writes: list[tuple[View, Value]]) -> Value:
        for index in reversed(range(len(writes))):
            written, value = writes[index]
            if written == view:
                return value
            if contains(written, view):
                return _extract(view, _in_memory_order(written, value), written.offset)
            if _overlap(written, view):
                return self._merge(view, writes[: index + 1])
        shape = [view.shape[axis] for axis in _axes(view)] if _is_dense(view) else [_extent(view)]
        if math.prod(view.shape) == _extent(view) and _is_row_major(view):
            shape = list(view.shape)  # with its axes of size 1, which spares a node
        source = _contiguous(view, view.offset, shape)
        if source not in self.inputs:
            self.inputs[source] = self._graph.input(view.dtype, shape)
        return _extract(view, self.inputs[source], view.offset)

    def _merge(self, view: View, writes: list[tuple[View, Value]]) -> Value:
        """Read a view of which the last write has changed only a part."""
        written, value = writes[-1]
        if not _is_dense(written):
            start = min(view.offset, written.offset)
            stop = max(_end(view), _end(written))
            before = self._read(_contiguous(view, start, [stop - start]), writes[:-1])
            places = self._graph.constant(_places(written).ravel() - start, torch.int64)
            after = before.op("ScatterElements", places, value.reshape(places.shape))
            return _extract(view, after.with_shape(before.shape), start)
        edges = {edge for other, _ in writes for edge in (other.offset, _end(other))}
        inner = sorted(edge for edge in edges if view.offset < edge < _end(view))
        first, *rest = (
            self._read(_contiguous(view, start, [stop - start]), writes)
            for start, stop in pairwise([view.offset, *inner, _end(view)])
        )
        joined = first.op("Concat", *rest, axis=0).with_shape([_extent(view)])
        return _extract(view, joined, view.offset)


def contains(outer: View, inner: View) -> bool:
    """Return whether `outer` is a range without gaps in which all of `inner` lies."""
    is_inside = outer.offset <= inner.offset and _end(inner) <= _end(outer)
    return outer.storage == inner.storage and is_inside and _is_dense(outer)


def _axes(view: View) -> list[int]:
    """Return the axes along which the view moves through memory, the slowest first."""
    moving = [axis for axis, size in enumerate(view.shape) if size > 1 and view.strides[axis]]
    return sorted(moving, key=lambda axis: -view.strides[axis])


def _extent(view: View) -> int:
    return 1 + sum((n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True))


def _end(view: View) -> int:
    return view.offset + _extent(view)


def _is_dense(view: View) -> bool:
    expected = 1
    for axis in reversed(_axes(view)):
        if view.strides[axis] != expected:
            return False
        expected *= view.shape[axis]
    return True


def _is_row_major(view: View) -> bool:
    return _is_dense(view) and _axes(view) == sorted(_axes(view))


def _contiguous(like: View, offset: int, shape: list[int]) -> View:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return View(like.storage, like.dtype, tuple(shape), strides, offset)


def _places(view: View) -> np.ndarray:
    """Return the position of each element in the storage."""
    places = np.array(view.offset)
    for size, stride in zip(view.shape, view.strides, strict=True):
        places = places[..., None] + stride * np.arange(size)
    return places


def _overlap(a: View, b: View) -> bool:
    if _end(a) <= b.offset or _end(b) <= a.offset:
        return False
    if _is_dense(a) and _is_dense(b):
        return True
    return bool(np.isin(_places(a), _places(b), kind="table").any())


def _in_memory_order(view: View, value: Value) -> Value:
    axes = _axes(view)
    if axes == sorted(axes):
        return value
    kept = sorted(axes)
    squeezed = value.reshape([view.shape[axis] for axis in kept])
    return squeezed.permute([kept.index(axis) for axis in axes])


def _extract(view: View, source: Value, start: int) -> Value:
    """Return a view's content from `source`, whose elements are the storage's from `start` on."""
    if source.name in source.graph.zero_names:
        return source.graph.zeros(view.shape, view.dtype)
    axes = _axes(view)
    sizes = [view.shape[axis] for axis in axes]
    if math.prod(sizes) == math.prod(source.shape) and _is_dense(view):
        block: Value | None = source
    else:
        block = _slice(source, view.offset - start, sizes, [view.strides[axis] for axis in axes])
    if block is None:
        places = source.graph.constant(_places(view) - start, torch.int64)
        return source.reshape([math.prod(source.shape)]).op("Gather", places).with_shape(view.shape)
    if axes != sorted(axes):
        block = block.reshape(sizes).permute([axes.index(axis) for axis in sorted(axes)])
    narrow = [size if axis in axes else 1 for axis, size in enumerate(view.shape)]
    return block.reshape(narrow).expand(view.shape)


def _slice(source: Value, offset: int, sizes: list[int], strides: list[int]) -> Value | None:
    """Return the elements at these falling strides, if they are a box in some shape of `source`."""
    total = math.prod(source.shape)
    if not strides or strides[-1] != 1:
        sizes = [*sizes, 1]
        strides = [*strides, 1]
    steps = list(pairwise([total, *strides]))
    if any(outer % inner for outer, inner in steps):
        return None
    shape = [outer // inner for outer, inner in steps]
    starts = [offset % outer // inner for outer, inner in steps]
    stops = [start + size for start, size in zip(starts, sizes, strict=True)]
    if any(stop > size for stop, size in zip(stops, shape, strict=True)):
        return None
    return source.reshape(shape).op("Slice", starts, stops).with_shape(sizes)
