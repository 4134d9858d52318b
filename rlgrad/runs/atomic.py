"""Writing a file so that a crash leaves either the old content or the new."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

_SECONDS_FOR_READERS = 2.0


def write_atomically(path: Path, content: bytes, keep_old_as: Path | None = None) -> None:
    """The old content is touched only once the new is whole and on the disk."""
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as and path.exists():
            _keep(path, keep_old_as)
        move(partial, path)
        _sync_names(path.parent)
    finally:
        remove(partial)


def move(source: Path, target: Path) -> None:
    """Windows renames no file that a reader has open, so this waits, and then copies."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            os.replace(source, target)
            return
        time.sleep(0.05)
    with suppress(shutil.SameFileError):
        shutil.copyfile(source, target)
    remove(source)


def remove(path: Path) -> None:
    """A file that Windows will not give up yet stays, and is taken care of the next time."""
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def _keep(path: Path, name: Path) -> None:
    """By a second link, so that there is no moment at which `path` is missing."""
    second = _partial(name)
    remove(second)
    with suppress(OSError):  # FAT and cloud drives have no links
        if sys.platform != "win32":  # where `move` may write into the file
            second.hardlink_to(path)
    if not second.exists():
        shutil.copyfile(path, second)
    move(second, name)
    remove(second)  # a rename does nothing if both names are one file already


def _sync_names(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network drives cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
