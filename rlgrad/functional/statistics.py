"""Statistics of a batch of B samples, and of a stream of batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_EPSILON = 1e-8
_JUMP = 8
_TAIL = 4


class Moments(NamedTuple):
    """The count, the mean and the variance of some samples."""

    samples: Tensor  # how many, as a scalar
    mean: Tensor
    variance: Tensor


def standardize(samples: Tensor, moments: Moments) -> Tensor:
    """Return (x - mean) / (std + epsilon). One sample, or equal ones, turn into zeros."""
    return (samples - moments.mean) / (moments.variance.sqrt() + _EPSILON)


def signal_and_variance(estimates: Tensor) -> tuple[Tensor, Tensor]:
    """Return both from K >= 2 independent estimates g of one vector. [K, D] -> scalar, scalar.

        variance = sum(|g - mean(g)|^2) / (K - 1)      estimates E|g - E g|^2
        signal   = |mean(g)|^2 - variance / K          estimates |E g|^2

    The mean of K estimates still holds variance / K of noise. Both results are unbiased, so the
    signal comes out negative at times when it is small.
    """
    variances, mean = torch.var_mean(estimates, dim=0, correction=1)
    variance = variances.sum()
    return mean.square().sum() - variance / len(estimates), variance


def approximate_kl(log_ratios: Tensor) -> Tensor:
    """Estimate KL(old || new) from the old policy's samples, as mean(ratio - 1 - log ratio).

    Unlike mean(-log ratio), which has the same expectation, it is never negative.
    """
    return (log_ratios.expm1() - log_ratios).mean()


def clip_fraction(ratios: Tensor, clip: Tensor | float) -> Tensor:
    """Return the share of samples with |ratio - 1| > clip. [B] -> scalar."""
    return ((ratios - 1).abs() > clip).float().mean()


def explained_variance(values: Tensor, targets: Tensor, valid: Tensor | None = None) -> Tensor:
    """Return 1 - Var(target - value) / Var(target), which is not finite for equal targets."""
    valid = torch.ones_like(values, dtype=torch.bool) if valid is None else valid
    return 1 - moments_of(targets - values, valid).variance / moments_of(targets, valid).variance


def moments_of(samples: Tensor, valid: Tensor) -> Moments:
    """Return the moments of the valid samples. [B, ...], [B] -> a mean and a variance, [...].

    Masking, unlike indexing, keeps every shape fixed, so a GPU is not waited for.
    """
    count = valid.sum()
    valid = valid.view(-1, *[1] * (samples.dim() - 1))
    # Measured from one of the samples, equal ones have a variance of exactly zero.
    shift = samples.index_select(0, valid.byte().argmax().view(1))[0]
    shifted = (samples - shift).where(valid, 0)
    mean = shifted.sum(0) / count.clamp(min=1)
    variance = (shifted - mean).where(valid, 0).square().sum(0) / count.clamp(min=1)
    return Moments(count, shift + mean, variance)


def merged(a: Moments, b: Moments) -> Moments:
    """Return the moments of both sets (Chan et al. 1979), with w = b's share of the samples.

    mean     = mean_a + w * (mean_b - mean_a)
    variance = (1 - w) * var_a + w * var_b + w * (1 - w) * (mean_b - mean_a)^2
    """
    samples = a.samples + b.samples
    w = b.samples / samples.clamp(min=1)
    gap = b.mean - a.mean
    variance = (1 - w) * a.variance + w * b.variance + w * (1 - w) * gap**2
    return Moments(samples, a.mean + w * gap, variance)


def inlier_moments(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the deviation without sentinels or long tails. [B, ...] -> [...] each.

    Of the gaps |x - median|, in order and from their own median on, the first that is over 8 times
    the one before begins the sentinels, which are left out. The other gaps are clipped at 4 times
    their 90th percentile. Each distinct value counts once in these quantiles, so a sentinel may be
    as common as it likes.
    """
    ordered = _sorted(samples)
    is_new = torch.cat([torch.ones_like(ordered[:1]), ordered.diff(dim=0)]) > 0
    median = _quantile(_sorted(ordered.where(is_new, torch.inf)), 0.5)
    shifted = ordered - median
    gaps = _sorted(shifted.abs().where(is_new & (shifted != 0), torch.inf))
    is_last = (gaps >= _quantile(gaps, 0.5)) & (gaps.roll(-1, 0) > _JUMP * gaps)
    fence = gaps.where(is_last, torch.inf).amin(0)
    limit = _TAIL * _quantile(gaps.where(gaps <= fence, torch.inf), 0.9)
    is_inlier = shifted.abs() <= fence
    shifted = shifted.clamp(-limit, limit)
    count = is_inlier.sum(0)
    mean = shifted.where(is_inlier, 0).sum(0) / count
    variance = (shifted - mean).where(is_inlier, 0).square().sum(0) / count
    return median + mean, variance.sqrt()


def _sorted(samples: Tensor) -> Tensor:
    """Sort along the first axis. On a CPU, numpy is several times as fast as torch."""
    if samples.device.type != "cpu":
        return samples.sort(0).values
    return torch.from_numpy(np.sort(samples.numpy(), axis=0))


def _quantile(ordered: Tensor, share: float) -> Tensor:
    """Return the lower quantile of the finite values, or infinity if there are none."""
    last = (ordered.isfinite().sum(0, keepdim=True) - 1).clamp(min=0)
    return ordered.gather(0, (share * last).long())[0]
