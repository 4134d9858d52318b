"""From a packed observation to what an encoder sees: one Box, or a flat Dict of them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary
from torch import Tensor, nn

from rlgrad.envs.packing import Packing, far_start
from rlgrad.envs.spaces import Simple, choice_counts, first_choices, is_image
from rlgrad.functional.statistics import Moments, merged

Obs = Tensor | dict[str, Tensor]
View = list[str] | None  # the names of some parts of an observation. None: all.


MAX_DEVIATIONS = 10
_EPSILON = 1e-60
_LARGE = 1e4  # from here on, float32 rounds to a thousandth or more
# In deviations. A number that lies further out is clipped, and one that varies less is faint.
_MAX_SHIFT = 5
_MIN_SPREAD = 0.012


class Normalizer(nn.Module):
    """(x - mean) / std, within 10 deviations. Only `update` and `refit` change it.

    The variance is a square, so it needs float64 and a tiny epsilon to serve every unit.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.samples = nn.Buffer(torch.tensor(0))
        self.mean = nn.Buffer(torch.zeros(shape))
        self.variance = nn.Buffer(torch.ones(shape, dtype=torch.float64))

    def update(self, moments: Moments) -> None:
        old = Moments(self.samples, self.mean, self.variance)
        for buffer, value in zip(old, merged(old, moments), strict=True):
            buffer.copy_(value)

    def refit(self, moments: Moments) -> bool:
        """For another task: replaces the statistics of each number that they would hide.

        Returns whether there was any.
        """
        is_shifted = (moments.mean - self.mean) ** 2 > _MAX_SHIFT**2 * self.variance
        ratio = (moments.variance / self.variance).sqrt()
        is_hidden = is_shifted | (ratio > _MAX_SHIFT) | ((ratio > 0) & (ratio < _MIN_SPREAD))
        self.mean.copy_(moments.mean.where(is_hidden, self.mean))
        self.variance.copy_(moments.variance.where(is_hidden & (ratio > 0), self.variance))
        return bool(is_hidden.any())

    def forward(self, x: Tensor) -> Tensor:
        standard = (x - self.mean) * _padded(self.variance).rsqrt().float()
        return standard.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)

    def root_mean_square(self) -> Tensor:
        return _padded(self.variance + self.mean.to(self.variance) ** 2).sqrt().float()


def _padded(square: Tensor) -> Tensor:
    return square + max(_EPSILON, torch.finfo(square.dtype).tiny)


class OneHot(nn.Module):
    """[B, *shape] -> [B, the values of all elements]"""

    def __init__(self, space: Simple) -> None:
        super().__init__()
        counts = choice_counts(space)
        owners = np.repeat(np.arange(len(counts)), counts)
        first = first_choices(space).ravel() if far_start(space) is None else 0
        shifts = first - (counts.cumsum() - counts)
        values = np.arange(len(owners)) + shifts[owners]
        self.owners = nn.Buffer(torch.tensor(owners), persistent=False)
        self.values = nn.Buffer(torch.tensor(values).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x.reshape(x.shape[0], -1)[:, self.owners] == self.values).float()


class Inputs(nn.Module):
    """Choices become one-hot. With `normalize`, every Box but an image is standardised."""

    def __init__(self, packing: Packing, normalize: bool) -> None:
        super().__init__()
        self.packing = packing
        self.layers = nn.ModuleList()
        self._boxes: dict[str, Box] = {}
        for part in packing.parts:
            layer, self._boxes[part.name] = _layer(part.space, normalize)
            self.layers.append(layer)
        self.space = Dict(list(self._boxes.items())) if packing.is_composite else self._boxes[""]

    def forward(self, obs: Tensor | list[Tensor]) -> Obs:
        """From packed observations, or from their parts."""
        parts = obs if isinstance(obs, list) else self.packing.unpack(obs)
        seen = [layer(part) for layer, part in zip(self.layers, parts, strict=True)]
        return dict(zip(self._boxes, seen, strict=True)) if self.packing.is_composite else seen[0]

    def normalized_parts(self, obs: Tensor) -> Iterator[tuple[Normalizer, Tensor]]:
        """Each normaliser, with its part of these packed observations."""
        for layer, part in zip(self.layers, self.packing.unpack(obs), strict=True):
            if isinstance(layer, Normalizer):
                yield layer, part

    def choose_origin(self, first: Sequence[Tensor]) -> None:
        """Sets the origin of each normalised number that is mostly an offset.

        `first` has the parts of each environment's first observation.
        """
        origin = np.zeros(self.packing.parts[-1].columns.stop)
        for layer, part, values in zip(self.layers, self.packing.parts, first, strict=True):
            if isinstance(layer, Normalizer) and values.dtype == torch.float64:
                rows = values.numpy(force=True).reshape(len(values), -1)
                size = abs(rows[0])
                spread = np.ptp(rows, axis=0)
                is_large = (size >= _LARGE) & (spread <= size / 1000)
                is_fine = (spread > 0) & (spread <= size / 10**5)
                origin[part.columns] = np.where(is_large | is_fine, rows[0], 0)
        self.packing.origin = origin if origin.any() else None

    def move_origin(self, origin: np.ndarray | None) -> None:
        """Measures from another origin, with the means moved to match."""
        before = self.packing.origin
        self.packing.origin = origin
        shift = np.zeros(self.packing.parts[-1].columns.stop)
        shift += (0 if before is None else before.ravel()) - (0 if origin is None else origin)
        for layer, part in zip(self.layers, self.packing.parts, strict=True):
            if isinstance(layer, Normalizer):
                layer.mean.add_(layer.mean.new_tensor(shift[part.columns].reshape(part.shape)))


def _layer(space: Simple, normalize: bool) -> tuple[nn.Module, Box]:
    """The layer for one part, and the space of its output."""
    if isinstance(space, MultiBinary):
        return nn.Identity(), Box(0, 1, space.shape)
    if not isinstance(space, Box):
        return OneHot(space), Box(0, 1, (int(choice_counts(space).sum()),))
    if normalize and not is_image(space):
        return Normalizer(space.shape), Box(-np.inf, np.inf, space.shape)
    return nn.Identity(), space


def viewed(seen: Any, view: View) -> Any:
    return seen if view is None else {name: seen[name] for name in view}
