"""A report as HTML: a page of its own, and the content of the tab in TensorBoard."""

import base64
import html
from collections.abc import Iterable
from pathlib import Path

from rlgrad.report import plots, tables
from rlgrad.report.compare import Report
from rlgrad.report.groups import all_runs
from rlgrad.report.layout import HTML, lay_out
from rlgrad.report.plots import Look
from rlgrad.report.progress import Progress
from rlgrad.report.ranking import Comparison
from rlgrad.report.rows import AXES
from rlgrad.report.scoring import LOSES_TO_RULE
from rlgrad.report.sensitivity import against_each_key
from rlgrad.system.text import number, printable

STYLE_SHEET = Path(__file__).with_name("page.css")
_MAX_KEYS_DRAWN = 4
_BORDERS = {"-": "solid", "--": "dashed", ":": "dotted"}
_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
_FOOTER = """\
<footer>A curve is the mean score of a group's training episodes, and ends with its shortest
finished run. The large marker is the final evaluation. Intervals and bands are Student's 95%
intervals over seeds; they are too narrow if a rare failure has not turned up yet. Bands need three
seeds and at most eight groups. Range runs from the worst seed to the best, and IQM is the mean of
the middle half. The first group of a tier beats every group of a later one. Steps and seconds are
medians, in which a run that never solved counts as the slowest.</footer>"""


def as_html(report: Report, title: str, look: Look) -> str:
    """Return one page with every figure, which needs no network and runs no script."""
    title = html.escape(title)
    style = STYLE_SHEET.read_text(encoding="utf-8")
    content = as_fragment(report, look, in_full=True)
    return f"{_HEAD}<style>{style}</style><title>{title}</title><h1>{title}</h1>\n{content}"


def as_fragment(report: Report, look: Look, in_full: bool = False) -> str:
    """Return the content of a page, with each environment's verdict first.

    `in_full` unfolds the details, and adds the figures of single seeds and of other metrics.
    """
    drawn = (group for each in report.comparisons for group in each.groups[: plots.MAX_GROUPS])
    look = Look(
        ylabel=look.ylabel,
        title="",
        labels=look.labels,
        is_for_screen=True,
        is_dark=look.is_dark,
        shows_evaluation=report.question.is_evaluation,
        order=sorted({look.labels[group.name] for group in drawn}),
    )
    cards = "\n".join(_card(report, each, look) for each in report.comparisons)
    parts = [
        *map(_progress, report.sweeps),
        *(f'<p class="warning">Warning: {_text(warning)}</p>' for warning in report.warnings),
        f'<div class="cards">{cards}</div>',
        _sensitivities(report, look),
    ]
    for each in report.comparisons:
        parts += _details(report, each, look, in_full)
    further = lay_out(tables.further_blocks(report), HTML)
    if report.aggregate and in_full:
        profiles = plots.draw_profiles(report.aggregate, look._replace(size=(11, 4)))
        further += _image(profiles, "The share of runs above each normalised score")
    parts.append(_folded("All environments, and notes", further, in_full))
    parts.append(_folded("Runs", lay_out([_runs_table(report)], HTML), is_open=False))
    return "\n".join([*parts, _FOOTER])


def _text(text: str) -> str:
    return html.escape(printable(text))


