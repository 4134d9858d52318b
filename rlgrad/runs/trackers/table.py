"""`log.to=[csv]`: `metrics.csv`, with a column for each metric."""

import csv
import io
from pathlib import Path
from typing import Any

from rlgrad.runs.atomic import write_atomically
from rlgrad.system.text import csv_text, no_formula


class Table:
    """The `csv` logger, which keeps `metrics.csv` in the run's folder."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "metrics.csv"
        self._columns: list[str] = []

    def add(self, rows: list[dict[str, Any]]) -> None:
        """Add these rows, with a new column for each new metric."""
        columns = list(dict.fromkeys(["step", *self._columns, *(k for row in rows for k in row)]))
        if columns != self._columns:
            self._widen(columns)
        with self._file.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, columns).writerows(rows)

    def _widen(self, columns: list[str]) -> None:
        earlier = self._file.read_text("utf-8") if self._columns else ""
        rows = list(csv.reader(io.StringIO(earlier)))[1:]
        rows = [row + [""] * (len(columns) - len(row)) for row in rows]
        write_atomically(self._file, csv_text([map(no_formula, columns), *rows]).encode())
        self._columns = columns

    def end(self, status: str) -> None:
        """Do nothing, since each row is in the file already."""
