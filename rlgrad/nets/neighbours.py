"""What lies around each object on a screen, by its offset from that object."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlgrad.nets.patches import Shape

MAX_OBJECTS = 8  # the first ones from the top count, which bounds the cost of a busy screen
_GAIN = 1.8  # beside the screen itself, which has a gain of 1
_CACHE_BYTES = 2**25
_ENTRY_BYTES = 150  # what Python needs for an entry, beside its content


class Neighbours(nn.Module):
    """The sum of the windows around each object of the newest frame, through all frames.

    An object is a lit pixel with no lit one above it or to its left. A window is as tall as the
    screen, and spans `reach` pixels to each side. "The ball is just above my paddle" then lights
    the same place in it, wherever on the screen that happens.
    """

    def __init__(self, screen: Shape, reach: int) -> None:
        super().__init__()
        frames, height, width = self._screen = screen
        self._reach = min(reach, width - 1)
        self._above = (height - 1) // 2  # the rows of a window that lie above its object
        self.shape = (frames, height, 2 * self._reach + 1)
        self._cache = _PairCache()

    def dense(self, inputs: Tensor, is_lit: Tensor) -> Tensor:
        """Return the summed windows with their zeros, [B, window's pixels].

        Args:
            inputs: [B, frames, height, width].
            is_lit: [B, height, width], for the newest frame.
        """
        frames, height, width = self._screen
        pad = nn.functional.pad
        lit = is_lit.float()
        before = pad(lit, (0, 0, 1, 0))[:, :-1] + pad(lit, (1, 0))[:, :, :-1]
        ranks = (lit > before).flatten(1).long().cumsum(1)
        numbers = torch.arange(1, MAX_OBJECTS + 1, device=inputs.device)
        objects = (ranks[:, None] < numbers[:, None]).sum(2)  # past the last pixel if there is none

        # An absent object's window is the blank one that lies below the screen.
        padded = pad(inputs, (self._reach, self._reach, self._above, height))
        stride = padded.shape[3]
        rows = objects // width + self._above * (objects == height * width)
        corners = rows * stride + objects % width
        window = torch.arange(height, device=inputs.device)[:, None] * stride
        window = (window + torch.arange(self.shape[2], device=inputs.device)).flatten()
        places = (corners[:, :, None] + window).flatten(1)[:, None].expand(-1, frames, -1)
        windows: Tensor = padded.flatten(2).gather(2, places).unflatten(2, (MAX_OBJECTS, -1))
        return _GAIN * windows.sum(2).flatten(1)

    def forward(self, pixels: Tensor, starts: Tensor, inputs: Tensor) -> tuple[Tensor, ...]:
        """Turn the screen's list of lit pixels, as `LitPixels` gives it, into the windows' list."""
        firsts = starts.numpy()
        screens = _split(pixels.numpy(), firsts)
        known = self._cache.with_room()
        if new := [screen for screen in dict.fromkeys(screens) if screen not in known]:
            self._cache.add(new, self.find_pairs(new))
        pairs, counts = _joined([known[screen] for screen in screens], width=2)
        sources = pairs[:, 1] + firsts.repeat(counts)
        listed = (
            pairs[:, 0].astype(np.int64),
            counts.cumsum() - counts,
            _GAIN * inputs.numpy().take(sources),
        )
        return tuple(map(torch.from_numpy, listed))

    def find_pairs(self, screens: list[bytes]) -> list[bytes]:
        """Pair each object with each lit pixel in its window, for each list of lit pixels.

        A pair is two int32: the pixel's place in the window, and its place in that list.
        """
        frames, height, width = self._screen
        pixels, counts = _joined(screens, width=1)
        pixels = pixels[:, 0]
        starts = counts.cumsum() - counts
        screen = np.arange(len(screens)).repeat(counts)
        lines, x = np.divmod(pixels, width)
        y = lines % height

        (newest,) = (lines >= (frames - 1) * height).nonzero()
        places = screen[newest] * (frames * height * width) + pixels[newest]  # in rising order
        has_left = (x[newest] > 0) & _is_among(places - 1, places)
        has_above = (y[newest] > 0) & _is_among(places - width, places)
        objects = newest[~(has_left | has_above)]
        owners = screen[objects]
        is_kept = np.arange(len(owners)) - owners.searchsorted(owners) < MAX_OBJECTS
        objects = objects[is_kept]
        owners = owners[is_kept]

        # Each object meets every lit pixel of its own screen.
        met = counts[owners]
        positions = np.arange(met.sum()) - (met.cumsum() - met).repeat(met)
        others = positions + starts[owners].repeat(met)
        down = (self._above - y[objects]).repeat(met)
        rows = y[others] + down
        columns = x[others] + (self._reach - x[objects]).repeat(met)
        is_near = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < self.shape[2])
        offsets = (lines[others] + down) * self.shape[2] + columns
        pairs = np.stack([offsets[is_near], positions[is_near]], 1)
        return _split(pairs, screen[others[is_near]].searchsorted(np.arange(len(screens))))


class _PairCache:
    """The pairs of the latest screens, which acting finds and each epoch of learning reads.

    They follow from the lit pixels alone, so no entry is ever out of date.
    """

    def __init__(self) -> None:
        self._pairs: dict[bytes, bytes] = {}
        self._size = 0

    def with_room(self) -> dict[bytes, bytes]:
        if self._size > _CACHE_BYTES:
            self._pairs = {}
            self._size = 0
        return self._pairs

    def add(self, screens: list[bytes], pairs: list[bytes]) -> None:
        self._pairs.update(zip(screens, pairs, strict=True))
        self._size += sum(map(len, screens + pairs)) + _ENTRY_BYTES * len(screens)

    def __reduce__(self) -> tuple[Any, ...]:
        return _PairCache, ()  # a copy of the network starts with an empty one


def _is_among(values: np.ndarray, rising: np.ndarray) -> np.ndarray:
    """Each value must lie at or under the last of `rising`."""
    found: np.ndarray = rising[rising.searchsorted(values)] == values
    return found


def _split(rows: np.ndarray, starts: np.ndarray) -> list[bytes]:
    """The rows from each start to the next, as the bytes of int32s."""
    numbers = rows.astype(np.int32)
    data = numbers.tobytes()
    edges = (starts * (numbers.itemsize * math.prod(rows.shape[1:]))).tolist()
    return [data[start:end] for start, end in pairwise([*edges, len(data)])]


def _joined(parts: list[bytes], width: int) -> tuple[np.ndarray, np.ndarray]:
    """The reverse of `_split`: all rows, [rows, width], and how many each part has."""
    rows = np.frombuffer(b"".join(parts), np.int32).reshape(-1, width)
    return rows, np.fromiter(map(len, parts), np.int64) // (rows.itemsize * width)
