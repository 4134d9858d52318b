"""What the commands share: parsers, output files and exit codes."""

import io
import os
import signal
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rlgrad.errors import InputError, TrainingError, in_a_command
from rlgrad.runs.atomic import write_atomically


@contextmanager
def exit_codes() -> Iterator[None]:
    """A short message for rlgrad's own errors. Any other keeps its traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with in_a_command():
            yield
    except (InputError, TrainingError) as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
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


def command_parser(command: str, description: str, examples: str) -> ArgumentParser:
    epilog = f"examples:\n{examples}"
    return ArgumentParser(command, None, description, epilog, [], RawDescriptionHelpFormatter)


def agent_parser(command: str, description: str, examples: str) -> ArgumentParser:
    parser = command_parser(command, description, examples)
    add = parser.add_argument
    add("run", type=path, metavar="RUN", help="a run folder or a checkpoint file")
    add("--checkpoint", choices=("last", "best"), help="of a run folder (default: last)")
    add("--trust", action="store_true", help="let the run import and call the code that it names")
    return parser
