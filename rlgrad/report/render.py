"""A report as text, LaTeX, Markdown, HTML, JSON, CSV and TensorBoard events."""

import base64
import html
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import tabulate

from rlgrad.report.compare import Report
from rlgrad.report.rows import AXES, walk
from rlgrad.report.settings import show
from rlgrad.report.tables import (
    UNRELIABLE,
    Block,
    Bold,
    further_blocks,
    paper_blocks,
    ranking_blocks,
)
from rlgrad.runs.reading import holds_a_run
from rlgrad.runs.tensorboard import replace_bands
from rlgrad.system.text import csv_text, no_formula, printable

tabulate.MIN_PADDING = 0  # a column need not be wider than its header
_CSV_HEADER = (
    "name,environment,runs,failed,mean,ci_low,ci_high,iqm,iqm_ci_low,iqm_ci_high,steps,solved,"
    "steps_to_solve,seconds_to_solve,best_other,beats_best_other,p_against_best,ci_supported,"
    "iqm_ci_supported"
)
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
_HTML_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem;
       color: #1a1a1a; background: #fff; overflow-wrap: break-word }
h2 { font-size: 1.2rem; margin-top: 2rem }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .5rem; border-bottom: 1px solid #ddd }
td { white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; overflow-wrap: anywhere;
                                 min-width: 14rem }
