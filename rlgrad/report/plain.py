"""A report as text, JSON and CSV."""

import csv
import io
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import product
from typing import Any

from rlgrad.report import tables
from rlgrad.report.build import Report
from rlgrad.report.comparison import band
from rlgrad.report.groups import differing_settings
from rlgrad.report.settings import show
from rlgrad.system.text import no_formula, printable, table

AXES = ("steps", "seconds")
_CSV_COLUMNS = (
    *("name", "environment", "runs", "failed", "mean", "ci_low", "ci_high"),
    *("iqm", "iqm_ci_low", "iqm_ci_high", "steps", "solved", "steps_to_solve", "seconds_to_solve"),
    *("best_other", "beats_best_other", "p_against_best", "ci_supported", "iqm_ci_supported"),
)


def as_text(report: Report) -> str:
    def listed(title: str, lines: Iterable[str]) -> list[str]:
        body = [printable(f"  {line}") for line in lines]
        return ["\n".join([f"{title}:", *body])] if body else []

    def laid_out(each: tables.Table) -> list[str]:
        return [printable(each.title), *[table([each.header, *each.rows])] * bool(each.rows)]

    parts = []
    for comparison in report.comparisons:
        parts += laid_out(tables.scores_table(report, comparison))
        parts.append(printable(comparison.verdict))
        parts += listed("To add them", filter(None, [comparison.command]))
        if (settings := tables.settings_table(comparison)).rows:
            parts += listed(settings.title, table([settings.header, *settings.rows]).splitlines())
        parts += listed("Findings", tables.finding_lines(comparison))
    parts += (part for each in tables.further_tables(report) for part in laid_out(each))
    parts += map(printable, tables.notes(report))
    parts += listed("Not counted", (f"{run.path}: {run.left_out}" for run in report.left_out))
    return "\n\n".join(parts)


def as_json(report: Report) -> str:
    comparisons = report.comparisons
    return json.dumps(
        {
            "metric": report.metric or "eval/mean",
            "by": report.question.by,
            "groups": _rows(report),
            "verdicts": {each.environment: each.verdict for each in comparisons},
            "winners": {each.environment: each.winner for each in comparisons},
            "more_seeds": {
                each.environment: {"needed": each.seeds_needed, "command": each.command}
                for each in comparisons
                if each.command
            },
            "against": list(map(asdict, report.sensitivities)),
            "searches": list(map(asdict, report.searches)),
            "aggregate": report.aggregate and asdict(report.aggregate),
            "notes": tables.notes(report),
            "warnings": report.warnings,
            "left_out": [{"run": str(run.path), "reason": run.left_out} for run in report.left_out],
        },
        default=str,
    )


def _rows(report: Report) -> list[dict[str, Any]]:
    rows = []
    for comparison in report.comparisons:
        keys = differing_settings(comparison.groups)
        for row, group in zip(comparison.rows, comparison.groups, strict=False):
            rows.append(row | {"settings": {key: group.settings.get(key) for key in keys}})
    return rows


def as_csv(report: Report) -> bytes:
    def flat(row: dict[str, Any]) -> dict[str, Any]:
        for key in ("ci", "iqm_ci"):
            row = row | {f"{key}_low": row[key][0], f"{key}_high": row[key][1]}
        settings = {
            k: show(v) if isinstance(v, list | dict) else v for k, v in row["settings"].items()
        }
        means = {metric: figures["mean"] for metric, figures in row["metrics"].items()}
        return {column: row[column] for column in _CSV_COLUMNS} | means | settings

    rows = list(map(flat, _rows(report)))
    columns = list(dict.fromkeys([*_CSV_COLUMNS, *(column for row in rows for column in row)]))
    return _csv([columns, *([row.get(column) for column in columns] for row in rows)])


def curves_as_csv(report: Report) -> bytes:
    rows: list[Sequence[Any]] = [("name", "metric", "axis", "x", "mean", "low", "high")]
    for group, metric, axis in product(report.groups, report.curve_metrics, AXES):
        points = zip(*(band(group, axis, metric) or ()), strict=True)
        rows += [(group.name, metric, axis, *map(float, point)) for point in points]
    return _csv(rows)


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return no_formula(value)
        return None if isinstance(value, float) and math.isnan(value) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")
