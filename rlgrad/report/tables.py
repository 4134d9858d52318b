"""What a report says, as paragraphs and tables of text that each format then lays out."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rlgrad.config.types import Row
from rlgrad.report.compare import Report
from rlgrad.report.groups import differing_settings
from rlgrad.report.ranking import Comparison, findings
from rlgrad.report.settings import rounded
from rlgrad.runs.names import scalar, short, show
from rlgrad.system.text import number, span

UNRELIABLE = "unreliable"
DOUBT = "?"  # follows an unreliable interval in a paper's table
_INTERVAL = "95% interval"
_ACTIONS = "Actions"
_MAX_NAME_WIDTH = 100  # characters, of all the columns together
_DETAILS = ("IQM's interval", "Steps to solve", "Seconds to solve")
NOT_FOR_A_PAPER = (*_DETAILS, "Range", "Solved")
ROWS_AT_A_GLANCE = 10
_EQUAL_BUDGETS = 1.05  # the longest runs' steps over the shortest's


class Table(NamedTuple):
    """Rows of text under a title."""

    title: str
    rows: list[dict[str, str]]  # by column; a list is one column without a name


class Bold(str):
    """The cell of a group that has won."""


Block = Table | str


def failures(count: int) -> str:
    """Return what follows a name or a number wherever failed runs are part of it."""
    return f" ({count} failed)" if count else ""


def listing(title: str, lines: Iterable[str | None]) -> Table:
    """Return the lines as a table of one column."""
    return Table(title, [{"": line} for line in lines if line])


def ranking_blocks(report: Report, comparison: Comparison) -> list[Block]:
    """Return all that a report says of one environment."""
    return [
        scores_table(report, comparison),
        comparison.verdict.text,
        baseline_table(comparison),
        *detail_blocks(comparison),
        findings_list(comparison),
    ]


def scores_table(report: Report, comparison: Comparison, leave_out: Sequence[str] = ()) -> Table:
    """Return the ranking. A column that would say nothing is left out, as are those named."""
    has_tiers = any(row["tier"] > 1 for row in comparison.rows)
    has_target = any(row["has_target"] for row in comparison.rows)
    rows = []
    for row in comparison.rows:
        cells = {
            "Group": row["method"],
            **{f"Best {key}": rounded(value) for key, value in row.get("best", {}).items()},
            "Seeds": _runs(row),
            "Steps": number(row["steps"]),
            "Mean": number(row["mean"]),
            _INTERVAL: _interval(row),
            "Range": _range(row["scores"]),
            "IQM": number(row["iqm"]),
            "IQM's interval": _interval(row, "iqm_ci"),
            _ACTIONS: row["actions"],
        }
        if has_tiers:
            cells["Tier"] = str(row["tier"])
        if row["costs"]:
            cells["Within limits"] = f"{row['within_limits']}/{row['runs']}"
        for key, cost in row["costs"].items():
            cells[f"{key} (limit)"] = f"{number(cost['mean'])} ({number(cost['limit'])})"
        if has_target:
            cells["Solved"] = f"{row['solved']}/{row['runs']}" if row["has_target"] else "-"
        if any(each["steps_to_solve"] is not None for each in comparison.rows):
            cells["Steps to solve"] = number(row["steps_to_solve"])
            cells["Seconds to solve"] = number(row["seconds_to_solve"])
        for metric, figures in row["metrics"].items():
            cells[metric] = number(figures["mean"])
            cells[f"{metric}'s interval"] = _interval(figures)
        rows.append({column: cell for column, cell in cells.items() if column not in leave_out})
    return _saying_how(f"{comparison.environment}, {report.question.score_name}", rows)


def scores_at_a_glance(report: Report, comparison: Comparison) -> Table:
    """Return the top of the ranking, in few columns. Steps are shown only if they differ."""
    leave_out = [*_DETAILS, "IQM", "Solved"]
    steps = [row["steps"] for row in comparison.rows]
    if steps and max(steps) <= _EQUAL_BUDGETS * min(steps):
        leave_out.append("Steps")
    title, rows = scores_table(report, comparison, leave_out)
    if len(rows) > ROWS_AT_A_GLANCE:
        title += f" (the best {ROWS_AT_A_GLANCE} of {len(rows)} groups)"
    return Table(title, rows[:ROWS_AT_A_GLANCE])


def baseline_table(comparison: Comparison) -> Table:
    """Return whether each group is better than the baseline."""
    words = {"better": "yes", "worse": "no, it is worse", "undecided": "cannot tell yet"}
    rows = [
        {
            "Group": row["method"],
            "Difference": number(gap["difference"]),
            _INTERVAL: _interval(gap),
            "p": f"{gap['p']:.2g}",
            "Better?": words[gap["verdict"]],
        }
        for row in comparison.rows
        if (gap := row["baseline"])
    ]
    name = comparison.baseline.method if comparison.baseline else ""
    return Table(f"Against the baseline, {name}", rows)


def detail_blocks(comparison: Comparison) -> list[Block]:
    """Return what follows a verdict: how to firm it up, and what else sets the groups apart."""
    blocks: list[Block] = [_paired_table(comparison)]
    if more := comparison.more_seeds:
        title = f"To go on to {more.seeds} seeds for the leading groups, in {more.jobs} jobs"
        blocks.append(listing(title, more.commands))
    remarks = [
        f"{group.method}: {remark}"
        for group in comparison.groups
        for remark in [*(f"[{tag}]" for tag in group.tags), *group.notes]
    ]
    return [*blocks, _settings_table(comparison), listing("Tags and notes", remarks)]


def findings_list(comparison: Comparison, code: str | None = None) -> Table:
    """Return the findings of each group, or only those with this code."""
    lines = [
        f"{group.method}, {each['runs']} of {len(group.runs)} runs, {each['level']} "
        f"[{each['code']}]: {each['message']}"
        for group in comparison.groups
        for each in findings(group)
        if code in (None, each["code"])
    ]
    return listing("Findings", lines)


def further_blocks(report: Report) -> Iterator[Block]:
    """Yield what is about all environments."""
    yield from _sensitivity_tables(report)
    if report.aggregate:
        yield from _aggregate_tables(report.aggregate)
    yield from report.notes
    lines = [f"{run.path}: {run.problem}" for run in report.runs if run.problem]
    yield listing("Failed, or not counted", lines)


def paper_blocks(report: Report, labels: Mapping[str, str]) -> Iterator[Block]:
    """Yield the tables for a paper, then the texts for its caption."""
    if len(report.comparisons) == 1:
        yield scores_table(report, report.comparisons[0], NOT_FOR_A_PAPER)
    else:
        yield _methods_by_environments(report, labels)
    for each in report.comparisons:
        table = baseline_table(each)
        yield table._replace(title=f"{table.title} [{each.environment}]")
    if report.question.against:
        yield from _sensitivity_tables(report)
    for each in report.comparisons:
        yield f"{each.verdict.text} [{each.environment}]"
    yield from (sweep.text for sweep in report.sweeps if not sweep.is_done)
    yield from report.notes + report.warnings


def _saying_how(title: str, rows: list[dict[str, str]]) -> Table:
    """Return the table. If all agents acted alike, the title says how, in place of a column."""
    ways = {row[_ACTIONS] for row in rows} - {"-"}
    if len(ways) == 1 and ways <= {"greedy", "drawn"}:
        title += f", with {ways.pop()} actions"
        rows = [{key: cell for key, cell in row.items() if key != _ACTIONS} for row in rows]
    return Table(title, rows)


def _methods_by_environments(report: Report, labels: Mapping[str, str]) -> Table:
    columns: dict[str, dict[str, str]] = {}  # by the label of each method
    for each in report.comparisons:
        ways = report.question.actions(run for group in each.groups for run in group.counted)
        is_uniform = ways in ("greedy", "drawn")
        column = columns[each.environment + (f" ({ways})" if is_uniform else "")] = {}
        for row in each.rows:
            cell = _plus_minus(row) + failures(row["failed"])
            if not is_uniform:
                cell += f" ({row['actions']})"
            if row["costs"] and row["within_limits"] < row["runs"]:
                cell += f" ({row['runs'] - row['within_limits']} over a limit)"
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
    title = f"Mean ± 95% interval of the {report.question.score_name}"
    if any(f"({DOUBT})" in cell for column in columns.values() for cell in column.values()):
        title += f". ({DOUBT}) marks an interval that the seeds are too few to support"
    return Table(title, rows)


def _plus_minus(row: Row) -> str:
    """Return the mean and half of its interval, both rounded to that half's second digit."""
    if row["ci"][1] is None:
        return number(row["mean"], 3)
    half = (row["ci"][1] - row["ci"][0]) / 2
    if len(set(row["scores"])) == 1 or not half:
        return f"{number(row['mean'], 3)} ± 0"
    decimals = max(0, 1 - math.floor(math.log10(half)))
    text = f"{row['mean']:z,.{decimals}f} ± {half:,.{decimals}f}"
    return text if row["ci_supported"] else f"{text} ({DOUBT})"


