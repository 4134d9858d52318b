"""What a sweep prints at its end: the ranking, the best run, and how to see more."""

from pathlib import Path
from urllib.parse import quote

from rlgrad.report.aggregates import read_baselines
from rlgrad.report.compare import Report, build_report
from rlgrad.report.layout import TEXT, lay_out
from rlgrad.report.ranking import Comparison
from rlgrad.report.rows import Question, read_run, walk
from rlgrad.report.scoring import LOSES_TO_RULE
from rlgrad.report.tables import Block, Table, findings_list, scores_at_a_glance
from rlgrad.system.text import for_shell, number

# It opens the tab, and gives the seeds of one setting one colour in TensorBoard's own charts.
LINK = f"http://localhost:6006/?runColorGroup={quote('regex:(.*),seed=')}#rlgrad"
_MAX_TABLES = 6


def conclusion(folder: Path, metric: str | None = None, minimize: bool = False) -> str:
    """Return the ranking of a sweep, its best run, and the command and link that show it."""
    question = Question(metrics=[metric] if metric else (), minimize=minimize)
    runs = [read_run(path, question) for path in walk(folder)]
    report = build_report(runs, question, read_baselines())
    if len(report.comparisons) > _MAX_TABLES:
        blocks = _leaders(report)
    else:
        blocks = [block for each in report.comparisons for block in _ranking(report, each)]
    blocks += [f"Warning: {warning}" for warning in report.warnings]
    options = [*(["--metric", metric] if metric else []), *(["--minimize"] if minimize else [])]
    commands = (
        f"Report:  {for_shell('rlgrad-report', folder, *options)}\n"
        f"Curves:  {for_shell('tensorboard', '--logdir', folder)}\n"
        f"Link:    {LINK}"
    )
    return f"{lay_out(blocks, TEXT)}\n\n{commands}".lstrip()


def _ranking(report: Report, comparison: Comparison) -> list[Block]:
    table = scores_at_a_glance(report, comparison)
    blocks: list[Block] = [table, comparison.verdict.text, findings_list(comparison, LOSES_TO_RULE)]
    if run := comparison.best_run:
        blocks.append(f"Best run of the first group, with {number(run.score)}: {run.path}")
    return blocks


def _leaders(report: Report) -> list[Block]:
    """Return a row for each environment, where a table for each would be too many."""
    rows = [
        {
            "Environment": each.environment,
            "First group": each.rows[0]["method"],
            "Mean": number(each.rows[0]["mean"]),
            "Actions": each.rows[0]["actions"],
            "Proven lead": "yes" if each.verdict.winner else "no",
        }
        for each in report.comparisons
        if each.rows
    ]
    losses = [findings_list(each, LOSES_TO_RULE) for each in report.comparisons]
    return [Table(f"The best {report.question.score_name} in each environment", rows), *losses]
