"""Importing torch and the trainer quickly, once a command knows that it will train."""

import atexit
import gc
import sys


def preload_training() -> None:
    """Import all that training needs, with the garbage collector off.

    Torch makes countless objects that live for ever, so looking for garbage there is wasted.
    """
    if "rlgrad.training.loop" in sys.modules:
        return
    gc.disable()
    try:
        import rlgrad.training.resume  # noqa: F401
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # or Triton reports its objects as leaks
        gc.enable()
