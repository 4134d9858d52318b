"""From the emulator's screen to the agent's observation."""

import math
from typing import Literal

import numpy as np
from ale_py import ALEInterface
from gymnasium.spaces import Box
from numpy.typing import NDArray

from rlgrad.errors import InputError

Channel = Literal["grey", "red", "green", "blue"]
Observation = NDArray[np.uint8] | NDArray[np.float32]
_COLOURS = ("red", "green", "blue")
Frame = NDArray[np.uint8]


class Camera:
    """Takes one channel of the screen, crops and shrinks it, then erases and binarises shades."""

    def __init__(
        self,
        ale: ALEInterface,
        channel: Channel,
        crop_rows: tuple[int, int] | None,
        size: tuple[int, int],
        resize: Literal["area", "nearest"],
        erase_shades: tuple[int, ...],
        binarize: bool,
    ) -> None:
        height, width = ale.getScreenDims()
        top, bottom = crop_rows or (0, height)
        if not top < bottom <= height:
            raise InputError(
                f"env.crop_rows=[{top},{bottom}] should be a rising pair within [0,{height}]."
            )
        if channel == "grey":
            self._read = ale.getScreenGrayscale
            self._screen = np.zeros((height, width), np.uint8)
            self._field = self._screen[top:bottom]
        else:
            self._read = ale.getScreenRGB
            self._screen = np.zeros((height, width, 3), np.uint8)
            self._field = self._screen[top:bottom, :, _COLOURS.index(channel)]
        resizer = AreaResize if resize == "area" else NearestResize
        self._resize = resizer((bottom - top, width), size)
        self._held: Frame | None = None

        self._shades = None
        if erase_shades or binarize:
            self._shades = (
                np.full(256, 255, np.uint8) if binarize else np.arange(256, dtype=np.uint8)
            )
            self._shades[[0, *erase_shades]] = 0

    def hold(self) -> None:
        """Blend this screen into the next frame: some games draw a sprite on every second only."""
        self._read(self._screen)
        self._held = self._field.copy()

    def frame(self) -> Frame:
        """Return the current screen as a frame."""
        self._read(self._screen)
        if self._held is not None:
            np.maximum(self._field, self._held, out=self._field)
            self._held = None
        frame = self._resize(self._field)
        return frame if self._shades is None else self._shades[frame]


class FrameStack:
    """The latest frames, or with `difference` the change into each of them, divided by 255."""

    def __init__(self, depth: int, size: tuple[int, int], difference: bool) -> None:
        self.frames = np.zeros((depth + difference, *size), np.uint8)
        shape = (depth, *size)
        self.space = Box(-1, 1, shape, np.float32) if difference else Box(0, 255, shape, np.uint8)
        self._difference = difference

    def fill(self, frame: Frame) -> Observation:
        """Begin an episode with copies of this frame, and return the observation."""
        self.frames[:] = frame
        return self._observation()

    def push(self, frame: Frame) -> Observation:
        """Add a frame, and return the observation."""
        self.frames[:-1] = self.frames[1:]
        self.frames[-1] = frame
        return self._observation()

    def _observation(self) -> Observation:
        if self._difference:
            return np.diff(self.frames.astype(np.float32), axis=0) / np.float32(255)
        return self.frames.copy()


class NearestResize:
    """Keep one source pixel for each target pixel. The cheapest, and it adds no new shades."""

    def __init__(self, source: tuple[int, int], target: tuple[int, int]) -> None:
        rows, columns = (np.arange(t) * s // t for s, t in zip(source, target, strict=True))
        self._pixels = rows[:, None] * source[1] + columns

    def __call__(self, frame: Frame) -> Frame:
        """Return the resized frame."""
        return frame.take(self._pixels)


class AreaResize:
    """Average the source pixels that each target pixel covers, as OpenCV's INTER_AREA does."""

    def __init__(self, source: tuple[int, int], target: tuple[int, int]) -> None:
        self._target = target
        self._row_weights = _block_weights(source[0], target[0])
        self._column_weights = _block_weights(source[1], target[1]).T.copy()

    def __call__(self, frame: Frame) -> Frame:
        """Return the resized frame."""
        blocks = frame.reshape(-1, self._row_weights.shape[1], frame.shape[1]).astype(np.float32)
        short = self._row_weights @ blocks
        small = short.reshape(len(short), -1, len(self._column_weights)) @ self._column_weights
        return (small + 0.5).astype(np.uint8).reshape(self._target)


def _block_weights(source: int, target: int) -> NDArray[np.float32]:
    """The share of each source pixel in each target pixel, as a [target, source] matrix.

    The pattern repeats (210 to 84 is 5 to 2, 42 times over), so one block of it is enough.
    """
    repeats = math.gcd(source, target)
    source = source // repeats
    target = target // repeats
    edges = np.arange(target + 1)[:, None] * source / target
    pixels = np.arange(source)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    weights: NDArray[np.float32] = (overlap.clip(min=0) * target / source).astype(np.float32)
    return weights
