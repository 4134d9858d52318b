"""What the commands share: parsers, output files and exit codes."""

import os
import signal
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from traceback import format_exception
from typing import Any

from rlgrad.errors import InputError, TrainingError, in_a_command
from rlgrad.runs.atomic import write_atomically
from rlgrad.system.redaction import Secrets, hiding
from rlgrad.system.text import complain, say


@contextmanager
def exit_codes() -> Iterator[None]:
    """Run a command, and end it with a short message for an error of rlgrad's own.

    Any other error keeps its traceback. No output shows a secret of the configs that it reads.
    """
    with hiding() as secrets, in_a_command():
        try:
            yield
        except (InputError, TrainingError) as error:
            complain("\n".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
            sys.exit(2 if isinstance(error, InputError) else 1)
        except KeyboardInterrupt as interrupt:
            sys.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))
        except Exception:
            if secrets:  # Python prints the traceback after this block has ended
                sys.excepthook = partial(_print_traceback, secrets)
            raise


def _print_traceback(secrets: Secrets, *error: Any) -> None:
    complain(secrets.redact("".join(format_exception(*error))))


def path(text: str) -> Path:
    """Return the path that an argument names, with `~` expanded."""
    return Path(text).expanduser()


def check_output(flag: str, file: Path, suffixes: Sequence[str]) -> None:
    """Refuse an output file that cannot be written, before any work is spent on it.

    The suffix also keeps a run's own files safe.
    """
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise InputError(f"{flag} {file}: give a file name that ends in {' or '.join(suffixes)}.")
    nearest = next(folder for folder in file.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{flag} {file}: {nearest} is no folder that you can write to.")


def write_output(file: Path, content: bytes) -> None:
    """Write a command's output file atomically. Raises `InputError` if that fails."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}. Choose another.") from None


class _Parser(ArgumentParser):
    def print_help(self, file: object = None) -> None:
        say(self.format_help().rstrip())  # which is quiet if the reader has gone


def command_parser(command: str, description: str, examples: str) -> ArgumentParser:
    """Return a parser whose help ends with these examples."""
    epilog = f"examples:\n{examples}"
    return _Parser(
        prog=command,
        description=description,
        epilog=epilog,
        formatter_class=RawDescriptionHelpFormatter,
    )


def agent_parser(command: str, description: str, examples: str) -> ArgumentParser:
    """Return a parser for a command that loads an agent from a run or a checkpoint."""
    parser = command_parser(command, description, examples)
    add = parser.add_argument
    add("run", type=path, metavar="RUN", help="a run folder or a checkpoint file")
    add("--checkpoint", choices=("last", "best"), help="of a run folder (default: last)")
    add("--trust", action="store_true", help="needed only for someone else's run that names code")
    return parser
