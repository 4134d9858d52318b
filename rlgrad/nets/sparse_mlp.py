"""An MLP over the few pixels that differ from a flat background."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.config.types import AGENT, LEARNING, WIDTH, Count, CountOrZero, Positive, Weight
from rlgrad.envs.spaces import holds_bytes
from rlgrad.errors import InputError
from rlgrad.functional.autograd import sparse_product
from rlgrad.nets.cnn import CalibratedInput, channels_first, image_shape
from rlgrad.nets.encoders import Widths
from rlgrad.nets.mlp import dense_layers
from rlgrad.nets.neighbours import Neighbours
from rlgrad.nets.patches import Patches, Shape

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
        """Measure each pixel's usual shade, and how often it has another."""
        newest = frames[:, -1].cpu()
        background = newest.median(dim=0).values
        share_lit = (newest != background).float().mean(0)
        self.background.copy_(background)
        self.gain.copy_(_COMMON_SHARE / (_COMMON_SHARE + share_lit) / _UNIT_CONTRAST)

    def forward(self, frames: Tensor, dense: bool = False) -> Any:
        """Return the lit pixels of all samples in one list, where each starts, and their inputs.

        `dense` gives the same inputs with their zeros, in the shape of the frames.
        """
        if dense:
            return (frames.float() - self.background) * self.gain
        # numpy scans for the rare true value several times faster, and its calls cost less.
        shades = frames.numpy()
        background = self.background.numpy()
        lit = np.flatnonzero(shades != background)
        pixels = lit % shades[0].size
        places = pixels % background.size
        contrasts = shades.take(lit).astype(np.float32) - background.take(places)
        inputs = contrasts * self.gain.numpy().take(places)
        starts = lit.searchsorted(np.arange(0, shades.size, shades[0].size))
        return tuple(map(torch.from_numpy, (pixels, starts, inputs)))


class SparseMLP(nn.Module):
    """An ordinary MLP on background-free frames, at a fraction of its cost.

    A linear layer on an input that is mostly zeros only needs the weights of the rest, and in
    Pong about 1% of the pixels are lit. `conf/network/sparse_mlp.yaml` explains each option.
    """

    wants_normalized_input = True
    is_recordable = False  # on a CPU, the number of lit pixels sets the shapes

    def __init__(
        self,
        space: Box,
        *,
        embedding: Annotated[Count, WIDTH],
        hidden: Widths,
        init_std: Positive,
        calibration_steps: Count,
        patches: tuple[Count, ...] = (),
        patch_overlap: Annotated[Weight, LEARNING | AGENT] = 0.0,
        motion_gain: Annotated[Weight, LEARNING | AGENT] = 0.0,
        neighbours: Annotated[CountOrZero, WIDTH] = 0,
    ) -> None:
        super().__init__()
        screen = image_shape(space, "network=sparse_mlp")
        if not holds_bytes(space):
            raise InputError(
                f"network=sparse_mlp takes uint8 images, not {space.dtype}. Use network=auto."
            )

        def own_weights(shape: Shape) -> nn.EmbeddingBag:
            table = nn.EmbeddingBag(math.prod(shape), embedding, mode="sum")
            nn.init.normal_(table.weight, std=init_std / min(patches, default=1))
            return table

        def shared_weights(shape: Shape) -> nn.Module:
            if not patches:
                return nn.Identity()
            return Patches(
                shape,
                embedding,
                sides=patches,
                std=init_std,
                overlap=patch_overlap,
                motion_gain=motion_gain,
            )

        self.input = LitPixels(*screen[1:], calibration_steps)
        self.embedding = own_weights(screen)
        self.patches = shared_weights(screen)
        self.neighbours = Neighbours(screen, neighbours) if neighbours else None
        if self.neighbours is not None:
            self.window_embedding = own_weights(self.neighbours.shape)
            self.window_patches = shared_weights(self.neighbours.shape)
        self.layers = nn.Sequential(
            nn.LayerNorm(embedding), nn.ReLU(), *dense_layers([embedding, *hidden], "relu")
        )

    def forward(self, obs: Tensor) -> Tensor:
        """Return the features of a batch of frames, [B, F]."""
        frames = channels_first(obs)
        # ONNX has no fast sparse product, and a GPU would have to be asked which pixels are lit.
        is_dense = torch.compiler.is_exporting() or not frames.is_cpu
        embedded = self.embed_densely(frames) if is_dense else self.embed_sparsely(frames)
        features: Tensor = self.layers(embedded)
        return features

    def embed_sparsely(self, frames: Tensor) -> Tensor:
        """Return the first layer's output, from the weights of the lit pixels alone."""
        pixels, starts, inputs = self.input(frames)
        embedded = sparse_product(pixels, starts, inputs, self.patches(self.embedding.weight))
        if self.neighbours is None:
            return embedded
        pixels, starts, inputs = self.neighbours(pixels, starts, inputs)
        weights = self.window_patches(self.window_embedding.weight)
        return embedded + sparse_product(pixels, starts, inputs, weights)

    def embed_densely(self, frames: Tensor) -> Tensor:
        """Return the same as `embed_sparsely`, by operations whose shapes are fixed."""
        inputs = self.input(frames, dense=True)
        embedded: Tensor = inputs.flatten(1) @ self.patches(self.embedding.weight)
        if self.neighbours is not None:
            windows = self.neighbours.dense(inputs, frames[:, -1] != self.input.background)
            embedded = embedded + windows @ self.window_patches(self.window_embedding.weight)
        return embedded
