"""A linear layer's weights for each pixel, of which nearby pixels share a part."""

import math

import torch
from torch import Tensor, nn

Shape = tuple[int, int, int]  # frames, height, width


def patch_shares(pixels: int, side: int, overlap: float) -> Tensor:
    """Return how much each pixel of a line belongs to each patch, [pixels, patches].

    The shares follow a bell around each patch's centre, whose deviation is `overlap` sides.
    """
    patches = torch.arange(math.ceil(pixels / side))
    distances = (torch.arange(pixels)[:, None] + 0.5) / side - (patches + 0.5)
    if not overlap:
        return (distances.abs() < 0.5).float()
    return (-((distances / overlap) ** 2) / 2).softmax(1)


class Patches(nn.Module):
    """Weights that a square of pixels shares, on top of each pixel's own: one grid for each side.

    They add nothing that the layer could not express, but what is learned about one pixel then
    holds for those around it too, before they have ever been lit.
    """

    def __init__(
        self,
        shape: Shape,
        features: int,
        *,
        sides: tuple[int, ...],
        std: float,
        overlap: float,
        motion_gain: float,
    ) -> None:
        super().__init__()
        frames, height, width = shape
        row_shares = [patch_shares(height, side, overlap) for side in sides]
        column_shares = [patch_shares(width, side, overlap) for side in sides]
        self.row_shares = nn.Buffer(torch.cat(row_shares, 1), persistent=False)
        self.column_shares = nn.Buffer(torch.cat(column_shares, 1), persistent=False)
        self._frames = frames
        self._columns = [shares.shape[1] for shares in column_shares]
        self._sizes = [
            frames * shares.shape[1] * columns
            for shares, columns in zip(row_shares, self._columns, strict=True)
        ]
        self._motion_gain = motion_gain
        self.weight = nn.Parameter(std * torch.randn(sum(self._sizes), features))
        self._kept: tuple[list[tuple[int, int]], Tensor] | None = None

    def forward(self, own: Tensor) -> Tensor:
        """Add the shared weights to each pixel's `own`. [pixels, F] -> [pixels, F]"""
        # A graph for a GPU or an export must hold the sum itself, and not one result of it.
        if torch.is_grad_enabled() or torch.compiler.is_exporting() or not own.is_cpu:
            if self._kept is not None and not torch.compiler.is_exporting():
                self._kept = None
            return self._added(own)
        # The weights stand still while the agent acts, so one sum serves for all those steps.
        versions = [(weight.data_ptr(), weight._version) for weight in (own, self.weight)]
        if self._kept is None or self._kept[0] != versions:
            self._kept = versions, self._added(own)
        return self._kept[1]

    def _added(self, own: Tensor) -> Tensor:
        features = own.shape[1]
        grids = self.weight.split(self._sizes)
        rows = []
        for flat, shares in zip(grids, self.column_shares.split(self._columns, 1), strict=True):
            grid = flat.view(self._frames, -1, shares.shape[1], features)
            if self._motion_gain:  # what differs between the frames then learns faster
                grid = grid.add(grid - grid.mean(0), alpha=self._motion_gain)
            rows.append((shares @ grid).flatten(2))  # [frames, rows of patches, width * F]
        shared = self.row_shares.expand(self._frames, -1, -1).bmm(torch.cat(rows, 1))
        return own + shared.view(-1, features)
