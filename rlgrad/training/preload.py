"""Importing torch and the trainer quickly, once a command knows that it will need them."""

import atexit
import gc
import sys


def preload_training() -> None:
    """Import all that training needs, and hide its objects from the garbage collector.

    Torch makes countless objects that live for ever. Looking for garbage among them is wasted,
    and freeing them at the exit takes half a second. Call this before the user's code is
    imported, whose files must still be closed at the exit.
    """
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        import rlgrad.training.resume  # noqa: F401
    finally:
        gc.freeze()
        atexit.register(_unfreeze_for_triton)
        gc.enable()


def _unfreeze_for_triton() -> None:
    if "triton" in sys.modules:  # which would report its objects as leaks
        gc.unfreeze()
