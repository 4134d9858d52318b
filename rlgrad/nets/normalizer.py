"""The one normaliser of observations, which no unit, offset, sentinel or constant can blind."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rlgrad.functional.statistics import inlier_moments

_MAX_OUTPUT = 10
_KNEE = 3.0
_LARGEST = torch.finfo(torch.float32).max  # stands in for infinity
_FADE_IN = 0.1  # with each update
# After `init_from`, in deviations: a number that lies further out, or varies less, is hidden.
_MAX_SHIFT = 5
_MIN_SPREAD = 0.012


def reservoir_rows(numbers: int) -> int:
    """Return how many samples a normaliser keeps, if each has this many numbers."""
    return min(max(2**20 // max(1, numbers), 64), 1024)


class Normalizer(nn.Module):
    """(x - mean) / std, which beyond 3 grows as a logarithm, up to 10. Only `observe` changes it.

    The mean and std are those of the inliers in a reservoir, which is a uniform sample of all that
    was observed. Its first two rows are the lowest and the highest values, so that even the rarest
    event is in it. A number that has never varied has a gain of zero, and fades in once it does.

    An axis of `shape` that has a size of 1 shares its statistics, as an image's pixels do.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.samples = nn.Buffer(torch.tensor(0))
        self.reservoir = nn.Buffer(torch.zeros(reservoir_rows(math.prod(shape)), *shape).double())
        self.mean = nn.Buffer(torch.zeros(shape).double())
        self.inverse_std = nn.Buffer(torch.zeros(shape).double())
        self.gain = nn.Buffer(torch.zeros(shape))
        self.knee = nn.Buffer(torch.tensor(_KNEE))

    def forward(self, x: Tensor) -> Tensor:
        """Return the standardised numbers, as float32."""
        mean = self.mean
        knee = self.knee
        finite = x.to(mean.dtype).clamp(-_LARGEST, _LARGEST)
        standard = ((finite - mean) * self.inverse_std).float()
        linear = standard.clamp(-knee, knee)
        squashed = linear.addcmul((standard - linear).abs().log1p(), linear.sign())
        return squashed.clamp(-_MAX_OUTPUT, _MAX_OUTPUT) * self.gain

    def observe(self, x: Tensor) -> None:
        """Update the statistics with a batch, [B, ...]."""
        x = self._as_samples(x)
        before = int(self.samples)
        self.samples.add_(len(x))
        rng = np.random.default_rng(before)
        is_replaced = rng.random(len(self.reservoir)) * (before + len(x)) >= before
        rows = torch.from_numpy(np.flatnonzero(is_replaced))
        drawn = x[torch.from_numpy(rng.integers(len(x), size=len(rows)))]
        candidates = torch.cat([self.reservoir[:2], x]) if before else x
        self.reservoir[rows] = drawn
        self.reservoir[0] = candidates.amin(0)
        self.reservoir[1] = candidates.amax(0)
        mean, std = inlier_moments(self.reservoir)
        self.mean.copy_(mean)
        self.inverse_std.copy_(std.reciprocal().where(std > 0, 0))
        self.gain.add_((std > 0) * (_FADE_IN if before else 1.0)).clamp_(max=1)

    def forget_unfitting(self, x: Tensor) -> bool:
        """Forget the statistics of each number that they would hide in a batch of another task.

        Returns whether there was any.
        """
        fresh = Normalizer(self.mean.shape).to(self.mean)
        fresh.observe(x)
        is_shifted = (fresh.mean - self.mean).abs() * self.inverse_std > _MAX_SHIFT
        spread = (self.inverse_std / fresh.inverse_std).where(fresh.inverse_std > 0, 0)
        is_hidden = is_shifted | (spread > _MAX_SHIFT) | ((spread > 0) & (spread < _MIN_SPREAD))
        self.reservoir.copy_(fresh.reservoir.where(is_hidden, self.reservoir))
        return bool(is_hidden.any())

    @property
    def needs_float64(self) -> bool:
        """Whether some number lies so far from zero that float32 would hide how it varies."""
        return bool((self.mean.abs() * self.inverse_std > 2**20).any())

    def _as_samples(self, x: Tensor) -> Tensor:
        shared = [axis for axis, size in enumerate(self.mean.shape, 1) if size == 1]
        x = x.movedim(shared, list(range(1, len(shared) + 1)))
        return x.reshape(-1, *self.mean.shape).to(self.mean.dtype).clamp(-_LARGEST, _LARGEST)
