"""Running statistics that are saved with the agent."""

import torch
from torch import Tensor, nn

from rlgrad.functional.moments import Moments, merged

_EPSILON = 1e-8
_MOST_DEVIATIONS = 10


class Normalizer(nn.Module):
    """(x - mean) / std, within 10 deviations. Only `update` changes it."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.samples = nn.Buffer(torch.tensor(0))
        self.mean = nn.Buffer(torch.zeros(shape))
        self.variance = nn.Buffer(torch.ones(shape))

    def update(self, moments: Moments) -> None:
        old = Moments(self.samples, self.mean, self.variance)
        new = Moments(*(tensor.to(self.mean.device) for tensor in moments))
        for buffer, value in zip(old, merged(old, new), strict=True):
            buffer.copy_(value)

    def forward(self, x: Tensor) -> Tensor:
        standard = (x - self.mean) * (self.variance + _EPSILON).rsqrt()
        return standard.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def root_mean_square(self) -> Tensor:
        return (self.variance + self.mean**2 + _EPSILON).sqrt()
