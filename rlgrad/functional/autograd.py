"""Operations with a backward pass of their own: gradient scaling and a sparse product."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional


def scale_gradient(x: Tensor, scales: Tensor) -> Tensor:
    """Return y = x, with the gradient dL/dx[i] = scales[i] * dL/dy[i]. [B, ...], [B] -> [B, ...].

    Backpropagation is linear, so this scales all that sample i adds to any parameter's gradient.
    """
    scales = scales.view(-1, *[1] * (x.dim() - 1))
    y: Tensor = _ScaleGradient.apply(x, scales)  # type: ignore[no-untyped-call]
    return y


class _ScaleGradient(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scales: Tensor) -> Tensor:
        ctx.save_for_backward(scales)
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (scales,) = ctx.saved_tensors
        return gradient * scales, None


def sparse_product(columns: Tensor, starts: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """Return X @ weights, with a gradient for the weights alone. [B, K], [K, F] -> [B, F].

    X comes as a list of its entries, row after row: their `columns` and `values`, and the place
    in that list at which each row `starts`. Entries of one row in the same column add up.
    """
    if not torch.is_grad_enabled():
        return _product(columns, starts, values, weights)
    y: Tensor = _Product.apply(columns, starts, values, weights)  # type: ignore[no-untyped-call]
    return y


def _product(columns: Tensor, starts: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    return functional.embedding_bag(columns, weights, starts, mode="sum", per_sample_weights=values)


class _Product(Function):
    """dL/dweights = X.T @ dL/dY is a sparse product too, and faster than torch's own backward."""

    @staticmethod
    def forward(
        ctx: Any, columns: Tensor, starts: Tensor, values: Tensor, weights: Tensor
    ) -> Tensor:
        ctx.save_for_backward(columns, starts, values)
        ctx.width = len(weights)
        return _product(columns, starts, values, weights.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None, Tensor]:
        columns, starts, values = (tensor.numpy() for tensor in ctx.saved_tensors)
        rows = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(columns)))
        # numpy sorts small integers by radix, in linear time.
        order = columns.astype(np.min_scalar_type(ctx.width)).argsort(kind="stable")
        counts = np.bincount(columns, minlength=ctx.width)
        transposed = (rows[order], counts.cumsum() - counts, values[order])
        by_column, column_starts, entries = map(torch.from_numpy, transposed)
        return None, None, None, _product(by_column, column_starts, entries, gradient.contiguous())
