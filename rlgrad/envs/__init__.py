"""Environments behind one step contract. What a worker process needs here imports no torch."""

from rlgrad.envs.atari import Atari
from rlgrad.envs.factory import from_python
from rlgrad.envs.gym import make_gym

__all__ = ["Atari", "from_python", "make_gym"]
