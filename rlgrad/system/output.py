"""Lines for the person at the terminal."""

import os
import sys
from typing import TextIO


def say(text: str) -> None:
    _print(text, sys.stdout)


def warn(text: str) -> None:
    _print(f"Warning: {text}", sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    try:
        print(text, file=stream, flush=True)
    except OSError:  # the terminal or a `| tee` is gone, and the run must still be saved
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
