"""Running statistics that are saved with the agent."""

import torch
from torch import Tensor, nn

from rlgrad.functional.moments import Moments, merged

MOST_DEVIATIONS = 10


class Normalizer(nn.Module):
    """(x - mean) / std, within 10 deviations. Only `update` changes it.

    The variance is a square, so it needs float64 and a tiny epsilon to serve every unit.
    """

    def __init__(self, shape: tuple[int, ...], legacy: bool = False) -> None:
        super().__init__()
        self._epsilon, dtype = (1e-8, torch.float32) if legacy else (1e-60, torch.float64)
        self.samples = nn.Buffer(torch.tensor(0))
        self.mean = nn.Buffer(torch.zeros(shape))
        self.variance = nn.Buffer(torch.ones(shape, dtype=dtype))

    def update(self, moments: Moments) -> None:
        old = Moments(self.samples, self.mean, self.variance)
        new = Moments(*(tensor.to(self.mean.device) for tensor in moments))
        for buffer, value in zip(old, merged(old, new), strict=True):
            buffer.copy_(value)

    def forward(self, x: Tensor) -> Tensor:
        standard = (x - self.mean) * self._padded(self.variance).rsqrt().float()
        return standard.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)

    def root_mean_square(self) -> Tensor:
        return self._padded(self.variance + self.mean.to(self.variance) ** 2).sqrt().float()

    def _padded(self, square: Tensor) -> Tensor:
        return square + max(self._epsilon, torch.finfo(square.dtype).tiny)
