"""What a report says, as paragraphs and tables of text that each format then lays out."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rlgrad.config.types import Row
from rlgrad.report.compare import Comparison, Report, findings
from rlgrad.report.groups import differing_settings
from rlgrad.report.settings import rounded, scalar, short, show
from rlgrad.system.text import number, span

UNRELIABLE = "unreliable"
_INTERVAL = "95% interval"
_MAX_NAME_WIDTH = 100  # characters, of all the columns together


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]  # by column; a list is one column without a name


class Bold(str):
    """The cell of a group that has won."""


Block = Table | str


def failures(count: int) -> str:
    """What follows a name or a number wherever failed runs are part of it."""
    return f" ({count} failed)" if count else ""


def ranking_blocks(report: Report, comparison: Comparison) -> list[Block]:
    found = [
        f"{group.name}, {each['runs']} of {len(group.runs)} runs, {each['level']} "
        f"[{each['code']}]: {each['message']}"
        for group in comparison.groups
        for each in findings(group)
    ]
    return [
        _scores_table(report, comparison, brief=False),
        _paired_table(comparison),
        comparison.verdict.text,
        _list("To add them", [comparison.command]),
        _settings_table(comparison),
        _list("Findings", found),
    ]


def paper_blocks(report: Report, labels: Mapping[str, str]) -> Iterator[Block]:
    if len(report.comparisons) == 1:
        yield _scores_table(report, report.comparisons[0], brief=True)
    else:
        yield _methods_by_environments(report, labels)
    if report.question.against:
        yield from _sensitivity_tables(report)
    for each in report.comparisons:
        yield f"{each.verdict.text} [{each.environment}]"
    yield from report.notes + report.warnings


def _methods_by_environments(report: Report, labels: Mapping[str, str]) -> Table:
    columns: dict[str, dict[str, str]] = {}  # by the label of each method
    for each in report.comparisons:
        column = columns[each.environment] = {}
        for row in each.rows:
            cell = _plus_minus(row) if row["ci_supported"] else number(row["mean"], 3)
            cell += failures(row["failed"])
            column[labels[row["name"]]] = Bold(cell) if row["name"] == each.verdict.winner else cell
    if report.aggregate:
        columns["Normalised IQM"] = {
            labels[row["name"]]: _with_ends(row["iqm"], *row["iqm_ci"])
            for row in report.aggregate["rows"]
        }
    methods = dict.fromkeys(name for column in reversed(columns.values()) for name in column)
    rows = [
        {"Method": name, **{title: column.get(name, "-") for title, column in columns.items()}}
        for name in methods
    ]
    return Table(f"Mean ± 95% interval of the {report.question.score_name}", rows)


def _plus_minus(row: Row) -> str:
    """Both are rounded to the interval's second digit."""
    half = row["ci"][1] - row["mean"]
    decimals = max(0, 1 - math.floor(math.log10(half)))
    return f"{row['mean']:z,.{decimals}f} ± {half:,.{decimals}f}"


def _with_ends(value: float, low: float | None, high: float | None) -> str:
    return f"{value:z.2f}" + ("" if low is None else f" ({low:z.2f} to {high:z.2f})")


def _sensitivity_tables(report: Report) -> Iterator[Table]:
    for found in report.sensitivities:
        keys = list(map(short, found.keys))
        title = f"{found.environment}, {report.question.score_name} against {' and '.join(keys)}"
        rows = [
            {
                "Group": name,
                **dict(zip(keys, map(rounded, point["values"]), strict=True)),
                "Seeds": _runs(point),
                "Mean": number(point["mean"]),
                _INTERVAL: _interval(point),
            }
            for name, points in found.lines.items()
            for point in points
        ]
        yield Table(title, rows)
    for found in report.searches:
        title = f"{found.environment}, which keys mattered in {len(found.lines['trials'])} trials"
        shares = (found.importance or {}).items()
        yield Table(title, [{"Key": k, "Explains, by itself": f"{v:.0%}"} for k, v in shares])


