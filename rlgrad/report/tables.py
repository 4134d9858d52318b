"""A report as text, JSON and CSV."""

import csv
import io
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rlgrad.report.comparison import Comparison, band
from rlgrad.report.groups import Group, edit_warning
from rlgrad.report.runs import DEFAULT_CURVE, Run
from rlgrad.system.text import number, printable, table

AXES = ("steps", "seconds")
HEADER = (
    *("Group", "Seeds", "Steps", "Mean", "95% interval", "IQM", "95% interval"),
    *("Solved", "at step", "after s", "Beats best other"),
)
_CSV_COLUMNS = (
    *("name", "environment", "runs", "failed", "mean", "ci_low", "ci_high"),
    *("iqm", "iqm_ci_low", "iqm_ci_high", "steps", "solved", "steps_to_solve", "seconds_to_solve"),
    *("best_other", "beats_best_other"),
)


@dataclass(frozen=True)
class Report:
    comparisons: list[Comparison]
    left_out: list[Run]
    metric: str | None

    @property
    def score_name(self) -> str:
        return f"final {self.metric or 'evaluation score'}"

    @property
    def curve_metric(self) -> str:
        return self.metric or DEFAULT_CURVE

    @property
    def groups(self) -> list[Group]:
        return [group for comparison in self.comparisons for group in comparison.groups]

    @property
    def warnings(self) -> list[str]:
        return [text for each in self.comparisons if (text := edit_warning(each.groups))]

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [row for comparison in self.comparisons for row in comparison.rows]


def cells(row: dict[str, Any]) -> tuple[str, ...]:
    """Under `HEADER`."""

    def interval(low: float | None, high: float | None) -> str:
        if low is None:
            return "-"
        return "no spread" if low == high else f"{number(low)} to {number(high)}"

    chance = row["beats_best_other"]
    return (
        row["name"],
        f"{row['runs']} (+{row['failed']} failed)" if row["failed"] else str(row["runs"]),
        number(row["steps"]),
        *(number(row["mean"]), interval(*row["ci"]), number(row["iqm"]), interval(*row["iqm_ci"])),
        f"{row['solved']}/{row['runs']}",
        *(number(row["steps_to_solve"]), number(row["seconds_to_solve"])),
        "-" if chance is None else f"{chance:.0%}",
    )


def finding_lines(comparison: Comparison) -> list[str]:
    return [
        f"{group.name}, {found['runs']} of {len(group.runs)} runs, {found['level']} "
        f"[{found['code']}]: {found['message']}"
        for group in comparison.groups
        for found in group.findings
    ]


def as_text(report: Report) -> str:
    parts = []
    for comparison in report.comparisons:
        parts.append(printable(f"{comparison.environment}, {report.score_name}"))
        if comparison.rows:
            parts.append(table([HEADER, *map(cells, comparison.rows)]))
        parts.append(printable(comparison.verdict))
        if lines := finding_lines(comparison):
            parts.append("\n".join(["Findings:", *(printable(f"  {line}") for line in lines)]))
    if report.left_out:
        lines = [printable(f"  {run.path}: {run.left_out}") for run in report.left_out]
        parts.append("\n".join(["Not counted:", *lines]))
    return "\n\n".join(parts)


def as_json(report: Report) -> str:
    findings = {group.name: group.findings for group in report.groups}
    return json.dumps(
        {
            "metric": report.metric or "eval/mean",
            "groups": [row | {"findings": findings[row["name"]]} for row in report.rows],
            "verdicts": {each.environment: each.verdict for each in report.comparisons},
            "warnings": report.warnings,
            "left_out": [{"run": str(run.path), "reason": run.left_out} for run in report.left_out],
        }
    )


def as_csv(report: Report) -> bytes:
    def flat(row: dict[str, Any]) -> list[Any]:
        for key in ("ci", "iqm_ci"):
            row = row | {f"{key}_low": row[key][0], f"{key}_high": row[key][1]}
        return [row[column] for column in _CSV_COLUMNS]

    return _csv([_CSV_COLUMNS, *map(flat, report.rows)])


def curves_as_csv(report: Report) -> bytes:
    rows: list[Sequence[Any]] = [("name", "metric", "axis", "x", "mean", "low", "high")]
    for group in report.groups:
        for axis in AXES:
            points = zip(*(band(group, axis) or ()), strict=True)
            rows += [(group.name, report.curve_metric, axis, *map(float, p)) for p in points]
    return _csv(rows)


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"  # or a spreadsheet would run it as a formula
        return None if isinstance(value, float) and math.isnan(value) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")
