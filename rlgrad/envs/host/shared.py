"""A block of memory that worker processes can open too."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np


class BlockHandle(NamedTuple):
    """How a worker finds the block: by a descriptor that it inherits, or else by a path."""

    descriptors: tuple[int, ...]
    path: str | None


@contextmanager
def shared_block(size: int) -> Iterator[tuple[np.ndarray, BlockHandle]]:
    """Yield zeroed bytes, and the handle by which workers can open them inside the `with`.

    Python's `SharedMemory` would start a tracker process beside each process that opens it, and a
    container often allows it only 64 MB.
    """
    with ExitStack() as cleanup:
        try:  # Linux's file in memory, since a temporary folder may be on a network
            descriptor = os.memfd_create("rlgrad")  # type: ignore[attr-defined, unused-ignore]
        except (AttributeError, OSError):
            named = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="rlgrad"))
            block = np.memmap(named, np.uint8, "w+", shape=size)
            handle = BlockHandle((), named.name)
        else:
            file = cleanup.enter_context(open(descriptor, "r+b"))
            block = np.memmap(file, np.uint8, "w+", shape=size)
            handle = BlockHandle((descriptor,), None)
        yield np.asarray(block), handle


def open_block(handle: BlockHandle) -> np.ndarray:
    """Return the bytes of a `shared_block`, in a worker."""
    if handle.path is None:
        (descriptor,) = handle.descriptors
    else:
        # Windows removes such a file with its last user, and lets in only those who agree to that.
        descriptor = os.open(handle.path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))
    with open(descriptor, "r+b") as file:
        size = os.fstat(descriptor).st_size
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
