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

from rlgrad.errors import temporarily_set
from rlgrad.system.redaction import redacted as redacted
from rlgrad.system.redaction import unfiltered

_is_quiet: ContextVar[bool] = ContextVar("is_quiet", default=False)
quiet = partial(temporarily_set, _is_quiet)
is_quiet = _is_quiet.get


def number(value: float | None, digits: int = 4) -> str:
    """Format a number with that many significant digits, but every digit before the point."""
    if value is None:
        return "-"
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:z,.{digits}g}"


def score_text(value: float) -> str:
    """Format a score with one decimal, unless that would hide a small one."""
    return f"{value:z.1f}" if abs(value) >= 1 or value == 0 else number(value, 3)


def span(low: float, high: float) -> str:
    """Format a range with enough digits to tell its two ends apart."""
    digits = next((n for n in range(4, 17) if number(low, n) != number(high, n)), 4)
    return f"{number(low, digits)} to {number(high, digits)}"


def printable(text: str) -> str:
    """Replace the control characters by which a name could command a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def no_formula(text: str) -> str:
    """Escape a CSV cell that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Return rows as the text of a CSV file."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Format rows in columns. The first `left` are aligned to the left, and the others right."""
    from tabulate import tabulate  # here, so that an environment's worker does not load it

    cells = [list(map(printable, row)) for row in rows]
    aligns = ["left" if column < left else "right" for column in range(len(rows[0]))]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, colalign=aligns)


def as_overrides(values: Mapping[str, Any]) -> str:
    """Format values by dotted key as `KEY=VALUE KEY=VALUE`, for a message."""
    return " ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in values.items())


def for_shell(*words: object) -> str:
    """Join words into a command line that this system's shell reads back as they are.

    Windows knows only double quotes, and PowerShell needs them around commas too.
    """
    texts = map(str, words)
    return " ".join(map(_for_windows, texts)) if sys.platform == "win32" else shlex.join(texts)


def _for_windows(word: str) -> str:
    if re.fullmatch(r"[\w=.:/\\+-]+", word):
        return word
    # Backslashes count only before a quote, the closing one too.
    escaped = re.sub(r'(\\*)(?="|\Z)', r"\1\1", word).replace('"', '\\"')
    return f'"{escaped}"'


def gigabytes(count: float) -> str:
    """Format a count of bytes as gigabytes."""
    return f"{count / 1e9:,.1f} GB"


def say(text: str) -> None:
    """Print a line without its secrets, unless the run is quiet."""
    if not is_quiet():
        write(redacted(text), sys.stdout)


def warn(text: str) -> None:
    """Print a warning to stderr, without its secrets."""
    complain(f"Warning: {text}")


def complain(text: str) -> None:
    """Print a text to stderr, without its secrets."""
    write(redacted(text).rstrip("\n"), sys.stderr)


def write(text: str, stream: TextIO) -> None:
    """Print a text unredacted, whatever the stream's encoding, and even if its reader is gone."""
    stream = unfiltered(stream)
    encoding = getattr(stream, "encoding", None) or "utf-8"  # cp1252 lacks most letters
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:  # the terminal or a `| tee` is gone, and the run must still be saved
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
