"""An MLP over the few pixels that differ from a flat background."""

from typing import Annotated, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.config.types import WIDTH, Count, Positive
from rlgrad.envs.spaces import holds_bytes
from rlgrad.errors import InputError
from rlgrad.functional.autograd import sparse_product
from rlgrad.nets.cnn import CalibratedInput, channels_first, image_shape
from rlgrad.nets.encoders import Widths
from rlgrad.nets.mlp import dense_layers

# A difference of this many shades from the background is an input of 1.
_UNIT_CONTRAST = 32
# A pixel that is lit in this share of frames counts half as much as one that hardly ever is.
_COMMON_SHARE = 0.02


class LitPixels(CalibratedInput):
    """(x - the usual shade of that pixel) * gain, as a list of the pixels where that is not zero.

    Rarely lit pixels get a higher gain, so that a large sprite does not drown out a small one.
    """

    def __init__(self, height: int, width: int, calibration_steps: int) -> None:
        super().__init__(calibration_steps)
        self.background = nn.Buffer(torch.zeros(height, width, dtype=torch.uint8))
        self.gain = nn.Buffer(torch.zeros(height, width))

    def calibrate(self, frames: Tensor) -> None:
        newest = frames[:, -1].cpu()
        background = newest.median(dim=0).values
        share_lit = (newest != background).float().mean(0)
        self.background.copy_(background)
        self.gain.copy_(_COMMON_SHARE / (_COMMON_SHARE + share_lit) / _UNIT_CONTRAST)

    def forward(self, frames: Tensor, dense: bool = False) -> Any:
        """The lit pixels of all samples in one list, where each sample starts, and the inputs.

        `dense` gives the same inputs with their zeros, [B, pixels].
        """
        if dense:
            return ((frames.float() - self.background) * self.gain).flatten(1)
        # numpy scans for the rare true value several times faster.
        lit = torch.from_numpy(np.flatnonzero(frames.numpy() != self.background.numpy()))
        pixel = lit % self.background.numel()
        inputs = (frames.take(lit).float() - self.background.take(pixel)) * self.gain.take(pixel)
        pixels = frames[0].numel()
        starts = torch.arange(0, frames.numel(), pixels)
        return lit % pixels, torch.searchsorted(lit, starts), inputs


class Patches(nn.Module):
    """Weights that a square of pixels shares, on top of each pixel's own: one grid for each side.

    They add nothing that the layer could not express, but what is learned about one pixel then
    holds for its neighbours too, before those have ever been lit.
    """

    def __init__(
        self, shape: tuple[int, int, int], sides: tuple[int, ...], features: int, std: float
    ) -> None:
        super().__init__()
        frames, rows, columns = np.indices(shape).reshape(3, -1)
        grids = []
        count = 0
        for side in sides:
            indices = (frames, rows // side, columns // side)
            grids.append(count + np.ravel_multi_index(indices, [p.max() + 1 for p in indices]))
            count = int(grids[-1].max()) + 1
        self.patches_of = nn.Buffer(torch.tensor(np.stack(grids, 1)), persistent=False)
        self.weight = nn.Parameter(std * torch.randn(count, features))

    def forward(self, pixels: Tensor, starts: Tensor, inputs: Tensor) -> Tensor:
        """From what `LitPixels` gives."""
        patches = self.patches_of.index_select(0, pixels)  # [lit pixels, grids]
        inputs = inputs[:, None].expand_as(patches).flatten()
        return sparse_product(patches.flatten(), starts * patches.shape[1], inputs, self.weight)


class SparseMLP(nn.Module):
    """An ordinary MLP on background-free frames, at a fraction of its cost.

    A linear layer on an input that is mostly zeros only needs the weights of the rest, and in
    Pong about 1% of the pixels are lit.
    """

    def __init__(
        self,
        space: Box,
        *,
        embedding: Annotated[Count, WIDTH],
        hidden: Widths,
        init_std: Positive,
        calibration_steps: Count,
        patches: tuple[Count, ...] = (),
    ) -> None:
        super().__init__()
        depth, height, width = image_shape(space, "network=sparse_mlp")
        if not holds_bytes(space):
            raise InputError(
                f"network=sparse_mlp takes uint8 images, not {space.dtype}. Use network=auto."
            )
        self.input = LitPixels(height, width, calibration_steps)
        self.embedding = nn.EmbeddingBag(depth * height * width, embedding, mode="sum")
        nn.init.normal_(self.embedding.weight, std=init_std / min(patches, default=1))
        self.patches = (
            Patches((depth, height, width), patches, embedding, init_std) if patches else None
        )
        self.layers = nn.Sequential(
            nn.LayerNorm(embedding), nn.ReLU(), *dense_layers([embedding, *hidden], "relu")
        )

    def forward(self, obs: Tensor) -> Tensor:
        obs = channels_first(obs)
        # ONNX has no fast sparse product, and a GPU would have to be asked which pixels are lit.
        if torch.compiler.is_exporting() or not obs.is_cpu:
            weights = self.embedding.weight
            if self.patches is not None:
                weights = weights + self.patches.weight[self.patches.patches_of].sum(1)
            embedded = self.input(obs, dense=True) @ weights
        else:
            pixels, starts, inputs = self.input(obs)
            embedded = sparse_product(pixels, starts, inputs, self.embedding.weight)
            if self.patches is not None:
                embedded = embedded + self.patches(pixels, starts, inputs)
        features: Tensor = self.layers(embedded)
        return features
