"""A GRU over whole sequences, with a backward pass of two operations for each step."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable


def gru_states(inputs: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return the state after each step, [T, B, H], as `nn.GRU` does.

    On a CPU, torch's own spends its time on some thirty small operations for each step.

        r, z = sigmoid(inputs[r, z] + (W h + b)[r, z])
        n = tanh(inputs[n] + r * (W h + b)[n])
        h' = n + z * (h - n)

    Args:
        inputs: [T, B, 3 H], after the input's weights and bias.
        first: [B, H], the state before the first step. It gets no gradient.
        weight: [3 H, H], the state's.
        bias: [3 H], the state's.
    """
    states: Tensor = _States.apply(inputs, first, weight, bias)  # type: ignore[no-untyped-call]
    return states


class _States(Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        steps, count, _ = inputs.shape
        size = first.shape[1]
        # Gate by gate, so that each operation in the loop reads one block of memory.
        by_gate = inputs.view(steps, count, 3, size).transpose(1, 2)
        gates = inputs.new_empty(by_gate.shape)  # they become r, z and (W h + b)[n]
        gates.copy_(bias.view(3, 1, size))
        gates[:, :2] += by_gate[:, :2]
        news = by_gate[:, 2].clone(memory_format=torch.contiguous_format)
        weights = weight.view(3, size, size).mT.contiguous()
        states = first.new_empty(steps + 1, count, size)
        states[0] = first
        thrice = states[:-1, None].expand(-1, 3, -1, -1)
        rows = states.unbind()
        views = (gates, gates[:, :2], *gates.unbind(1), news, thrice)
        for t, (gate, pair, reset, keep, recalled, new, state) in enumerate(
            zip(*views, strict=True)
        ):
            gate.baddbmm_(state, weights)
            pair.sigmoid_()
            new.addcmul_(reset, recalled).tanh_()
            torch.lerp(new, rows[t], keep, out=rows[t + 1])
        ctx.save_for_backward(gates, news, states, weight)
        return states[1:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        gates, news, states, weight = ctx.saved_tensors
        reset, keep, recalled = gates.unbind(1)
        before = states[:-1]
        size = before.shape[2]
        # How h' changes with each part of W h + b, and with h directly. [T, B, 4, H]
        by_new = (1 - keep) * (1 - news * news)
        by_recalled = by_new * reset
        by_reset = by_recalled * recalled * (1 - reset)
        by_keep = (before - news) * keep * (1 - keep)
        terms = torch.stack([by_reset, by_keep, by_recalled, keep], 2)

        # The whole gradient of each state. The terms become gradients as they are multiplied.
        totals = upstream.clone(memory_format=torch.contiguous_format)
        weights = torch.cat([weight, torch.eye(size, dtype=weight.dtype, device=weight.device)])
        rows = totals.unbind()
        steps = zip(terms, terms.flatten(2), totals[:, :, None], strict=True)
        for t, (term, flat, total) in reversed(list(enumerate(steps))):
            term.mul_(total)
            if t:
                rows[t - 1].addmm_(flat, weights)

        of_inputs = torch.cat([terms[:, :, :2].flatten(2), by_new * totals], 2)
        of_product = terms.flatten(2).flatten(0, 1)[:, : 3 * size]
        return of_inputs, None, of_product.T @ before.flatten(0, 1), of_product.sum(0)
