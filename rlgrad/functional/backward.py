"""Changing a gradient on its way back through the network."""

from typing import Any

from torch import Tensor
from torch.autograd import Function


def scale_gradient(x: Tensor, scales: Tensor) -> Tensor:
    """Forward y[i] = x[i], backward dL/dx[i] = scales[i] * dL/dy[i]. [B, ...], [B] -> [B, ...].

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
