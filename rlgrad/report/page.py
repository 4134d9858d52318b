"""A report as one HTML file that needs no network and runs no script."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from rlgrad.report.comparison import Comparison
from rlgrad.report.figure import Look, draw
from rlgrad.report.groups import differing_keys, show
from rlgrad.report.tables import AXES, HEADER, Report, cells, finding_lines

_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem;
       color: #1a1a1a; background: #fff; overflow-wrap: break-word }
.scroll { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #ddd; text-align: right;
         white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; min-width: 12rem }
.verdict { background: #eef4fa; border-left: 4px solid #0072b2; padding: .6rem 1rem }
img { width: 100%; min-width: 44rem }
footer { color: #555; margin-top: 2rem }
</style>"""
_KEY = """\
<footer>Intervals and bands are Student's 95% intervals over seeds; they are too narrow if a rare
failure has not turned up yet. IQM is the mean of the middle half. Steps and seconds are medians, in
which a run that never solved counts as the slowest. “Beats best other” is the chance that one seed
scores better than one seed of the best other group. A curve ends with its group's shortest
run.</footer>"""


def as_html(report: Report, look: Look) -> bytes:
    title = escape(look.title or "rlgrad report")
    parts = [_HEAD, f"<title>{title}</title><h1>{title}</h1>"]
    parts += (f'<p class="verdict"><b>Warning:</b> {escape(text)}</p>' for text in report.warnings)
    for comparison in report.comparisons:
        parts.append(f"<h2>{escape(f'{comparison.environment}, {report.score_name}')}</h2>")
        parts += _section(comparison, Look(look.ylabel, title="", labels=look.labels))
    if report.left_out:
        items = (f"<li>{escape(f'{run.path}: {run.left_out}')}" for run in report.left_out)
        parts += ["<h2>Not counted</h2><ul>", *items, "</ul>"]
    return "\n".join([*parts, _KEY]).encode(errors="replace")


def _section(comparison: Comparison, look: Look) -> list[str]:
    parts = [f'<p class="verdict">{escape(comparison.verdict)}</p>']
    if comparison.rows:
        parts.append(_table(HEADER, map(cells, comparison.rows)))
    if lines := finding_lines(comparison):
        parts += ["<h3>Findings</h3><ul>", *(f"<li>{escape(line)}" for line in lines), "</ul>"]
    picture = base64.b64encode(draw([comparison], AXES, look, "svg")).decode()
    parts.append(
        '<div class="scroll"><img alt="Learning curves against steps and seconds" '
        f'src="data:image/svg+xml;base64,{picture}"></div>'
    )
    if keys := differing_keys([group.settings for group in comparison.groups]):
        rows = (
            [group.name, *(show(group.settings.get(key, "-")) for key in keys)]
            for group in comparison.groups
        )
        settings = _table(["Group", *keys], rows)
        parts.append(f"<details><summary>Every setting that differs</summary>{settings}</details>")
    return parts


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, texts: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "\n".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table>{line("th", header)}\n{body}</table></div>'
