"""A report's tables for a paper, in LaTeX with booktabs or in Markdown."""

import re
from collections.abc import Iterator, Mapping, Sequence

from rlgrad.report import tables
from rlgrad.report.build import Report
from rlgrad.report.tables import Table
from rlgrad.system.text import printable

_LATEX = str.maketrans(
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
        "`": r"\textasciigrave{}",
    }
)


def as_latex(report: Report, labels: Mapping[str, str]) -> bytes:
    """To `\\input` into a `table`. The notes are comments, for the author to put in the caption."""
    parts = [r"% Needs \usepackage{booktabs}."]
    for block in _blocks(report, labels):
        if isinstance(block, str):
            parts.append(f"% {printable(block)}")
            continue
        width = len(block.header)
        parts += [
            rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}",
            rf"\multicolumn{{{width}}}{{l}}{{{_latex(block.title)}}} \\",
            *(r"\toprule", _latex_row(block.header), r"\midrule"),
            *map(_latex_row, block.rows),
            *(r"\bottomrule", r"\end{tabular}\par\medskip"),
        ]
    return "\n".join([*parts, ""]).encode(errors="replace")


def as_markdown(report: Report, labels: Mapping[str, str]) -> bytes:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_markdown, cells))} |"

    def laid_out(table: Table) -> str:
        rule = "| --- |" + " ---: |" * (len(table.header) - 1)
        lines = [line(table.header), rule, *map(line, table.rows)]
        return "\n".join([f"**{_markdown(table.title)}**", "", *lines])

    blocks = _blocks(report, labels)
    parts = (_markdown(block) if isinstance(block, str) else laid_out(block) for block in blocks)
    return ("\n\n".join(parts) + "\n").encode(errors="replace")


def _blocks(report: Report, labels: Mapping[str, str]) -> Iterator[Table | str]:
    def labelled(table: Table, names: Mapping[str, str]) -> Table:
        rows = [[names.get(first, first), *rest] for first, *rest in table.rows]
        return Table(table.title, [names.get(cell, cell) for cell in table.header], rows)

    for comparison in report.comparisons:
        prefix = comparison.groups[0].prefix
        names = {**labels, **{name.removeprefix(prefix): text for name, text in labels.items()}}
        both = (
            tables.scores_table(report, comparison, brief=True),
            tables.settings_table(comparison),
        )
        yield from (labelled(table, names) for table in both if table.rows)
        yield comparison.verdict
    yield from (labelled(table, labels) for table in tables.further_tables(report))
    yield from (*tables.notes(report), *report.warnings)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_latex, cells)) + r" \\"


def _latex(text: str) -> str:
    escaped = re.sub(r"-(?=-)", "-{}", printable(text).translate(_LATEX))
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", escaped)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~$&#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
