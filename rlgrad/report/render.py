"""A report as text, LaTeX, Markdown, JSON, CSV and TensorBoard events."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from itertools import chain, product
from pathlib import Path
from typing import Any

from rlgrad.report.compare import Report
from rlgrad.report.layout import LATEX, MARKDOWN, TEXT, lay_out
from rlgrad.report.rows import AXES, walk
from rlgrad.report.tables import (
    further_blocks,
    paper_blocks,
    ranking_blocks,
)
from rlgrad.runs.names import show
from rlgrad.runs.reading import holds_a_run
from rlgrad.runs.tensorboard import replace_bands
from rlgrad.system.text import csv_text, no_formula

_CSV_HEADER = (
    "name,environment,runs,failed,mean,ci_low,ci_high,iqm,iqm_ci_low,iqm_ci_high,steps,solved,"
    "steps_to_solve,seconds_to_solve,best_other,beats_best_other,p_against_best,ci_supported,"
    "iqm_ci_supported,actions,tier,within_limits"
)


def as_text(report: Report) -> str:
    """Return the whole report for a terminal."""
    rankings = [ranking_blocks(report, each) for each in report.comparisons]
    progress = [sweep.text for sweep in report.sweeps if not sweep.is_done]
    return lay_out(chain(progress, *rankings, further_blocks(report)), TEXT)


def for_a_paper(report: Report, labels: Mapping[str, str], kind: str) -> str:
    """Return the table as `md` or `tex`. What is no table is a comment, for the caption."""
    blocks = paper_blocks(report, labels)
    if kind == "md":
        return lay_out(blocks, MARKDOWN, labels) + "\n"
    text = lay_out(blocks, LATEX, labels)
    rules = r"\\toprule\1\\midrule\2\\bottomrule"
    text = re.sub(r"(?s)\\hline(.*?)\\hline(.*?)\\hline", rules, text)
    return f"% Needs \\usepackage{{booktabs}}.\n{text}\n"


def as_json(report: Report) -> str:
    """Return the report's figures and texts as JSON."""
    comparisons = report.comparisons
    result = {
        "metric": report.question.metric,
        "by": report.question.by,
        "groups": [row for each in comparisons for row in each.rows],
        "verdicts": {each.environment: each.verdict.text for each in comparisons},
        "winners": {each.environment: each.verdict.winner for each in comparisons},
        "more_seeds": {
            each.environment: {
                "needed": each.verdict.seeds_needed,
                "seeds": each.more_seeds.seeds,
                "jobs": each.more_seeds.jobs,
                "command": " && ".join(each.more_seeds.commands),
            }
            for each in comparisons
            if each.more_seeds
        },
        "sweeps": [{"folder": sweep.folder, **sweep.counts} for sweep in report.sweeps],
        "against": [each._asdict() for each in report.sensitivities],
        "searches": [each._asdict() for each in report.searches],
        "aggregate": report.aggregate,
        "notes": report.notes,
        "warnings": report.warnings,
        "left_out": [{"run": r.path, "reason": r.problem} for r in report.runs if r.problem],
    }
    return json.dumps(result, default=str)


def as_csv(report: Report) -> str:
    """Return the rankings as CSV, with the settings that differ."""
    fixed = _CSV_HEADER.split(",")

    rows = []
    for row in chain(*(each.rows for each in report.comparisons)):
        cells = {column: row.get(column) for column in fixed}
        for key in ("ci", "iqm_ci"):
            cells[f"{key}_low"], cells[f"{key}_high"] = row[key]
        means = {metric: figures["mean"] for metric, figures in row["metrics"].items()}
        means |= {f"cost/{key}": cost["mean"] for key, cost in row["costs"].items()}
        if gap := row["baseline"]:
            cells |= {f"baseline_{key}": gap[key] for key in ("difference", "p", "verdict")}
        remarks = {key: " ".join(row[key]) for key in ("tags", "notes") if row[key]}
        rows.append(cells | means | remarks | row["settings"])
    columns = dict.fromkeys(chain(fixed, *rows))
    return _csv([columns, *(map(row.get, columns) for row in rows)])


def curves_as_csv(report: Report) -> str:
    """Return every group's curves and bands as CSV."""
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
    """Write each group's mean and band as a run, which TensorBoard shows beside the seeds.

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
