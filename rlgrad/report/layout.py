"""Laying paragraphs and tables out as text, Markdown, HTML or LaTeX. Users' text stays text."""

import html
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tabulate import tabulate

from rlgrad.report.tables import (
    UNRELIABLE,
    Block,
    Bold,
)
from rlgrad.system.text import printable

_WHY_UNRELIABLE = (
    "An interval is called unreliable if it rests on two seeds, or reaches well beyond every "
    "score that was seen."
)
_LATEX_SYMBOLS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # which `\\` would take as its own
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r'\texttt{"}',
        "±": r"$\pm$",
        "`": r"\textasciigrave{}",
    }
)


class Format(NamedTuple):
    """How one kind of output writes text, tables and paragraphs."""

    escape: Callable[[str], str]
    style: str  # tabulate's name for it
    table: str  # the template for a title and a table
    paragraph: str = "{}"
    bold: str = "**{}**"


def _escape_latex(text: str) -> str:
    escaped = re.sub(r"-(?=-)", "-{}", text.translate(_LATEX_SYMBOLS))
    return re.sub(r"(?<![^\s(])-(?=\d)", "$-$", escaped)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~$&#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


TEXT = Format(str, "plain", "{}:\n{}")
MARKDOWN = Format(_escape_markdown, "pipe", "**{}**\n\n{}", "<!-- {} -->")
HTML = Format(html.escape, "unsafehtml", '<h3>{}</h3><div class="table">{}</div>', "<p>{}</p>")
# tabulate's own booktabs style would escape the cells again, and misses some symbols.
LATEX = Format(_escape_latex, "latex_raw", "% {}\n{}", "% {}", r"\textbf{{{}}}")


def lay_out(
    blocks: Iterable[Block],
    form: Format,
    labels: Mapping[str, str] = {},
    markers: Mapping[str, str] = {},
) -> str:
    """Return the blocks in that format, without the empty tables.

    `labels` replaces a text before it is escaped. `markers` has markup to put in front of one.
    """

    def escape(text: str) -> str:
        escaped = markers.get(text, "") + form.escape(printable(labels.get(text, text)))
        return form.bold.format(escaped) if isinstance(text, Bold) else escaped

    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(form.paragraph.format(escape(block)))
        elif block.rows:
            header = [escape(name) for name in block.rows[0] if name]
            rows = [list(map(escape, row.values())) for row in block.rows]
            aligns = ["left"] + ["right"] * (len(header) - 1)
            if header and form is TEXT:  # tabulate would pad a header, and widen the table
                rows.insert(0, header)
                header = []
            body = tabulate(rows, header, form.style, disable_numparse=True, colalign=aligns)
            parts.append(form.table.format(escape(block.title), body))
            if any(UNRELIABLE in row for row in rows):
                parts.append(form.paragraph.format(_WHY_UNRELIABLE))
    return "\n\n".join(parts)
