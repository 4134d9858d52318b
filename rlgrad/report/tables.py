"""A report's figures as cells of text, from which each format lays out its tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rlgrad.report.aggregates import Aggregate
from rlgrad.report.build import Report
from rlgrad.report.comparison import Comparison
from rlgrad.report.groups import differing_settings
from rlgrad.report.sensitivity import Sensitivity
from rlgrad.report.settings import short, show, shown
from rlgrad.system.text import number, span

UNRELIABLE = "unreliable"
_WHY_UNRELIABLE = (
    f"An interval is called {UNRELIABLE} if it rests on two seeds, or reaches well beyond every "
    "score that was seen."
)
_MOST_GROUPS_ACROSS = 5  # with more, the table of settings has a row for each group
_WIDEST_NAMES = 100  # characters, of all the columns together


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def interval(figures: Mapping[str, Any], key: str = "ci") -> str:
    low, high = figures[key]
    if low is None:
        return "-"
    if low == high:
        return "no spread"
    return span(low, high) if figures.get(f"{key}_supported", True) else UNRELIABLE


def scores_table(report: Report, comparison: Comparison, brief: bool = False) -> Table:
    """`brief` keeps to what fits the width of a paper."""
    best = list(dict.fromkeys(key for row in comparison.rows for key in row.get("best", ())))
    metrics = report.question.reading.metrics[1:]
    header = ["Group", *(f"Best {key}" for key in best), "Seeds", "Steps", "Mean", "95% interval"]
    header += (
        ["IQM"]
        if brief
        else ["IQM", "95% interval", "Solved", "at step", "after s", "Beats best other"]
    )
    header += [text for metric in metrics for text in (metric, "95% interval")]

    def cells(row: dict[str, Any]) -> Iterator[str]:
        yield row["name"].removeprefix(comparison.groups[0].prefix if brief else "")
        yield from (_value(row["best"].get(key, "-")) for key in best)
        yield f"{row['runs']} (+{row['failed']} failed)" if row["failed"] else str(row["runs"])
        yield from (number(row["steps"]), number(row["mean"]), interval(row), number(row["iqm"]))
        if not brief:
            yield from (interval(row, "iqm_ci"), f"{row['solved']}/{row['runs']}")
            yield from (number(row["steps_to_solve"]), number(row["seconds_to_solve"]))
            yield "-" if row["beats_best_other"] is None else f"{row['beats_best_other']:.0%}"
        for figures in row["metrics"].values():
            yield from (number(figures["mean"]), interval(figures))

    title = f"{comparison.environment}, {report.score_name}"
    return Table(title, header, [list(cells(row)) for row in comparison.rows])


def settings_table(comparison: Comparison) -> Table:
    """Also those that came from presets, which a name leaves out."""
    groups, keys = comparison.groups, differing_settings(comparison.groups)
    columns = [
        [group.name, *(shown(group.settings, k) if k in group.settings else "-" for k in keys)]
        for group in groups
    ]
    grid: list[Any] = [["Setting", *map(short, keys)], *columns]
    if len(groups) > _MOST_GROUPS_ACROSS:
        grid[0][0] = "Group"
    else:
        if sum(len(group.name) for group in groups) > _WIDEST_NAMES:
            for place, column in enumerate(columns, 1):  # the table of scores has the names
                column[0] = f"Group {place} above"
        grid = list(zip(*grid, strict=True))
    return Table("Settings that differ", grid[0], grid[1:] if keys else [])


def sensitivity_table(report: Report, found: Sensitivity) -> Table:
    keys = list(map(short, found.keys))
    rows = [
        [name, *map(_value, p["values"]), str(p["runs"]), number(p["mean"]), interval(p)]
        for name, points in found.lines.items()
        for p in points
    ]
    title = f"{found.environment}, {report.score_name} against {' and '.join(keys)}"
    return Table(title, ["Group", *keys, "Seeds", "Mean", "95% interval"], rows)


def importance_table(search: Sensitivity) -> Table:
    title = f"{search.environment}, which keys mattered in {len(search.lines['trials'])} trials"
    rows = [[key, f"{share:.0%}"] for key, share in (search.importance or {}).items()]
    return Table(title, ["Key", "Explains, by itself"], rows)


def aggregate_tables(found: Aggregate) -> list[Table]:
    scores = [
        [row["name"], str(row["runs"]), number(row["iqm"], 3), interval(row, "iqm_ci")]
        + [number(row[key], 3) for key in ("mean", "median")]
        for row in found.rows
    ]
    pairs = [
        [f"{pair['first']} over {pair['second']}", number(pair["probability"], 3), interval(pair)]
        for pair in found.improvements
    ]
    title = (
        f"Across {len(found.environments)} environments, where random play is 0 and the reference 1"
    )
    return [
        Table(title, ["Group", "Runs", "IQM", "95% interval", "Mean", "Median"], scores),
        Table("Probability of improvement", ["Groups", "Probability", "95% interval"], pairs),
    ]


def further_tables(report: Report) -> list[Table]:
    tables = [sensitivity_table(report, found) for found in report.sensitivities]
    tables += map(importance_table, report.searches)
    tables += aggregate_tables(report.aggregate) if report.aggregate else []
    return [table for table in tables if table.rows]


def notes(report: Report) -> list[str]:
    tables = [*(scores_table(report, each) for each in report.comparisons), *further_tables(report)]
    is_marked = any(UNRELIABLE in row for table in tables for row in table.rows)
    return report.notes + [_WHY_UNRELIABLE] * is_marked


def finding_lines(comparison: Comparison) -> list[str]:
    return [
        f"{group.name}, {found['runs']} of {len(group.runs)} runs, {found['level']} "
        f"[{found['code']}]: {found['message']}"
        for group in comparison.groups
        for found in group.findings
    ]


def _value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else show(value)
