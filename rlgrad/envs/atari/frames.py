"""Shrinking grey frames. OpenCV rounds some pixels differently, which stored agents would see."""

import math

import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]


class NearestResize:
    """Keep one source pixel for each target pixel. The cheapest, and it adds no new shades."""

    def __init__(self, source: tuple[int, int], target: tuple[int, int]) -> None:
        rows, columns = (np.arange(t) * s // t for s, t in zip(source, target, strict=True))
        self._pixels = rows[:, None] * source[1] + columns

    def __call__(self, frame: Frame) -> Frame:
        return frame.take(self._pixels)


class AreaResize:
    """Average the source pixels that each target pixel covers, as OpenCV's INTER_AREA does."""

    def __init__(self, source: tuple[int, int], target: tuple[int, int]) -> None:
        self._target = target
        self._row_weights = _block_weights(source[0], target[0])
        self._column_weights = _block_weights(source[1], target[1]).T.copy()

    def __call__(self, frame: Frame) -> Frame:
        blocks = frame.reshape(-1, self._row_weights.shape[1], frame.shape[1]).astype(np.float32)
        short = self._row_weights @ blocks
        small = short.reshape(len(short), -1, len(self._column_weights)) @ self._column_weights
        return (small + 0.5).astype(np.uint8).reshape(self._target)


def _block_weights(source: int, target: int) -> NDArray[np.float32]:
    """The share of each source pixel in each target pixel, as a [target, source] matrix.

    The pattern repeats (210 to 84 is 5 to 2, 42 times over), so one block of it is enough.
    """
    repeats = math.gcd(source, target)
    source, target = source // repeats, target // repeats
    edges = np.arange(target + 1)[:, None] * source / target
    pixels = np.arange(source)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    weights: NDArray[np.float32] = (overlap.clip(min=0) * target / source).astype(np.float32)
    return weights
