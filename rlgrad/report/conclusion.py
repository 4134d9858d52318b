"""What a sweep prints at its end: the ranking, the best run, and how to see more."""

from pathlib import Path

from rlgrad.report.aggregates import read_baselines
from rlgrad.report.compare import build_report
from rlgrad.report.render import as_text
from rlgrad.report.rows import Question, read_runs


def conclusion(folder: Path, metric: str | None = None, minimize: bool = False) -> str:
    """Return the ranking of a sweep, its best run, and the command and link that show it."""
    question = Question(metrics=[metric] if metric else (), minimize=minimize)
    return as_text(build_report(read_runs([folder], question), question, read_baselines()))
