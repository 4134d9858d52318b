"""An episode as a GIF or an MP4. It needs no display."""

import io
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
from PIL import Image

_LEAST_MP4_HEIGHT = 400  # H.264 halves the colours' resolution, which smears small sprites
_GIF_TICK_MS = 10
_SHORTEST_GIF_FRAME_MS = 20  # browsers slow anything shorter down to 100


class Film:
    """The first episode of the environment that it is shown, up to `most_steps`."""

    def __init__(self, most_steps: int) -> None:
        self.is_whole = False
        self._most_steps = most_steps
        self._frames: list[bytes] = []  # as PNG: a long episode's raw frames would take gigabytes
        self._fps = 30.0

    def __len__(self) -> int:
        return len(self._frames)

    def show(self, env: gym.Env[Any, Any], episode_over: bool) -> None:
        if self.is_whole or len(self) == self._most_steps:
            return
        frame = io.BytesIO()
        Image.fromarray(np.asarray(env.render())).save(frame, "PNG", compress_level=1)
        self._frames.append(frame.getvalue())
        self._fps = env.metadata.get("render_fps") or self._fps
        self.is_whole = episode_over

    def close(self) -> None:
        """The frames outlive the environment."""

    def gif(self) -> bytes:
        """Each frame has its own 256 colours, which is exact for Atari."""
        images = (_decode(frame).quantize() for frame in self._frames)
        duration = max(_SHORTEST_GIF_FRAME_MS, _GIF_TICK_MS * round(100 / self._fps))
        file = io.BytesIO()
        next(images).save(
            file, "GIF", save_all=True, append_images=images, duration=duration, loop=0
        )
        return file.getvalue()

    def mp4(self) -> bytes:
        width, height = _decode(self._frames[0]).size
        scale = -(-_LEAST_MP4_HEIGHT // height)
        size = (width * scale + width * scale % 2, height * scale + height * scale % 2)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "film.mp4")
            writer = imageio_ffmpeg.write_frames(path, size, fps=self._fps, macro_block_size=2)
            writer.send(None)
            for frame in self._frames:
                writer.send(_decode(frame).resize(size, Image.Resampling.NEAREST).tobytes())
            writer.close()
            return path.read_bytes()


def _decode(frame: bytes) -> Image.Image:
    return Image.open(io.BytesIO(frame)).convert("RGB")
