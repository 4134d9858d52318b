"""The errors that reach a user as a short message instead of a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

_MAX_CHOICES_LISTED = 14
_is_command: ContextVar[bool] = ContextVar("is_command", default=False)


class InputError(ValueError):
    """A mistake in what the user asked for. The message names the cause and the fix."""


class TrainingError(RuntimeError):
    """A run that cannot go on, such as one whose loss has diverged."""


class DivergedError(TrainingError):
    """A run in which a value has become NaN or infinite. Its one argument names the value."""

    def __str__(self) -> str:
        return f"Training diverged: {self.args[0]} is NaN or infinite. Try a lower optimizer.lr."


class EnvFaultError(Exception):
    """What an environment did wrong, as a clause. Its name and the step are added later."""


class NotRestorableError(Exception):
    """An environment that cannot go back to a saved state, so its episode has to restart."""


def suggest(wrong: object, choices: Iterable[str]) -> str:
    """Name the choice nearest to `wrong`, and all of them if they are few."""
    names = sorted(set(choices))
    few = len(names) <= _MAX_CHOICES_LISTED
    folded = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(str(wrong).lower(), folded, n=1, cutoff=0.6 if few else 0)
    sentences = [f"Did you mean '{folded[name]}'?" for name in nearest]
    if few:
        sentences.append(f"Choices: {', '.join(names) or 'none'}.")
    return " ".join(sentences)


def unwritable_folder(path: object, error: OSError) -> InputError:
    """Return the error for a run folder that cannot be written."""
    return InputError(
        f"The run folder {path} cannot be written: {error.strerror}. {choose_another_folder()}."
    )


@contextmanager
def temporarily_set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give a context variable this value for the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


in_a_command = partial(temporarily_set, _is_command, True)


def for_command_or_python(for_a_command: str, for_python: str) -> str:
    """Return advice in the form that whoever has called rlgrad can type."""
    return for_a_command if _is_command.get() else for_python


def choose_another_folder() -> str:
    """Return the advice to choose another run folder."""
    return for_command_or_python(
        "Choose another folder with hydra.run.dir=PATH", "Give train another folder"
    )


def config_listing() -> str:
    """Return what to type for a list of all keys and their values."""
    return for_command_or_python("--cfg job", "make_config().model_dump()")
