"""Drawing an environment, into a video or a window."""

import io
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
from PIL import Image

from rlgrad.config.components import accepts
from rlgrad.envs.base import faults_named
from rlgrad.envs.factory import EnvFactory, is_batched
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.spaces import Env
from rlgrad.envs.validation import close_safely
from rlgrad.errors import InputError

_MIN_HEIGHT = 400  # H.264 halves the colours' resolution, which smears small sprites
_GIF_TICK_MS = 10
_SHORTEST_GIF_FRAME_MS = 20  # browsers slow anything shorter down to 100


def check_renders(make_env: EnvFactory, asked_by: str) -> None:
    """Draw one frame now, so that a run does not find out hours later."""
    needs = f"{asked_by} needs pictures, but the environment"
    if not accepts(make_env.make, "render_mode"):
        raise InputError(f"{needs} takes no render_mode argument. Leave it out.")
    quieten_pygame()
    try:
        with faults_named(make_env.name), IsolatedRNG(0):
            env = make_env(render_mode="rgb_array")
        with ExitStack() as cleanup:
            cleanup.callback(close_safely, env)
            if is_batched(env):
                raise InputError(f"{needs} is batched, and rlgrad draws no such. Leave it out.")
            env.reset(seed=0)
            frame = np.asarray(env.render())
    except InputError:
        raise
    except (gym.error.Error, NotImplementedError, AssertionError, ValueError) as error:
        cause = f"{needs} cannot render with render_mode=rgb_array. {error}".strip()
        raise InputError(f"{cause} Add that mode to it, or leave {asked_by} out.") from None
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,):
        raise InputError(f"{needs}'s render() gives no uint8 array of (height, width, 3).")


def quieten_pygame() -> None:
    """Keep pygame, with which Gymnasium draws too, from sound, signals and its greeting."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Ctrl-C and SIGTERM are the run's
    if not has_display():
        os.environ["SDL_VIDEODRIVER"] = "offscreen"
        os.environ.setdefault("MUJOCO_GL", "egl")


def has_display() -> bool:
    """Return whether a window can be opened."""
    if driver := os.environ.get("SDL_VIDEODRIVER"):
        return driver != "offscreen"
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


class Video:
    """The first episode of the environment that it is shown, up to `max_steps`."""

    def __init__(self, max_steps: int) -> None:
        self.is_whole = False
        self._max_steps = max_steps
        self._frames: list[bytes] = []  # as PNG: a long episode's raw frames would take gigabytes
        self._fps = 30.0

    def __len__(self) -> int:
        return len(self._frames)

    def show(self, env: Env, episode_over: bool) -> None:
        """Keep a frame, until the first episode ends."""
        if self.is_whole or len(self) == self._max_steps:
            return
        frame = io.BytesIO()
        Image.fromarray(np.asarray(env.render())).save(frame, "PNG", compress_level=1)
        self._frames.append(frame.getvalue())
        self._fps = env.metadata.get("render_fps") or self._fps
        self.is_whole = episode_over

    def close(self) -> None:
        """Do nothing, since the frames outlive the environment."""

    def gif(self) -> bytes:
        """Return it as a GIF. Each frame has its own 256 colours, which is exact for Atari."""
        images = (_decode(frame).quantize() for frame in self._frames)
        duration = max(_SHORTEST_GIF_FRAME_MS, _GIF_TICK_MS * round(100 / self._fps))
        file = io.BytesIO()
        next(images).save(
            file, "GIF", save_all=True, append_images=images, duration=duration, loop=0
        )
        return file.getvalue()

    def mp4(self) -> bytes:
        """Return it as an MP4, enlarged if it is small."""
        width, height = _decode(self._frames[0]).size
        scale = -(-_MIN_HEIGHT // height)
        size = (width * scale + width * scale % 2, height * scale + height * scale % 2)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "video.mp4")
            writer = imageio_ffmpeg.write_frames(path, size, fps=self._fps, macro_block_size=2)
            writer.send(None)
            for frame in self._frames:
                writer.send(_decode(frame).resize(size, Image.Resampling.NEAREST).tobytes())
            writer.close()
            return path.read_bytes()


def _decode(frame: bytes) -> Image.Image:
    return Image.open(io.BytesIO(frame)).convert("RGB")


class Window:
    """Shows an environment at its own speed. Once the user closes it, `show` costs nothing."""

    def __init__(self, asked_by: str) -> None:
        if not has_display():
            raise InputError(f"{asked_by} needs a display, and DISPLAY is not set. Leave it out.")
        quieten_pygame()
        import pygame

        try:
            pygame.display.init()
        except pygame.error as error:
            raise InputError(f"{asked_by} cannot open a window: {error}.") from None
        self._pygame = pygame
        self._clock = pygame.time.Clock()
        self._is_open = True

    def show(self, env: Env, episode_over: bool) -> None:
        """Draw a frame, and wait until the next is due."""
        if not self._is_open:
            return
        pygame = self._pygame
        image = pygame.surfarray.make_surface(np.asarray(env.render()).swapaxes(0, 1))
        image = pygame.transform.scale_by(image, -(-_MIN_HEIGHT // image.get_height()))
        screen = pygame.display.get_surface()
        if screen is None:  # at first, and after another environment's `close` has quit pygame
            screen = pygame.display.set_mode(image.get_size())
            pygame.display.set_caption("rlgrad: close this window to go on at full speed")
        screen.blit(image, (0, 0))
        pygame.display.flip()
        self._clock.tick(env.metadata.get("render_fps", 30))
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()

    def close(self) -> None:
        """Close the window."""
        self._is_open = False
        self._pygame.display.quit()
