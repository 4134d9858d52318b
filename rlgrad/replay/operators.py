"""Torch's operators in terms of ONNX's.

Each translation takes the `View` of the operator's first result, and then the operator's own
arguments, with a `Value` for each tensor. It also serves the operator's form that works in place.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from rlgrad.replay.onnx_graph import Value
from rlgrad.replay.tape import NotReplayableError, View

Translation = Callable[..., Any]
_Function = TypeVar("_Function", bound=Translation)
OPERATORS: dict[str, Translation] = {}
_NO_REDUCTION, _MEAN = 0, 1  # of a loss


def _translates(*names: str) -> Callable[[_Function], _Function]:
    def register(translation: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names, translation))
        return translation

    return register


def _common_type(*operands: Any) -> torch.dtype:
    """Return the type in which torch would compare these two values or numbers."""
    examples = [
        torch.empty([0] * bool(x.shape), dtype=x.dtype) if isinstance(x, Value) else x
        for x in operands
    ]
    return torch.result_type(*examples)


# Element by element


def _promoted(formula: Translation, out: View, *args: Any, **kwargs: Any) -> Any:
    """Apply a formula to tensors that have first been given the result's type."""
    graph = next(x.graph for x in args if isinstance(x, Value))
    first, *rest = (x.to(out.dtype) if isinstance(x, Value) else x for x in args)
    return formula(graph.operand(first, out.dtype), *rest, **kwargs)


def _clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    is_scalar = [not isinstance(b, Value) or not b.shape for b in (low, high)]
    if low is not None and high is not None and all(is_scalar):
        return x.op("Clip", low, high)
    x = x if low is None else x.op("Max", low)
    return x if high is None else x.op("Min", high)


def _power(x: Value, exponent: Any) -> Value:
    if exponent == 1:
        return x
    return x * x if exponent == 2 else x.op("Pow", exponent)


def _divide(x: Value, y: Any, rounding_mode: str | None = None) -> Value:
    divisor = x.graph.operand(y, x.dtype)
    if rounding_mode is None:
        return x / divisor
    if x.dtype.is_floating_point or rounding_mode != "floor":
        raise NotReplayableError("it rounds a quotient")
    return (x - x.op("Mod", divisor)) / divisor


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale != 1:
        raise NotReplayableError("it uses CELU")
    return x.op("Elu", alpha=float(alpha)) * scale


