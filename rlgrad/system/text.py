"""Printing to the terminal, and formatting numbers and tables for people."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

_is_quiet: ContextVar[bool] = ContextVar("is_quiet", default=False)


def number(value: float | None, digits: int = 4) -> str:
    """That many significant digits, but every digit before the point."""
    if value is None:
        return "-"
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:z,.{digits}g}"


def score_text(value: float) -> str:
    """One decimal, unless that would hide a small score."""
    return f"{value:z.1f}" if abs(value) >= 1 or value == 0 else number(value, 3)


def span(low: float, high: float) -> str:
    """With enough digits to tell the two apart."""
    digits = next((n for n in range(4, 17) if number(low, n) != number(high, n)), 4)
    return f"{number(low, digits)} to {number(high, digits)}"


def printable(text: str) -> str:
    """Without the control characters by which a name could command a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def no_formula(text: str) -> str:
    """For a CSV cell, which a spreadsheet would otherwise run."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = ["<" if column < left else ">" for column in range(len(widths))]
    return "\n".join(
        printable("  ".join(map("{:{}{}}".format, row, aligns, widths))).rstrip() for row in rows
    )


def as_overrides(values: Mapping[str, Any]) -> str:
    return " ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in values.items())


def for_shell(*words: object) -> str:
    """Windows knows only double quotes, and PowerShell needs them around commas too."""
    texts = map(str, words)
    return " ".join(map(_for_windows, texts)) if sys.platform == "win32" else shlex.join(texts)


def _for_windows(word: str) -> str:
    if re.fullmatch(r"[\w=.:/\\+-]+", word):
        return word
    return '"{}"'.format(re.sub(r'(\\*)("|\Z)', lambda m: 2 * m[1] + '\\"' * bool(m[2]), word))


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"


@contextmanager
def quiet(is_on: bool) -> Iterator[None]:
    token = _is_quiet.set(is_on)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def is_quiet() -> bool:
    return _is_quiet.get()


def say(text: str) -> None:
    if not is_quiet():
        _print(text, sys.stdout)


def warn(text: str) -> None:
    _print(f"Warning: {text}", sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    try:
        encoding = getattr(stream, "encoding", None) or "utf-8"  # cp1252 lacks most letters
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:  # the terminal or a `| tee` is gone, and the run must still be saved
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
