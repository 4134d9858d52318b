"""Environments behind one vector-step contract. Nothing here imports torch: workers stay light."""

from rlgrad.envs.atari import Atari
from rlgrad.envs.factory import from_python
from rlgrad.envs.gym import make_gym

__all__ = ["Atari", "from_python", "make_gym"]
