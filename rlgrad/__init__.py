"""rlgrad: a fast, readable policy-gradient trainer.

The names below and those of `rlgrad.algos` are the whole Python API.
Everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlgrad.errors import InputError, TrainingError

if TYPE_CHECKING:
    from rlgrad.cli.compose import make_config
    from rlgrad.loop import train

__all__ = ["InputError", "TrainingError", "make_config", "train"]

# Imported on first use, so that `--help` and environment workers do not wait for torch.
_LAZY = {"make_config": "rlgrad.cli.compose", "train": "rlgrad.loop"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'rlgrad' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)