def _elu_backward(
    gradient: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    below = x + alpha * scale if is_result else (x * input_scale).op("Exp") * (alpha * scale)
    return gradient * (below * input_scale).where(x.op("LessOrEqual", 0), scale)


def _normal_cdf(x: Value, approximate: str) -> Value:
    if approximate != "none":
        raise NotReplayableError("it uses an approximate GELU")
    return ((x * math.sqrt(0.5)).op("Erf") + 1) * 0.5


def _gelu_backward(gradient: Value, x: Value, approximate: str = "none") -> Value:
    density = (x * x * -0.5).op("Exp") / math.sqrt(2 * math.pi)
    return gradient * (_normal_cdf(x, approximate) + x * density)


def _silu_backward(gradient: Value, x: Value) -> Value:
    gate = x.op("Sigmoid")
    return gradient * gate * (x * (1 - gate) + 1)


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return x.where((x * beta).op("Greater", threshold), (x * beta).op("Softplus") / beta)


def _node(kind: str) -> Translation:
    return lambda x, *others: x.op(kind, *others)


_UNARY = ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Relu")
_UNARY += ("Round", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh")  # type: ignore[assignment]
_FORMULAS: dict[str, Translation] = {
    **{kind.lower(): _node(kind) for kind in _UNARY},
    "sgn": _node("Sign"),
    "maximum": _node("Max"),
    "minimum": _node("Min"),
    "clamp_min": _node("Max"),
    "clamp_max": _node("Min"),
    "logical_and": _node("And"),
    "logical_or": _node("Or"),
    "logical_not": _node("Not"),
    "bitwise_and": _node("And"),  # of integers, ONNX Runtime refuses these four
    "bitwise_or": _node("Or"),
    "bitwise_xor": _node("Xor"),
    "bitwise_not": _node("Not"),
    "remainder": _node("Mod"),
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "mul": lambda x, y: x * y,
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "pow": _power,
    "addcmul": lambda x, y, z, value=1: x + y * z * value,
    "addcdiv": lambda x, y, z, value=1: x + y / z * value,
    "lerp": lambda x, y, weight: x + (y - x) * weight,
    "rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
    "log1p": lambda x: (x + 1).op("Log"),
    "expm1": lambda x: x.to(torch.float64).op("Exp") - 1,
    "clamp": _clamp,
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "elu": _elu,
    "gelu": lambda x, approximate="none": x * _normal_cdf(x, approximate),
    "leaky_relu": lambda x, slope=0.01: x.op("LeakyRelu", alpha=float(slope)),
    "silu": lambda x: x * x.op("Sigmoid"),
    "softplus": _softplus,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid_backward": lambda gradient, y: gradient * (y * (1 - y)),
    "threshold_backward": lambda gradient, x, low: gradient * x.op("Greater", low).to(x.dtype),
    "elu_backward": _elu_backward,
    "gelu_backward": _gelu_backward,
    "leaky_relu_backward": lambda g, x, slope, _: g.where(x.op("Greater", 0), g * slope),
    "silu_backward": _silu_backward,
    "softplus_backward": lambda gradient, x, beta, _: gradient * (x * beta).op("Sigmoid"),
}
OPERATORS.update({name: partial(_promoted, formula) for name, formula in _FORMULAS.items()})


def _compare(kind: str, out: View, x: Value, y: Any) -> Value:
    dtype = _common_type(x, y)
    return x.to(dtype).op(kind, x.graph.operand(y, dtype).to(dtype))


OPERATORS.update(
    eq=partial(_compare, "Equal"),
    ne=lambda out, x, y: _compare("Equal", out, x, y).op("Not"),
    lt=partial(_compare, "Less"),
    le=partial(_compare, "LessOrEqual"),
    gt=partial(_compare, "Greater"),
    ge=partial(_compare, "GreaterOrEqual"),
    isnan=lambda out, x: x.op("IsNaN"),
    where=lambda out, condition, x, y: x.to(out.dtype).where(condition, y.to(out.dtype)),
    clone=lambda out, x, **layout: x,
    _to_copy=lambda out, x, **layout: x,
    zero=lambda out, x: x.graph.zeros(out.shape, out.dtype),
)


@_translates("copy", "fill")
def _copy(out: View, x: Value, source: Any, non_blocking: bool = False) -> Value:
    return x.graph.operand(source, out.dtype).expand(out.shape)


@_translates("masked_fill")
def _masked_fill(out: View, x: Value, mask: Value, value: Any) -> Value:
    return x.graph.operand(value, out.dtype).to(out.dtype).where(mask, x)


# Products


@_translates("addmm")
def _addmm(
    out: View, bias: Value | None, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> Value:
    transposed = a.graph.transposed
    flags = {"transA": int(a.name in transposed), "transB": int(b.name in transposed)}
    a, b = (transposed.get(x.name, x) for x in (a, b))
    rest = [b] if bias is None else [b, bias]
    return a.op("Gemm", *rest, alpha=float(alpha), beta=float(beta), **flags)


OPERATORS.update(
    mm=lambda out, a, b: _addmm(out, None, a, b),
    bmm=lambda out, a, b: a.op("MatMul", b),
    mv=lambda out, a, b: a.op("MatMul", b),
    dot=lambda out, a, b: (a * b).op("ReduceSum", keepdims=0),
)


# Reductions


def _axes(x: Value, dims: Sequence[int] | int | None) -> list[int]:
    """Return the axes that torch means: with none given, all."""
    dims = [dims] if isinstance(dims, int) else dims
    return [dim % len(x.shape) for dim in dims or range(len(x.shape))] if x.shape else []


def _reduce(
    kind: str, out: View, x: Value, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    if not math.prod(x.shape):
        raise NotReplayableError("it reduces an empty tensor")
    axes = [axis for axis in _axes(x, dims) if x.shape[axis] > 1]
    x = x.to(torch.int32 if out.dtype == torch.bool else out.dtype)
    if not axes:
        return x.reshape(out.shape)
    if kind == "ReduceSum" and axes == [0] and len(x.shape) == 2 and x.dtype == torch.float32:
        ones = x.graph.constant(np.ones((1, x.shape[0])), x.dtype)  # thrice as fast, for a bias
        return ones.op("MatMul", x).with_shape([1, x.shape[1]]).reshape(out.shape)
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    if tuple(kept) == out.shape:
        return x.op(kind, axes, keepdims=0)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return x.op(kind, axes).with_shape(shape).reshape(out.shape)


def _position(
    kind: str, out: View, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    x = x.reshape([math.prod(x.shape)]) if dim is None else x
    x = x if x.dtype.is_floating_point else x.to(torch.float64)
    keepdims = int(keepdim and dim is not None)
    position = x.graph.node(kind, [x], torch.int64, axis=dim or 0, keepdims=keepdims)
    return position.reshape(out.shape) if dim is None else position


def _extreme(kind: str, out: View, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    values = _reduce(f"Reduce{kind}", out, x, dim)
    return values if dim is None else (values, _position(f"Arg{kind}", out, x, dim, keepdim))


@_translates("var")
def _variance(
    out: View, x: Value, dims: Any = None, correction: float | None = None, keepdim: bool = False
) -> Value:
    centred = x - x.op("ReduceMean", _axes(x, dims))
    squares = _reduce("ReduceSum", out, (centred * centred).with_shape(x.shape), dims)
    count = math.prod(x.shape) / math.prod(out.shape)
    return squares / (count - (1 if correction is None else correction))


@_translates("linalg_vector_norm")
def _norm(out: View, x: Value, order: float = 2, dims: Any = None, keepdim: bool = False) -> Value:
    if order not in (1, 2):
        raise NotReplayableError(f"it takes a norm of order {order}")
    return _reduce(f"ReduceL{order:.0f}", out, x.op("Abs").with_shape(x.shape), dims)


OPERATORS.update(
    sum=partial(_reduce, "ReduceSum"),
    mean=partial(_reduce, "ReduceMean"),
    amax=partial(_reduce, "ReduceMax"),
    amin=partial(_reduce, "ReduceMin"),
    logsumexp=partial(_reduce, "ReduceLogSumExp"),
    any=lambda out, x, *dims: _reduce("ReduceMax", out, x.to(torch.bool), *dims),
    all=lambda out, x, *dims: _reduce("ReduceMin", out, x.to(torch.bool), *dims),
    argmax=partial(_position, "ArgMax"),
    argmin=partial(_position, "ArgMin"),
    max=partial(_extreme, "Max"),
    min=partial(_extreme, "Min"),
    std=lambda *args, **kwargs: _variance(*args, **kwargs).op("Sqrt"),
    cumsum=lambda out, x, dim, dtype=None: x.to(out.dtype).op(
        "CumSum", x.graph.constant(dim, torch.int64)
    ),
    _softmax=lambda out, x, dim, _: x.op("Softmax", axis=dim),
    _log_softmax=lambda out, x, dim, _: x.op("LogSoftmax", axis=dim),
    _softmax_backward_data=lambda out, g, y, dim, _: y * (g - (g * y).op("ReduceSum", [dim])),
    _log_softmax_backward_data=lambda out, g, y, dim, _: g - y.op("Exp") * g.op("ReduceSum", [dim]),
)


# Losses and layers


def _reduced_loss(losses: Value, reduction: int) -> Value:
    if reduction == _NO_REDUCTION:
        return losses
    return losses.op("ReduceMean" if reduction == _MEAN else "ReduceSum", keepdims=0)


def _loss_gradient(out: View, gradient: Value, slopes: Value, reduction: int) -> Value:
    return slopes * (gradient / math.prod(out.shape) if reduction == _MEAN else gradient)


@_translates("mse_loss")
def _mse_loss(out: View, x: Value, y: Value, reduction: int = _MEAN) -> Value:
    return _reduced_loss((x - y) * (x - y), reduction)


@_translates("mse_loss_backward")
def _mse_loss_backward(out: View, gradient: Value, x: Value, y: Value, reduction: int) -> Value:
    return _loss_gradient(out, gradient, (x - y) * 2, reduction)


@_translates("smooth_l1_loss")
def _smooth_l1_loss(
    out: View, x: Value, y: Value, reduction: int = _MEAN, beta: float = 1
) -> Value:
    error = (x - y).op("Abs")
    losses = (error * error / (2 * beta)).where(error.op("Less", beta), error - beta / 2)
    return _reduced_loss(losses, reduction)


@_translates("smooth_l1_loss_backward")
def _smooth_l1_loss_backward(
    out: View, gradient: Value, x: Value, y: Value, reduction: int, beta: float
) -> Value:
    return _loss_gradient(out, gradient, ((x - y) / beta).op("Clip", -1, 1), reduction)


@_translates("native_layer_norm")
def _layer_norm(
    out: View, x: Value, shape: list[int], weight: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, Value, Value]:
    axes = list(range(-len(shape), 0))
    mean = x.op("ReduceMean", axes)
    centred = x - mean
    scale = ((centred * centred).op("ReduceMean", axes) + epsilon).op("Sqrt").op("Reciprocal")
    y = centred * scale * (1 if weight is None else weight)
    return y if bias is None else y + bias, mean, scale


@_translates("native_layer_norm_backward")
def _layer_norm_backward(
    out: View,
    gradient: Value,
    x: Value,
    shape: list[int],
    mean: Value,
    scale: Value,
    weight: Value | None,
    *unused: Any,
) -> tuple[Value, Value, Value]:
    axes = list(range(-len(shape), 0))
    standard = (x - mean) * scale
    inner = gradient * (1 if weight is None else weight)
    along = standard * (inner * standard).op("ReduceMean", axes)
    of_x = (inner - inner.op("ReduceMean", axes) - along) * scale
    batch = list(range(len(x.shape) - len(shape)))
    of_weight, of_bias = (
        terms.op("ReduceSum", batch, keepdims=0, noop_with_empty_axes=1)
        for terms in (gradient * standard, gradient)
    )
    return of_x, of_weight, of_bias


# Joining and indexing


@_translates("cat")
def _cat(out: View, parts: list[Value], dim: int = 0) -> Value:
    first, *rest = (part.to(out.dtype) for part in parts if math.prod(part.shape))
    return first.op("Concat", *rest, axis=dim) if rest else first


@_translates("stack")
def _stack(out: View, parts: list[Value], dim: int = 0) -> Value:
    shape = list(out.shape)
    shape[dim] = 1
    return _cat(out, [part.reshape(shape) for part in parts], dim)


@_translates("flip")
def _flip(out: View, x: Value, dims: list[int]) -> Value:
    return x.op("Slice", [-1] * len(dims), [-(2**62)] * len(dims), dims, [-1] * len(dims))


@_translates("constant_pad_nd")
def _pad(out: View, x: Value, widths: list[int], value: float = 0) -> Value:
    widths = widths + [0] * (2 * len(x.shape) - len(widths))
    return x.op("Pad", widths[-2::-2] + widths[::-2], value)


@_translates("slice_backward")
def _slice_backward(
    out: View, gradient: Value, shape: list[int], dim: int, start: int, stop: int, step: int
) -> Value:
    if step != 1:
        raise NotReplayableError("it takes the gradient of a slice with gaps")
    before = slice(start, stop).indices(shape[dim])[0]
    widths = np.zeros((2, len(shape)), int)
    widths[:, dim] = before, shape[dim] - before - gradient.shape[dim]
    return gradient.op("Pad", widths.ravel().tolist())


@_translates("select_backward")
def _select_backward(out: View, gradient: Value, shape: list[int], dim: int, index: int) -> Value:
    thin = list(shape)
    thin[dim] = 1
    return _slice_backward(out, gradient.reshape(thin), shape, dim, index, shape[dim], 1)


def _index_tuples(x: Value, indices: list[Value | None]) -> tuple[int, Value]:
    """Return the first indexed axis, and the indices side by side on a last axis."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [index for index in indices if index is not None]
    if any(index.dtype in (torch.bool, torch.uint8) for index in given):
        raise NotReplayableError("it indexes with a mask, so its shapes vary")
    if len(axes) > 1 and axes != list(range(len(axes))):
        raise NotReplayableError("it indexes several inner axes at once")
    shape = np.broadcast_shapes(*(index.shape for index in given))
    first, *rest = (index.to(torch.int64).expand(shape).reshape([*shape, 1]) for index in given)
    tuples = first.op("Concat", *rest, axis=-1) if rest else first
    return axes[0], tuples.with_shape([*shape, len(given)])


@_translates("index")
def _index(out: View, x: Value, indices: list[Value | None]) -> Value:
    axis, tuples = _index_tuples(x, indices)
    if tuples.shape[-1] > 1:
        return x.op("GatherND", tuples)
    return x.op("Gather", tuples.reshape(tuples.shape[:-1]), axis=axis)


@_translates("index_put", "_index_put_impl")
def _index_put(
    out: View,
    x: Value,
    indices: list[Value | None],
    values: Value,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Value:
    axis, tuples = _index_tuples(x, indices)
    *batch, count = tuples.shape
    outer = x.shape[:axis]
    inner = x.shape[axis + count :]
    values = values.to(x.dtype).expand([*outer, *batch, *inner])
    reduction = "add" if accumulate else "none"
    if not axis:
        return x.op("ScatterND", tuples, values, reduction=reduction)
    shape = [*outer, math.prod(batch), *inner]
    places = tuples.reshape([math.prod(batch)] + [1] * len(inner)).expand(shape)
    return x.op("ScatterElements", places, values.reshape(shape), axis=axis, reduction=reduction)


def _index_along(
    accumulate: bool, out: View, x: Value, dim: int, index: Value, values: Any
) -> Value:
    skipped: list[Value | None] = [None] * (dim % len(x.shape))
    return _index_put(out, x, [*skipped, index], x.graph.operand(values, x.dtype), accumulate)


def _scatter(reduction: str, out: View, x: Value, dim: int, index: Value, values: Any) -> Value:
    values = x.graph.operand(values, x.dtype).expand(index.shape)
    return x.op("ScatterElements", index, values, axis=dim, reduction=reduction)


@_translates("embedding_dense_backward")
def _embedding_backward(
    out: View, gradient: Value, index: Value, rows: int, padding: int, by_frequency: bool
) -> Value:
    if padding >= 0 or by_frequency:
        raise NotReplayableError("it uses an embedding with options")
    zeros = gradient.graph.zeros(out.shape, out.dtype)
    return _index_put(out, zeros, [index], gradient, accumulate=True)


OPERATORS.update(
    index_select=lambda out, x, dim, index: x.op(
        "Gather", index.reshape([math.prod(index.shape)]), axis=dim
    ),
    embedding=lambda out, table, index, *options: table.op("Gather", index),
    gather=lambda out, x, dim, index: x.op("GatherElements", index, axis=dim),
    index_add=partial(_index_along, True),
    index_copy=partial(_index_along, False),
    index_fill=partial(_index_along, False),
    scatter=partial(_scatter, "none"),
    scatter_add=partial(_scatter, "add"),
)
