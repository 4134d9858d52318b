"""How every command ends."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rlgrad.errors import InputError, TrainingError, in_a_command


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
