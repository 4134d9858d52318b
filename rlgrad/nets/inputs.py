"""From a packed observation to what an encoder sees: one Box, or a flat Dict of them."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary
from numpy.typing import NDArray
from torch import Tensor, nn

from rlgrad.envs.spaces import Packing, Part, Simple, choice_counts, first_choices, holds_bytes
from rlgrad.functional.statistics import Moments, merged
from rlgrad.nets.cnn import is_image

Obs = Tensor | dict[str, Tensor]
_LARGE = 1e4  # from here on, float32 rounds to a thousandth or more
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


class OneHot(nn.Module):
    """[B, *shape] -> [B, the values of all elements]"""

    def __init__(self, space: Simple) -> None:
        super().__init__()
        counts = choice_counts(space)
        owners = np.repeat(np.arange(len(counts)), counts)
        shifts = first_choices(space).ravel() - (counts.cumsum() - counts)
        values = np.arange(len(owners)) + shifts[owners]
        self.owners = nn.Buffer(torch.tensor(owners), persistent=False)
        self.values = nn.Buffer(torch.tensor(values).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x.reshape(x.shape[0], -1)[:, self.owners] == self.values).float()


class Inputs(nn.Module):
    """Choices become one-hot. With `normalize`, every Box but an image is standardised."""

    def __init__(self, space: gym.Space[Any], normalize: bool, legacy: bool = False) -> None:
        super().__init__()
        self._packing = Packing(space)
        self.parts = self._packing.parts
        self.origin: NDArray[np.float64] | None = None  # is taken off each observation
        pairs = {part.name: _layer(part.space, normalize, legacy) for part in self.parts}
        self.layers = nn.ModuleList(layer for layer, _ in pairs.values())
        self._boxes = {name: box for name, (_, box) in pairs.items()}
        self.space = Dict(list(self._boxes.items())) if self._packing.is_composite else pairs[""][1]
        has_image = any(isinstance(p.space, Box) and is_image(p.space) for p in self.parts)
        self._stores_bytes = self._packing.is_composite and has_image and not legacy

    def blank(self, count: int) -> Tensor:
        """Observations of zeros, as a rollout would hold them."""
        zeros = np.zeros((count, *self._packing.shape), self._packing.dtype)
        return torch.as_tensor(self.narrowed(zeros))

    def choose_origin(self, first: NDArray[Any]) -> None:
        """From each environment's first observation, for numbers that are mostly an offset."""
        if first.dtype != np.float64:
            return
        size, spread = abs(first[0]), np.ptp(first, axis=0)
        is_far = np.ravel((spread <= size / 1000) & ((size >= _LARGE) | (spread > 0)))
        for layer, part in zip(self.layers, self.parts, strict=True):
            is_far[part.columns] &= isinstance(layer, Normalizer)
        self.origin = np.where(is_far.reshape(size.shape), first[0], 0) if is_far.any() else None

    def narrowed(self, obs: NDArray[Any]) -> NDArray[Any]:
        """A copy of some packed observations, in the type that `forward` takes.

        A row with an image becomes bytes: one for each pixel, and four for each other number.
        """
        shifted = obs if self.origin is None else obs - self.origin
        if self._stores_bytes:
            pieces = (shifted[:, p.columns].astype(_stored_as(p), "C") for p in self.parts)
            return np.hstack([piece.view(np.uint8) for piece in pieces])
        return shifted.astype(self._packing.dtype)

    def forward(self, obs: Tensor) -> Obs:
        seen = [layer(part) for layer, part in zip(self.layers, self.split(obs), strict=True)]
        return dict(zip(self._boxes, seen, strict=True)) if self._packing.is_composite else seen[0]

    def normalized_parts(self, obs: Tensor, valid: Tensor) -> list[tuple[Normalizer, Tensor]]:
        """Each normaliser, with its part of a rollout's valid steps. [T, N, ...], [T, N]."""
        if not any(isinstance(layer, Normalizer) for layer in self.layers):
            return []  # selecting the valid steps would copy every frame
        pairs = zip(self.layers, self.split(obs[valid]), strict=True)
        return [(layer, part) for layer, part in pairs if isinstance(layer, Normalizer)]

    def split(self, obs: Tensor) -> list[Tensor]:
        if not self._packing.is_composite:
            return [obs]
        if obs.dtype == torch.uint8:
            sizes = [math.prod(p.shape) * _stored_as(p).itemsize for p in self.parts]
            return list(map(_from_bytes, obs.split(sizes, 1), self.parts))
        return [
            obs[:, part.columns]
            .reshape(obs.shape[0], *part.shape)
            .to(torch.uint8 if holds_bytes(part.space) else torch.float32)
            for part in self.parts
        ]


def _stored_as(part: Part) -> np.dtype[Any]:
    return np.dtype(np.uint8 if holds_bytes(part.space) else np.float32)


def _from_bytes(piece: Tensor, part: Part) -> Tensor:
    values = piece if holds_bytes(part.space) else piece.flatten().clone().view(torch.float32)
    return values.reshape(piece.shape[0], *part.shape)


def _layer(space: Simple, normalize: bool, legacy: bool) -> tuple[nn.Module, Box]:
    """The layer for one part, and the space of its output."""
    if isinstance(space, MultiBinary):
        return nn.Identity(), Box(0, 1, space.shape)
    if not isinstance(space, Box):
        return OneHot(space), Box(0, 1, (int(choice_counts(space).sum()),))
    if normalize and not is_image(space):
        return Normalizer(space.shape, legacy), Box(-np.inf, np.inf, space.shape)
    return nn.Identity(), space