def _image(svg: bytes, description: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return f'<img alt="{_text(description)}" src="{source}">'


def _folded(title: str, content: str, is_open: bool, count: int | None = None) -> str:
    """Return a section that unfolds. The tab knows it by its title when it refreshes."""
    if not content:
        return ""
    summary = _text(title) if count is None else f"{_text(title)} ({count})"
    attributes = f'data-title="{_text(title)}"' + (" open" if is_open else "")
    return f"<details {attributes}><summary>{summary}</summary>{content}</details>"


def _progress(sweep: Progress) -> str:
    bars = "".join(
        f'<span class="{state}" style="flex-grow: {count}"></span>'
        for state, count in sweep.counts.items()
    )
    return f'<div class="progress"><div class="bar">{bars}</div>{_text(sweep.text)}</div>'


def _card(report: Report, comparison: Comparison, look: Look) -> str:
    """Return an environment's verdict, its ranking, and the curves, whose legend that is."""
    ranking = tables.scores_at_a_glance(report, comparison)
    shown = comparison.groups[: tables.ROWS_AT_A_GLANCE]
    waiting = tables.listing("No final score yet", (g.method for g in shown if not g.scores))
    markers = {group.method: _swatch(look.labels[group.name], look) for group in shown}
    look = look._replace(size=(6.6, 2.9), has_legend=False)
    panels = [(report.question.curves[0], "steps")]
    curves = plots.draw_curves([comparison._replace(groups=shown)], panels, look)
    losses = tables.findings_list(comparison, LOSES_TO_RULE)
    parts = [
        f"<h2>{_text(comparison.environment)}</h2>",
        _verdict(comparison),
        f'<div class="ranking">{lay_out([ranking, waiting], HTML, markers=markers)}</div>',
        _image(curves, f"The learning curves of {comparison.environment}"),
        lay_out([tables.baseline_table(comparison), losses], HTML),
    ]
    if any(row["costs"] for row in comparison.rows):
        scored = look._replace(ylabel=report.question.score_name.capitalize())
        costs = plots.draw_costs([comparison._replace(groups=shown)], scored)
        parts.append(_image(costs, "The score against the cost"))
    return f'<section class="card">{"".join(parts)}</section>'


def _verdict(comparison: Comparison) -> str:
    rows = comparison.rows
    headline = ""
    if comparison.verdict.winner:
        headline = f"Winner: {rows[0]['method']}"
    elif len(rows) > 1:
        standing = rows[0]["within_limits"], rows[0]["mean"]
        equals = sum((row["within_limits"], row["mean"]) == standing for row in rows)
        headline = f"Best mean, but no proven lead: {rows[0]['method']}"
        if equals > 1:
            headline = f"No single best: the first {equals} groups have the same mean"
    kind = "won" if comparison.verdict.winner else "open"
    text = _text(comparison.verdict.text)
    return f'<p class="verdict {kind}"><strong>{_text(headline)}</strong>{text}</p>'


def _swatch(label: str, look: Look) -> str:
    style = plots.line_style(look.order.index(label), look)
    border = f"{_BORDERS[style['linestyle']]} {style['color']}"
    return f'<span class="swatch" style="border-top: 3px {border}"></span>'


def _sensitivities(report: Report, look: Look) -> str:
    look = look._replace(ylabel=report.question.score_name.capitalize(), order=(), size=(3.4, 2.6))
    figures = [plots.draw_lines([search], look) for search in report.searches]
    if report.sensitivities:
        figures.append(plots.draw_against(report.sensitivities, look))
    else:
        by_key = against_each_key(report.comparisons, report.question)
        figures += [plots.draw_lines(found, look) for found in by_key[:_MAX_KEYS_DRAWN]]
    images = "".join(_image(figure, "The score against a swept key") for figure in figures)
    return images and f'<h2>The score against each swept key</h2><div class="keys">{images}</div>'


def _details(report: Report, comparison: Comparison, look: Look, in_full: bool) -> Iterable[str]:
    name = comparison.environment
    findings = tables.findings_list(comparison)
    yield _folded(f"{name}: findings", lay_out([findings], HTML), in_full, len(findings.rows))
    blocks = [tables.scores_table(report, comparison), *tables.detail_blocks(comparison)]
    yield _folded(f"{name}: all columns, settings and notes", lay_out(blocks, HTML), in_full)
    if in_full:
        first, *others = dict.fromkeys([*report.question.curves, *report.question.panels])
        logged = {metric for run in all_runs(comparison.groups) for metric in run.finals}
        panels = [(first, axis) for axis in AXES]
        panels += [(metric, "steps") for metric in others if metric in logged]
        seeds = look._replace(title=f"{name}, single seeds", seeds=True, size=(11, 4))
        images = _image(plots.draw_curves([comparison], panels, look), "Other metrics")
        images += _image(plots.draw_curves([comparison], panels[:1], seeds), "Single seeds")
        yield _folded(f"{name}: other metrics and single seeds", images, is_open=True)


def _runs_table(report: Report) -> tables.Table:
    states = {path: state for sweep in report.sweeps for path, state in sweep.states.items()}
    rows = [
        {
            "Run": str(run.path),
            "State": states.get(run.path) or run.summary.get("status", "-"),
            "Steps": number(run.steps),
            "Score": number(None if run.problem else run.score),
            "Actions": "-" if run.problem else report.question.actions([run]),
        }
        for run in report.runs
    ]
    started = {run.path for run in report.runs}
    for path in (path for sweep in report.sweeps for path in sweep.unstarted):
        if path not in started:
            rows.append(dict.fromkeys(rows[0], "-") | {"Run": str(path), "State": states[path]})
    return tables.Table("The state of each run", rows)
