"""What the tab shows: the report's page, kept up to date without reading a run twice."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rlgrad.config.types import Row
from rlgrad.errors import InputError
from rlgrad.report.aggregates import read_baselines
from rlgrad.report.compare import build_report
from rlgrad.report.labels import labels_of
from rlgrad.report.page import STYLE_SHEET, as_fragment
from rlgrad.report.plots import Look
from rlgrad.report.progress import sweep_progress
from rlgrad.report.rows import Question, Run, read_run, walk
from rlgrad.runs.reading import ERROR_FILE

_FILES = ("config.yaml", "summary.json", "metrics.jsonl", ERROR_FILE)
_RANKINGS = ("final", "area", "solved")
Stamp = tuple[tuple[str, int, int], ...]


class View:
    """The report on some folders. A run is read again only when one of its files has changed."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._runs: dict[Path, tuple[Stamp, Run]] = {}
        self._baselines = read_baselines()
        self._answer: Row = {}

    def answer(self, choices: Mapping[str, str]) -> Row:
        """Return the page for the tab's choices of `folder`, `by`, `baseline` and `theme`.

        If the tab has that `version` of it already, the answer holds nothing else.
        """
        self._refresh()
        folders = sorted({str(path.parent) for path in self._runs})
        # Only a folder that was found can be chosen, so no request reads any other.
        folder = choices.get("folder") if choices.get("folder") in folders else None
        chosen = [entry for path, entry in self._runs.items() if folder in (None, str(path.parent))]
        runs = [run for _, run in chosen]
        wishes = [folder, *map(choices.get, ("by", "baseline", "theme"))]
        progress = [sweep.text for sweep in sweep_progress(runs)]
        state = [wishes, folders, progress, [(run.path, stamp) for stamp, run in chosen]]
        version = hashlib.sha256(ascii(state).encode()).hexdigest()
        if version == choices.get("version"):
            return {"version": version}
        if version != self._answer.get("version"):
            style = STYLE_SHEET.read_text(encoding="utf-8")
            page = self._page(runs, choices)
            self._answer = {"version": version, "style": style, "folders": folders, **page}
        return self._answer

    def _refresh(self) -> None:
        paths = {path.resolve(): path for folder in self._folders for path in walk(folder)}
        runs = {}
        for path in paths.values():
            stamp = _stamp(path)
            known = self._runs.get(path)
            is_current = known is not None and known[0] == stamp
            runs[path] = known if known and is_current else (stamp, read_run(path, Question()))
        self._runs = runs

    def _page(self, runs: list[Run], choices: Mapping[str, str]) -> Row:
        by = choices.get("by", "")
        baseline = choices.get("baseline")
        question = Question(by=by if by in _RANKINGS else "final")
        if baseline:
            question = question._replace(baseline=[baseline])
        try:
            report = build_report([run.copy() for run in runs], question, self._baselines)
        except InputError as error:
            return {"error": str(error), "html": "", "groups": []}
        look = Look(labels=labels_of(report), is_dark=choices.get("theme") == "dark")
        groups = {row["method"] for each in report.comparisons for row in each.rows}
        return {"html": as_fragment(report, look), "groups": sorted(groups)}


def _stamp(folder: Path) -> Stamp:
    """Return what changes whenever one of a run's files does."""
    stamps = []
    for name in _FILES:
        with suppress(OSError):
            status = (folder / name).stat()
            stamps.append((name, status.st_mtime_ns, status.st_size))
    return tuple(stamps)
