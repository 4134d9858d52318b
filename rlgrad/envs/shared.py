"""The memory through which workers hand over their steps.

Python's `SharedMemory` would start a tracker process beside each process that opens it.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rlgrad.envs.steps import Steps


@contextmanager
def shared_steps(dtype: np.dtype[np.void], count: int) -> Iterator[tuple[Steps, str]]:
    """With the path by which others can open it meanwhile. The mapping outlives the file."""
    with tempfile.NamedTemporaryFile(prefix="rlgrad") as file:
        yield np.asarray(np.memmap(file, dtype, "w+", shape=count)), file.name


def open_shared(path: str, dtype: np.dtype[np.void]) -> Steps:
    # Windows removes such a file with its last user, and lets only those in who agree to that.
    temporary = getattr(os, "O_TEMPORARY", 0)
    with open(path, "r+b", opener=lambda name, flags: os.open(name, flags | temporary)) as file:
        return np.asarray(np.memmap(file, dtype, "r+"))
