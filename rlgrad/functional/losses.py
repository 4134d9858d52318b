"""The losses of the policy and the critic, from tensors of shape [B]."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Reduction = Literal["mean", "sum"]


def reinforce_loss(log_probs: Tensor, weights: Tensor) -> Tensor:
    """Return -sum(weight * log p(action)) (Williams 1992). [B], [B] -> scalar."""
    assert log_probs.shape == weights.shape
    return -(weights * log_probs).sum()


def squared_errors(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Return |p - one_hot(label)|^2 / 2 for each sample. [B, ..., choices], [B, ...] -> [B]."""
    one_hot = functional.one_hot(labels, probabilities.shape[-1])
    return (probabilities - one_hot).square().flatten(1).sum(-1) / 2


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip: Tensor | float) -> Tensor:
    """Return PPO's policy loss (Schulman et al. 2017, equation 7). [B], [B] -> scalar.

        L = -mean(min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A))

    The minimum takes away the gain from moving a ratio past the clip, but never the penalty.
    """
    assert ratios.shape == advantages.shape
    clipped = ratios.clamp(1 - clip, 1 + clip)  # type: ignore[arg-type]
    return -torch.minimum(ratios * advantages, clipped * advantages).mean()


def kl_penalty(log_ratios: Tensor) -> Tensor:
    """Estimate KL(new || old) from the old policy's samples. [B] -> scalar.

        L = mean(ratio * log ratio - ratio + 1)

    Beside -ratio * A, and with a weight of beta, it is least at log ratio = A / beta. So a sample
    moves as far as its advantage warrants, where a clip stops large and small ones at one place.
    """
    return (log_ratios.exp() * log_ratios - log_ratios.expm1()).mean()


def value_loss(values: Tensor, targets: Tensor, kind: Literal["mse", "smooth_l1"]) -> Tensor:
    """Return the mean of e^2, or of e^2 / 2 below |e| = 1 and |e| - 1/2 above. [B] -> scalar."""
    loss = functional.mse_loss if kind == "mse" else functional.smooth_l1_loss
    return loss(values, targets)
