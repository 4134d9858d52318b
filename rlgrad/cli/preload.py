"""Importing torch in a command, which is most of its start-up."""

import atexit
import gc
import sys
from importlib import import_module


def preload_training() -> None:
    """Torch makes countless objects that live for ever, so looking for garbage there is wasted."""
    if "torch._dynamo" not in sys.modules:  # every optimizer imports it
        gc.disable()
        try:
            for module in ("rlgrad.training.resume", "torch._dynamo"):
                import_module(module)
        finally:
            gc.freeze()
            atexit.register(gc.unfreeze)  # or Triton reports its objects as leaks
            gc.enable()
