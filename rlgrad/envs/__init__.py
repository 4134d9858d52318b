"""Environments behind one step contract. What a worker process needs here imports no torch."""

from typing import TYPE_CHECKING, Any

from rlgrad.envs.factory import from_python
from rlgrad.envs.gym import make_gym

if TYPE_CHECKING:
    from rlgrad.envs.atari import Atari

__all__ = ["Atari", "from_python", "make_gym"]


def __getattr__(name: str) -> Any:
    """Import the emulator only for a process that plays Atari."""
    if name != "Atari":
        raise AttributeError(f"module 'rlgrad.envs' has no attribute '{name}'")
    from rlgrad.envs.atari import Atari

    return Atari
