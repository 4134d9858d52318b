"""A report as one HTML file that needs no network and runs no script."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from html import escape

from rlgrad.report import charts, tables
from rlgrad.report.build import Report
from rlgrad.report.comparison import Comparison
from rlgrad.report.figure import Panel, draw
from rlgrad.report.plain import AXES
from rlgrad.report.style import Look
from rlgrad.report.tables import Table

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
img { max-width: 100%; min-width: 30rem }
summary { cursor: pointer; margin: .5rem 0; font-weight: 600 }
code { overflow-wrap: anywhere }
footer { color: #555; margin-top: 2rem }
</style>"""
_KEY = """\
<footer>Intervals and bands are Student's 95% intervals over seeds; they are too narrow if a rare
failure has not turned up yet. IQM is the mean of the middle half. Steps and seconds are medians, in
which a run that never solved counts as the slowest. “Beats best other” is the chance that one seed
scores better than one seed of the best other group. A curve ends with its group's shortest
run. Bands need three seeds and at most eight groups,
and end at the range that was seen.</footer>"""


def as_html(report: Report, look: Look) -> bytes:
    title = escape(look.title or "rlgrad report")
    parts = [_HEAD, f"<title>{title}</title><h1>{title}</h1>"]
    parts += (f'<p class="verdict"><b>Warning:</b> {escape(text)}</p>' for text in report.warnings)
    plain = Look(look.ylabel, title="", labels=look.labels)
    for comparison in report.comparisons:
        parts += _section(report, comparison, plain)
    for table in tables.further_tables(report):
        parts += [f"<h2>{escape(table.title)}</h2>", _table(table)]
    scored = replace(plain, ylabel=report.score_name, title=None)
    if lines := [found for found in report.sensitivities if found.lines]:
        parts.append(
            _image(charts.draw_against(lines, scored, "svg"), "The score against the keys")
        )
    for search in report.searches:
        parts.append(_image(charts.draw_trials(search, report.score_name), "The search's trials"))
    if report.aggregate:
        parts.append(_image(charts.draw_profiles(report.aggregate, plain, "svg"), "Score profiles"))
    parts += (f"<p>{escape(note)}</p>" for note in tables.notes(report))
    parts += _list("h2", "Not counted", (f"{run.path}: {run.left_out}" for run in report.left_out))
    return "\n".join([*parts, _KEY]).encode(errors="replace")


def _section(report: Report, comparison: Comparison, look: Look) -> Iterator[str]:
    scores, settings = tables.scores_table(report, comparison), tables.settings_table(comparison)
    yield f"<h2>{escape(scores.title)}</h2>"
    command = f"<br><code>{escape(comparison.command)}</code>" if comparison.command else ""
    yield f'<p class="verdict">{escape(comparison.verdict)}{command}</p>'
    if scores.rows:
        yield _table(scores)
    first, *others = [*report.curve_metrics, *report.question.reading.panels]
    logged = {metric for group in comparison.groups for run in group.runs for metric in run.curves}
    panels = [Panel(first, axis) for axis in AXES]
    panels += [Panel(metric) for metric in dict.fromkeys(others) if metric in logged - {first}]
    size = (3.8, 2.7) if len(panels) > 2 else look.size
    picture = draw([comparison], panels, replace(look, size=size), "svg", across=3)
    yield _image(picture, "The score and the measures of learning, against steps")
    picture = draw([comparison], panels[:1], replace(look, seeds=True, size=(11, 4)), "svg")
    yield f"<details><summary>Single seeds</summary>{_image(picture, 'Each run')}</details>"
    if settings.rows:
        yield f"<details open><summary>{settings.title}</summary>{_table(settings)}</details>"
    yield from _list("h3", "Findings", tables.finding_lines(comparison))


def _image(svg: bytes, description: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return f'<div class="scroll"><img alt="{escape(description)}" src="{source}"></div>'


def _list(heading: str, title: str, lines: Iterable[str]) -> list[str]:
    items = [f"<li>{escape(line)}" for line in lines]
    return [f"<{heading}>{title}</{heading}><ul>", *items, "</ul>"] if items else []


def _table(table: Table) -> str:
    def line(tag: str, texts: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "\n".join(line("td", row) for row in table.rows)
    return f'<div class="scroll"><table>{line("th", table.header)}\n{body}</table></div>'
