"""What the commands share: parsers, output files and exit codes."""

import os
import signal
import sys
import warnings
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from traceback import format_exception

from rlgrad.errors import InputError, TrainingError, in_a_command
from rlgrad.runs.atomic import write_atomically
from rlgrad.system.text import complain, redacted, say

_format_warning = warnings.formatwarning


@contextmanager
def exit_codes() -> Iterator[None]:
    """A short message for rlgrad's own errors. Any other keeps its traceback, redacted."""
    sys.excepthook = lambda *error: complain("".join(format_exception(*error)))
    warnings.formatwarning = lambda *parts, **more: redacted(_format_warning(*parts, **more))
    try:
        with in_a_command():
            yield
    except (InputError, TrainingError) as error:
        complain("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))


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


class _Parser(ArgumentParser):
    def print_help(self, file: object = None) -> None:
        say(self.format_help().rstrip())  # which is quiet if the reader has gone


def command_parser(command: str, description: str, examples: str) -> ArgumentParser:
    epilog = f"examples:\n{examples}"
    return _Parser(command, None, description, epilog, [], RawDescriptionHelpFormatter)


def agent_parser(command: str, description: str, examples: str) -> ArgumentParser:
    parser = command_parser(command, description, examples)
    add = parser.add_argument
    add("run", type=path, metavar="RUN", help="a run folder or a checkpoint file")
    add("--checkpoint", choices=("last", "best"), help="of a run folder (default: last)")
    add("--trust", action="store_true", help="needed only for someone else's run that names code")
    return parser
