"""Keeping the values that a config took from the environment out of all that is printed."""

import json
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO
from urllib.parse import quote, quote_plus

_SHORTEST_WORD = 5
_SHORTEST_SECRET = 8
# The ways in which a message, a URL or a command may spell a value.
_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: repr(text)[1:-1],
    lambda text: repr(text + '"')[1:-2],  # in a longer text that has both kinds of quotes
    lambda text: repr(os.fsencode(text))[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: quote(os.fsencode(text)),
    lambda text: quote(os.fsencode(text), safe=""),
    lambda text: quote_plus(os.fsencode(text)),
    lambda text: shlex.quote(text + " ")[1:-2],
)


class Secrets:
    """Values that no output may show, each with the reference that stands in for it."""

    def __init__(self) -> None:
        self._references: dict[str, str] = {}  # by the pattern that finds the value

    def __bool__(self) -> bool:
        return bool(self._references)

    def add(self, value: str, reference: str, key: str = "") -> None:
        """Show `reference` in place of `value`, or with a key, in `key=value` alone.

        A short value would also match unrelated text, so it counts only as a whole word, and a
        very short one only between quotes.
        """
        prefix = f"{key}=" if key else ""
        for text in _spellings(value):
            pattern = re.escape(prefix + text)
            if not key and len(text) < _SHORTEST_WORD:
                pattern = f"""(?<=['"]){pattern}(?=['"])"""
            elif key or len(text) < _SHORTEST_SECRET or text.isdecimal():
                pattern = rf"(?<!\w)(?<!\d[.,]){pattern}(?![.,]\d|\w)"
            self._references[pattern] = prefix + reference

    def update(self, other: "Secrets") -> None:
        """Take in all the secrets of another."""
        self._references |= other._references

    def redact(self, text: str) -> str:
        """Return the text with each secret replaced by its reference."""
        if not self._references:
            return text
        patterns = sorted(self._references, key=len, reverse=True)  # one may begin with another
        # A reference stays as it is, so that a text can pass through here twice.
        any_secret = "|".join([r"\$\{oc\.env:\w+\}", *(f"({pattern})" for pattern in patterns)])

        def replacement(found: re.Match[str]) -> str:
            if found.lastindex is None:
                return found[0]
            return self._references[patterns[found.lastindex - 1]]

        return re.sub(any_secret, replacement, text)


def _spellings(value: str) -> set[str]:
    """Return a value, its lines, and its escaped forms. An error's `repr` escapes once more."""
    spellings = {value, *(escape(value) for escape in _ESCAPES)}
    spellings |= {escape(text) for text in spellings for escape in _ESCAPES[:2]}
    return (spellings | set(value.splitlines())) - {""}


# One entry for each open `hiding`. The streams belong to the process, so this list does too.
_hidden: list[Secrets] = []


@contextmanager
def hiding(secrets: Secrets | None = None) -> Iterator[Secrets]:
    """Keep secrets out of what this process prints: messages, warnings, logs and `print`.

    It is for an entry point: a command, `train`, a sweep's job or an environment's worker. It
    yields all that it hides, which includes the secrets of any config that is read in the block.
    """
    held = Secrets()
    _hidden.append(held)
    try:
        hide(secrets or Secrets())
        yield held
    finally:
        _hidden.remove(held)
        if not any(_hidden):
            _replace_streams(unfiltered)


def hide(secrets: Secrets) -> None:
    """Add secrets to each open `hiding` block. Outside of one, this does nothing."""
    if secrets and _hidden:
        for held in _hidden:
            held.update(secrets)
        _replace_streams(_filtered)


def redacted(text: str) -> str:
    """Return the text with each secret of the open `hiding` blocks shown as its reference."""
    return _hidden[0].redact(text) if _hidden else text


class _FilteredStream:
    """A text stream that redacts what is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self.unfiltered = stream

    def write(self, text: str) -> int:
        self.unfiltered.write(redacted(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)


def unfiltered(stream: TextIO) -> TextIO:
    """Return the stream itself, for output that redacting would break, such as JSON's numbers."""
    return stream.unfiltered if isinstance(stream, _FilteredStream) else stream


def _filtered(stream: TextIO) -> Any:
    return stream and _FilteredStream(unfiltered(stream))  # Windows' pythonw has no streams


def _replace_streams(replacement: Callable[[TextIO], TextIO]) -> None:
    standard = (unfiltered(sys.stdout), unfiltered(sys.stderr))
    for handler in logging.getLogger().handlers:
        if type(handler) is logging.StreamHandler and unfiltered(handler.stream) in standard:
            handler.stream = replacement(handler.stream)
    sys.stdout = replacement(sys.stdout)
    sys.stderr = replacement(sys.stderr)
