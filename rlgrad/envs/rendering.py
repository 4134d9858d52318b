"""Whether an environment can draw itself."""

import os
import sys
from functools import partial

import gymnasium as gym
import numpy as np

from rlgrad.config.component import accepts
from rlgrad.envs.factory import EnvFactory
from rlgrad.envs.kinds import is_batched
from rlgrad.envs.vector import trial_copy
from rlgrad.errors import InputError


def check_renders(make_env: EnvFactory, asked_by: str) -> None:
    """Draw one frame now, so that a run does not find out hours later."""
    needs = f"{asked_by} needs pictures, but the environment"
    if not accepts(make_env.make, "render_mode"):
        raise InputError(f"{needs} takes no render_mode argument. Leave it out.")
    quieten_pygame()
    try:
        with trial_copy(partial(make_env, render_mode="rgb_array")) as env:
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
    """Gymnasium's own environments draw with it too."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Ctrl-C and SIGTERM are the run's
    if not has_display():
        os.environ["SDL_VIDEODRIVER"] = "offscreen"
        os.environ.setdefault("MUJOCO_GL", "egl")


def has_display() -> bool:
    if driver := os.environ.get("SDL_VIDEODRIVER"):
        return driver != "offscreen"
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