def further_blocks(report: Report) -> Iterator[Block]:
    yield from _sensitivity_tables(report)
    if report.aggregate:
        count = len(report.aggregate["environments"])
        rows = [
            {
                "Group": row["name"],
                "Runs": _runs(row),
                "IQM": number(row["iqm"], 3),
                _INTERVAL: _interval(row, "iqm_ci"),
                "Mean": number(row["mean"], 3),
                "Median": number(row["median"], 3),
                **({"Atari-5": number(row["atari_5"], 3)} if "atari_5" in row else {}),
            }
            for row in report.aggregate["rows"]
        ]
        yield Table(
            f"Across {count} environments, where random play is 0 and the reference 1", rows
        )
        rows = [
            {
                "Group": pair["first"],
                "Over": pair["second"],
                "Probability": number(pair["probability"], 3),
                _INTERVAL: _interval(pair),
            }
            for pair in report.aggregate["improvements"]
        ]
        yield Table("Probability of improvement", rows)
    yield from report.notes
    lines = [f"{run.path}: {run.problem}" for run in report.runs if run.problem]
    yield _list("Failed, or not counted", lines)


def _list(title: str, lines: Iterable[str | None]) -> Table:
    return Table(title, [{"": line} for line in lines if line])


def _runs(row: Row) -> str:
    return f"{row['runs']}{failures(row['failed'])}"


def _interval(row: Row, key: str = "ci") -> str:
    low, high = row[key]
    if low is None:
        return "-"
    if low == high:
        return "no spread"
    return span(low, high) if row.get(f"{key}_supported", True) else UNRELIABLE


def _scores_table(report: Report, comparison: Comparison, brief: bool) -> Table:
    """`brief` keeps to what fits the width of a paper."""
    rows = []
    for row in comparison.rows:
        cells = {
            "Group": row["name"],
            **{f"Best {key}": rounded(value) for key, value in row.get("best", {}).items()},
            "Seeds": _runs(row),
            "Steps": number(row["steps"]),
            "Mean": number(row["mean"]),
            _INTERVAL: _interval(row),
            "IQM": number(row["iqm"]),
        }
        if not brief:
            cells |= {
                "IQM's interval": _interval(row, "iqm_ci"),
                "Solved": f"{row['solved']}/{row['runs']}",
                "at step": number(row["steps_to_solve"]),
                "after s": number(row["seconds_to_solve"]),
                "Beats best other": f"{row['beats_best_other']:.0%}" if row["best_other"] else "-",
            }
        for metric, figures in row["metrics"].items():
            cells[metric] = number(figures["mean"])
            cells[f"{metric}'s interval"] = _interval(figures)
        rows.append(cells)
    return Table(f"{comparison.environment}, {report.question.score_name}", rows)


def _paired_table(comparison: Comparison) -> Table:
    rows = [
        {"Group": row["name"], "Difference": number(pair["mean"]), _INTERVAL: _interval(pair)}
        for row in comparison.rows
        if (pair := row["paired"])
    ]
    return Table("Beside the best group, paired on the same episodes", rows)


def _settings_table(comparison: Comparison) -> Table:
    """Also those that came from presets, which a name leaves out."""
    keys = differing_settings(comparison.groups)
    values = {
        group.name: {
            short(key): show(scalar(group.settings, key)) if key in group.settings else "-"
            for key in keys
        }
        for group in comparison.groups
    }
    if 0 < len(keys) < len(values):  # a page has more room for rows than for columns
        rows = [{"Group": name, **cells} for name, cells in values.items()]
    else:
        if sum(map(len, values)) > _MAX_NAME_WIDTH:  # the table of scores has the names
            values = {f"Group {n} above": cells for n, cells in enumerate(values.values(), 1)}
        rows = [
            {"Setting": key, **{name: cells[key] for name, cells in values.items()}}
            for key in map(short, keys)
        ]
    return Table("Settings that differ", rows)
