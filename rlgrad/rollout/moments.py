"""The mean and the variance of samples that all ranks hold together."""

from functools import reduce

from torch import Tensor

from rlgrad.functional.statistics import Moments, merged, moments_of
from rlgrad.system.ranks import Ranks


def joint_moments(samples: Tensor, valid: Tensor, ranks: Ranks) -> Moments:
    """Return the moments of the valid samples of all ranks. Both tensors have one shape."""
    moments = moments_of(samples.flatten(), valid.flatten())
    if ranks.count == 1:
        return moments
    each = ranks.all_gather(Moments(*(tensor.cpu() for tensor in moments)))
    return Moments(*(tensor.to(samples.device) for tensor in reduce(merged, each)))
