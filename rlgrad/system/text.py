"""Printing to the terminal, and formatting numbers and tables for people."""

import csv
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TextIO

from tabulate import tabulate

from rlgrad.errors import temporarily_set

_is_quiet: ContextVar[bool] = ContextVar("is_quiet", default=False)
quiet = partial(temporarily_set, _is_quiet)
is_quiet = _is_quiet.get
# For each value from the environment: a pattern that finds it in a text, and its reference.
_concealed: dict[str, str] = {}
_SHORTEST_WORD = 5
_SHORTEST_SECRET = 8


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


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned to the left, and the others to the right."""
    cells = [list(map(printable, row)) for row in rows]
    aligns = ["left" if column < left else "right" for column in range(len(rows[0]))]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, colalign=aligns)


def as_overrides(values: Mapping[str, Any]) -> str:
    return " ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in values.items())


def for_shell(*words: object) -> str:
    """Windows knows only double quotes, and PowerShell needs them around commas too."""
    texts = map(str, words)
    return " ".join(map(_for_windows, texts)) if sys.platform == "win32" else shlex.join(texts)


def _for_windows(word: str) -> str:
    if re.fullmatch(r"[\w=.:/\\+-]+", word):
        return word
    # Backslashes count only before a quote, the closing one too.
    escaped = re.sub(r'(\\*)(?="|\Z)', r"\1\1", word).replace('"', '\\"')
    return f'"{escaped}"'


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"


def conceal(value: str, reference: str, key: str = "") -> None:
    """Make `redacted` show `reference` for `value`, or with a key, for `key=value` alone.

    A short value would also match unrelated text, so it counts only as a whole word, and a very
    short one only between quotes.
    """
    prefix = f"{key}=" if key else ""
    for text in {value, repr(value)[1:-1], json.dumps(value)[1:-1], *value.splitlines()} - {""}:
        pattern = re.escape(prefix + text)
        if not key and len(text) < _SHORTEST_WORD:
            pattern = f"""(?<=['"]){pattern}(?=['"])"""
        elif key or len(text) < _SHORTEST_SECRET or text.isdecimal():
            pattern = rf"(?<!\w)(?<!\d[.,]){pattern}(?![.,]\d|\w)"
        _concealed[pattern] = prefix + reference


def redacted(text: str) -> str:
    """The text with each value that a config took from the environment shown as its reference."""
    if not _concealed:
        return text
    patterns = sorted(_concealed, key=len, reverse=True)  # one value may begin with another
    any_value = "|".join(f"({pattern})" for pattern in patterns)
    return re.sub(any_value, lambda found: _concealed[patterns[(found.lastindex or 1) - 1]], text)


def say(text: str) -> None:
    if not is_quiet():
        write(redacted(text), sys.stdout)


def warn(text: str) -> None:
    complain(f"Warning: {text}")


def complain(text: str) -> None:
    write(redacted(text).rstrip("\n"), sys.stderr)


def write(text: str, stream: TextIO) -> None:
    """Print a text, whatever the stream's encoding, and even if its reader is gone."""
    encoding = getattr(stream, "encoding", None) or "utf-8"  # cp1252 lacks most letters
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:  # the terminal or a `| tee` is gone, and the run must still be saved
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
