"""The metrics of many runs as one table, for pandas and the like."""

import os
from pathlib import Path
from typing import Any

from rlgrad.errors import InputError
from rlgrad.report.runs import open_runs
from rlgrad.report.settings import CHOICES, differing_keys, short, show, shown
from rlgrad.runs import reading


def read_metrics(*folders: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Every row of every run in or below the folders, ready for `pandas.DataFrame(...)`.

    Each has `run`, `step`, `seed`, its metrics, and the settings that differ between the runs.
    A setting that is a list or a dict becomes text, so that one can group by it.
    """
    if not folders:
        raise InputError('read_metrics needs a folder, such as read_metrics("runs").')
    runs = open_runs(Path(folder).expanduser() for folder in folders)
    keys = ["seed", *differing_keys([run.settings for run in runs if run.settings])]
    table = []
    for run in runs:
        values = {key: run.settings.get(key) for key in keys}
        settings = {k: show(v) if isinstance(v, list | dict) else v for k, v in values.items()}
        settings |= {short(key): shown(run.settings, key) for key in CHOICES if key in keys}
        rows = reading.parse_rows(reading.read_lines(run.path))
        table += [{"run": str(run.path), **row, **settings} for row in rows]
    return table
