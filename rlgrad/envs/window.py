"""Watching an environment in a window."""

import os
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from rlgrad.errors import InputError

_LEAST_HEIGHT = 400
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")


class Window:
    """Shows an environment at its own speed. Once the user closes it, `show` costs nothing."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAY_VARIABLES)):
            raise InputError(
                "env.render=true needs a display, and DISPLAY is not set. Leave it out."
            )
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Ctrl-C and SIGTERM are the run's
        try:
            import pygame
        except ImportError:
            raise InputError("env.render=true needs pygame: pip install pygame-ce") from None
        try:
            pygame.display.init()
        except pygame.error as error:
            raise InputError(f"env.render=true cannot open a window: {error}.") from None
        pygame.display.set_caption("rlgrad: close this window to train at full speed")
        self._env, self._pygame, self._clock = env, pygame, pygame.time.Clock()
        self._is_open = True

    def show(self) -> None:
        if not self._is_open:
            return
        pygame = self._pygame
        image = pygame.surfarray.make_surface(np.asarray(self._env.render()).swapaxes(0, 1))
        image = pygame.transform.scale_by(image, -(-_LEAST_HEIGHT // image.get_height()))
        screen = pygame.display.get_surface() or pygame.display.set_mode(image.get_size())
        screen.blit(image, (0, 0))
        pygame.display.flip()
        self._clock.tick(self._env.metadata.get("render_fps", 30))
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()

    def close(self) -> None:
        self._is_open = False
        self._pygame.display.quit()
