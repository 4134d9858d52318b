"""Writing a file so that a crash leaves either the old content or the new."""

import os
from contextlib import suppress
from pathlib import Path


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
        partial.replace(path)
        _sync_names(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def _keep(path: Path, name: Path) -> None:
    """By a second link, so that there is no moment at which `path` is missing."""
    link = _partial(name)
    link.unlink(missing_ok=True)
    try:
        link.hardlink_to(path)
    except OSError:  # FAT and cloud drives have no links
        path.replace(name)
    else:
        link.replace(name)
        link.unlink(missing_ok=True)  # a rename does nothing if both names are one file already


def _sync_names(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network drives cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
