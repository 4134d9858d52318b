"""The files that a command is asked to write."""

import os
from collections.abc import Sequence
from pathlib import Path

from rlgrad.errors import InputError
from rlgrad.runs.files import write_atomically


def path(text: str) -> Path:
    return Path(text).expanduser()


def check_output(flag: str, file: Path, suffixes: Sequence[str]) -> None:
    """Before the work, so that none is wasted. The suffix also keeps a run's own files safe."""
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise InputError(f"{flag} {file}: give a file name that ends in {' or '.join(suffixes)}.")
    nearest = next(folder for folder in file.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{flag} {file}: {nearest} is no folder that you can write to.")


def write_output(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}. Choose another.") from None