p { background: #eef4fa; border-left: 4px solid #0072b2; padding: .6rem 1rem }
img { max-width: 100% }
footer { color: #555; margin-top: 2rem }
</style>"""
_HTML_KEY = """\
<footer>Intervals and bands are Student's 95% intervals over seeds; they are too narrow if a rare
failure has not turned up yet. IQM is the mean of the middle half. Steps and seconds are medians, in
which a run that never solved counts as the slowest. “Beats best other” is the probability that one
seed scores better than one seed of the best other group. A curve ends with its group's shortest
finished run. Bands need three seeds and at most eight groups, and end at the range that was
seen.</footer>"""


class Format(NamedTuple):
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


_TEXT = Format(str, "plain", "{}:\n{}")
_MARKDOWN = Format(_escape_markdown, "pipe", "**{}**\n\n{}", "<!-- {} -->")
_HTML = Format(html.escape, "unsafehtml", "<h2>{}</h2><div>{}</div>", "<p>{}</p>")
# tabulate's own booktabs style would escape the cells again, and misses some symbols.
_LATEX = Format(_escape_latex, "latex_raw", "% {}\n{}", "% {}", r"\textbf{{{}}}")


def _lay_out(blocks: Iterable[Block], form: Format, labels: Mapping[str, str] = {}) -> str:
    def escape(text: str) -> str:
        escaped = form.escape(printable(labels.get(text, text)))
        return form.bold.format(escaped) if isinstance(text, Bold) else escaped

    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(form.paragraph.format(escape(block)))
        elif block.rows:
            header = [escape(name) for name in block.rows[0] if name]
            rows = [list(map(escape, row.values())) for row in block.rows]
            aligns = ["left"] + ["right"] * (len(header) - 1)
            body = tabulate.tabulate(
                rows, header, form.style, disable_numparse=True, colalign=aligns
            )
            parts.append(form.table.format(escape(block.title), body))
            if any(UNRELIABLE in row for row in rows):
                parts.append(form.paragraph.format(_WHY_UNRELIABLE))
    return "\n\n".join(parts)


def as_text(report: Report) -> str:
    rankings = [ranking_blocks(report, each) for each in report.comparisons]
    return _lay_out(chain(*rankings, further_blocks(report)), _TEXT)


def for_a_paper(report: Report, labels: Mapping[str, str], kind: str) -> str:
    """Whatever is no table is a comment, for the author to put in the caption."""
    blocks = paper_blocks(report, labels)
    if kind == "md":
        return _lay_out(blocks, _MARKDOWN, labels) + "\n"
    text = _lay_out(blocks, _LATEX, labels)
    rules = r"\\toprule\1\\midrule\2\\bottomrule"
    text = re.sub(r"(?s)\\hline(.*?)\\hline(.*?)\\hline", rules, text)
    return f"% Needs \\usepackage{{booktabs}}.\n{text}\n"


def as_html(report: Report, title: str, figures: Mapping[str | None, list[bytes]]) -> str:
    """One page that needs no network and runs no script.

    `figures` has the SVGs of each environment, and under None those that go at the end.
    """

    def section(blocks: Iterable[Block], environment: str | None) -> str:
        text = _lay_out(blocks, _HTML)
        for svg in map(base64.b64encode, figures[environment]):
            text += f'<img alt="Figure" src="data:image/svg+xml;base64,{svg.decode()}">'
        return text

    title = html.escape(title)
    parts = [
        f"{_HTML_HEAD}<title>{title}</title><h1>{title}</h1>",
        _lay_out((f"Warning: {text}" for text in report.warnings), _HTML),
        *(section(ranking_blocks(report, c), c.environment) for c in report.comparisons),
        section(further_blocks(report), None),
        _HTML_KEY,
    ]
    return "\n".join(parts)


def as_json(report: Report) -> str:
    comparisons = report.comparisons
    result = {
        "metric": report.question.metric,
        "by": report.question.by,
        "groups": [row for each in comparisons for row in each.rows],
        "verdicts": {each.environment: each.verdict.text for each in comparisons},
        "winners": {each.environment: each.verdict.winner for each in comparisons},
        "more_seeds": {
            each.environment: {"needed": each.verdict.seeds_needed, "command": each.command}
            for each in comparisons
            if each.command
        },
        "against": [each._asdict() for each in report.sensitivities],
        "searches": [each._asdict() for each in report.searches],
        "aggregate": report.aggregate,
        "notes": report.notes,
        "warnings": report.warnings,
        "left_out": [{"run": r.path, "reason": r.problem} for r in report.runs if r.problem],
    }
    return json.dumps(result, default=str)


def as_csv(report: Report) -> str:
    fixed = _CSV_HEADER.split(",")

    rows = []
    for row in chain(*(each.rows for each in report.comparisons)):
        cells = {column: row.get(column) for column in fixed}
        for key in ("ci", "iqm_ci"):
            cells[f"{key}_low"], cells[f"{key}_high"] = row[key]
        means = {metric: figures["mean"] for metric, figures in row["metrics"].items()}
        rows.append(cells | means | row["settings"])
    columns = dict.fromkeys(chain(fixed, *rows))
    return _csv([columns, *(map(row.get, columns) for row in rows)])


def curves_as_csv(report: Report) -> str:
    rows = [["name", "metric", "axis", "x", "mean", "low", "high"]]
    groups = [group for each in report.comparisons for group in each.groups]
    for group, metric, axis in product(groups, report.question.curves, AXES):
        rows += [[group.name, metric, axis, *point] for point in group.band(metric, axis).T]
    return _csv(rows)


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str | list | dict):
            return no_formula(show(value))
        return None if value is None or math.isnan(value) else value

    return csv_text(map(cell, row) for row in rows)


def write_bands(report: Report, reported: Path) -> None:
    """Writes each group's mean and band as a run, which TensorBoard shows beside the seeds.

    It replaces what an earlier report on that folder wrote, unless this one covers less of it.
    """
    root = (reported.absolute().parent if holds_a_run(reported) else reported) / "_report"
    covered = {run.path.resolve() for run in report.runs}
    if root.exists() and any(path.resolve() not in covered for path in walk(root.parent)):
        return
    metric = report.question.curves[0]
    groups = chain(*report.environments.values())
    bands = {re.sub(":? ", ",", group.name): group.band(metric, "steps").T for group in groups}
    replace_bands(root, metric, bands)
