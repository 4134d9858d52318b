"""Writing a file so that a crash leaves either the old content or the new."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

_SECONDS_FOR_READERS = 5.0


def write_atomically(path: Path, content: bytes, keep_old_as: Path | None = None) -> None:
    """Write a file, whose name changes its content only once that is whole and on the disk."""
    new = Path(f"{path}.partial")
    old = Path(f"{path}.old.partial")
    try:
        with new.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        remove(old)
        if keep_old_as and path.exists():
            try:  # with a second link, there is no moment at which `path` is missing
                old.hardlink_to(path)
            except OSError:  # FAT and cloud drives have no links
                shutil.copyfile(path, old)
        move(new, path)
        if keep_old_as and old.exists():
            move(old, keep_old_as)
    finally:
        remove(new)
        remove(old)
    with suppress(OSError):  # Windows and some network drives cannot sync a folder
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def move(source: Path, target: Path) -> None:
    """Rename a file, and wait a little if a reader on Windows has the target open."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if time.monotonic() > deadline:
                error.strerror = f"{error.strerror}. Close any program that has {target.name} open"
                raise
        time.sleep(0.05)


def remove(path: Path) -> None:
    """Delete a file, unless Windows will not give it up yet. The next call then does."""
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()
