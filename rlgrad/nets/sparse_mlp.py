"""An MLP over the few pixels that differ from a flat background."""

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.nets.layers import dense_layers
from rlgrad.nets.pixels import CalibratedInput, image_shape
from rlgrad.options import Count, CountOrZero, Positive


class LitPixels(CalibratedInput):
    """Finds the pixels that are more than `threshold` away from their usual shade."""

    darkest: Tensor
    span: Tensor

    def __init__(self, height: int, width: int, threshold: int, calibration_steps: int) -> None:
        super().__init__(calibration_steps)
        self._threshold = threshold
        # The background's shades are darkest ... darkest + span. At first that is all of them.
        self.register_buffer("darkest", torch.zeros(height, width, dtype=torch.uint8))
        self.register_buffer("span", torch.full((height, width), 255, dtype=torch.uint8))

    def calibrate(self, frames: Tensor) -> None:
        usual = frames[:, -1].cpu().median(dim=0).values.int()
        darkest = (usual - self._threshold).clamp(min=0)
        self.darkest.copy_(darkest)
        self.span.copy_((usual + self._threshold).clamp(max=255) - darkest)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The lit pixels of all samples in one list, and where each sample's part starts."""
        # uint8 wraps around, so one comparison catches pixels that are too dark or too bright.
        if frames.is_cpu:  # numpy scans for the rare true value several times faster
            lit = frames.numpy() - self.darkest.numpy() > self.span.numpy()
            positions = torch.from_numpy(np.flatnonzero(lit))
        else:
            positions = (frames - self.darkest > self.span).flatten().nonzero().squeeze(1)
        pixels = frames[0].numel()
        starts = torch.arange(0, frames.numel(), pixels, device=frames.device)
        return positions % pixels, torch.searchsorted(positions, starts)


class SparseMLP(nn.Module):
    """The classic MLP on binary frames, at a fraction of its cost.

    A linear layer on zeros and ones is the sum of the weights of the ones. In Pong, under 1% of
    the pixels are lit.
    """

    def __init__(
        self,
        space: Box,
        *,
        embedding: Count,
        hidden: tuple[Count, ...],
        init_std: Positive,
        threshold: CountOrZero,
        calibration_steps: Count,
    ) -> None:
        super().__init__()
        depth, height, width = image_shape(space, "network=sparse_mlp")
        self.input = LitPixels(height, width, min(threshold, 255), calibration_steps)
        self.embedding = nn.EmbeddingBag(depth * height * width, embedding, mode="sum")
        nn.init.normal_(self.embedding.weight, std=init_std)
        self.layers = nn.Sequential(
            nn.LayerNorm(embedding), nn.ReLU(), *dense_layers([embedding, *hidden], "relu")
        )

    def forward(self, obs: Tensor) -> Tensor:
        features: Tensor = self.layers(self.embedding(*self.input(obs)))
        return features
