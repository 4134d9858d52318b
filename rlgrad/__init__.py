"""rlgrad: a fast, readable policy-gradient trainer.

The names below and those of `rlgrad.algos` are the whole Python API.
Everything else may change.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlgrad.errors import InputError, TrainingError

if TYPE_CHECKING:
    from rlgrad.frontend.api import make_config
    from rlgrad.inference.load import load_agent
    from rlgrad.report.rows import read_metrics
    from rlgrad.training.loop import train
    from rlgrad.training.resume import resume

__all__ = [
    "InputError",
    "TrainingError",
    "load_agent",
    "make_config",
    "read_metrics",
    "resume",
    "train",
]

# Torch's threads otherwise spin while they wait for each other, which makes a run several times
# slower beside any busy program. This counts only if it is set before torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# ONNX Runtime, which replays the training step, would otherwise send usage data to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `--help` and environment workers do not wait for torch.
_LAZY = {
    "load_agent": "rlgrad.inference.load",
    "make_config": "rlgrad.frontend.api",
    "read_metrics": "rlgrad.report.rows",
    "resume": "rlgrad.training.resume",
    "train": "rlgrad.training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'rlgrad' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)
