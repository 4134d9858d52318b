"""Watching an environment in a window."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlgrad.envs.rendering import has_display, quieten_pygame
from rlgrad.errors import InputError

_LEAST_HEIGHT = 400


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
        self._pygame, self._clock = pygame, pygame.time.Clock()
        self._is_open = True

    def show(self, env: gym.Env[Any, Any], episode_over: bool) -> None:
        if not self._is_open:
            return
        pygame = self._pygame
        image = pygame.surfarray.make_surface(np.asarray(env.render()).swapaxes(0, 1))
        image = pygame.transform.scale_by(image, -(-_LEAST_HEIGHT // image.get_height()))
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
        self._is_open = False
        self._pygame.display.quit()