def _with_ends(value: float, low: float | None, high: float | None) -> str:
    return f"{value:z.2f}" + ("" if low is None else f" ({low:z.2f} to {high:z.2f})")


def _sensitivity_tables(report: Report) -> Iterator[Table]:
    for found in report.sensitivities:
        keys = list(map(short, found.keys))
        title = f"{found.environment}, {report.question.score_name} against {' and '.join(keys)}"
        rows = [
            {
                "Group": name.removeprefix(f"{found.environment}: "),
                **dict(zip(keys, map(rounded, point["values"]), strict=True)),
                "Seeds": _runs(point),
                "Mean": number(point["mean"]),
                _INTERVAL: _interval(point),
                _ACTIONS: point["actions"],
            }
            for name, points in found.lines.items()
            for point in points
        ]
        yield _saying_how(title, rows)
    for found in report.searches:
        title = f"{found.environment}, which keys mattered in {len(found.lines['trials'])} trials"
        shares = (found.importance or {}).items()
        yield Table(title, [{"Key": k, "Explains, by itself": f"{v:.0%}"} for k, v in shares])


def _aggregate_tables(aggregate: Row) -> Iterator[Table]:
    count = len(aggregate["environments"])
    rows = [
        {
            "Group": row["name"],
            "Runs": _runs(row),
            "IQM": number(row["iqm"], 3),
            _INTERVAL: _interval(row, "iqm_ci"),
            "Mean": number(row["mean"], 3),
            "Median": number(row["median"], 3),
            **({"Atari-5": number(row["atari_5"], 3)} if "atari_5" in row else {}),
            _ACTIONS: row["actions"],
        }
        for row in aggregate["rows"]
    ]
    title = f"Across {count} environments, where random play is 0 and the reference 1"
    yield _saying_how(title, rows)
    rows = [
        {
            "Group": pair["first"],
            "Over": pair["second"],
            "Probability": number(pair["probability"], 3),
            _INTERVAL: _interval(pair),
        }
        for pair in aggregate["improvements"]
    ]
    yield Table("Probability of improvement", rows)


def _runs(row: Row) -> str:
    return f"{row['runs']}{failures(row['failed'])}"


def _range(scores: list[float]) -> str:
    return span(min(scores), max(scores)) if len(set(scores)) > 1 else "-"


def _interval(row: Row, key: str = "ci") -> str:
    low, high = row[key]
    if low is None:
        return "-"
    if low == high:
        return "no spread"
    return span(low, high) if row.get(f"{key}_supported", True) else UNRELIABLE


def _paired_table(comparison: Comparison) -> Table:
    rows = [
        {"Group": row["method"], "Difference": number(pair["mean"]), _INTERVAL: _interval(pair)}
        for row in comparison.rows
        if (pair := row["paired"])
    ]
    return Table("Beside the best group, paired on the same episodes", rows)


def _settings_table(comparison: Comparison) -> Table:
    """Return every setting that differs, also those from presets, which a name leaves out."""
    keys = differing_settings(comparison.groups)
    values = {
        group.method: {
            short(key): show(scalar(group.settings, key)) if key in group.settings else "-"
            for key in keys
        }
        for group in comparison.groups
    }
    title = "Settings that differ"
    if 0 < len(keys) < len(values):  # a page has more room for rows than for columns
        return Table(title, [{"Group": name, **cells} for name, cells in values.items()])
    if sum(map(len, values)) > _MAX_NAME_WIDTH:
        title += ", with a column for each row of the ranking"
        values = {f"Row {place}": cells for place, cells in enumerate(values.values(), 1)}
    rows = [
        {"Setting": key, **{name: cells[key] for name, cells in values.items()}}
        for key in map(short, keys)
    ]
    return Table(title, rows)
