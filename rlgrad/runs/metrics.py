"""`metrics.jsonl`, which is the record of a run, and TensorBoard's copy of it."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlgrad.config.types import Row
from rlgrad.runs.tensorboard import Board


class MetricsLog:
    """Goes on after `step`. Later rows are dropped, since the run will write them again."""

    def __init__(self, folder: Path, step: int) -> None:
        self._evaluation: Row = {}  # the last one at that step
        self._evaluation_start = kept = 0
        for row, start, end in _rows_up_to(folder, step):
            kept = end
            if row["step"] == step and "eval/mean" in row:
                self._evaluation = row
                self._evaluation_start = start
        self._file = (folder / "metrics.jsonl").open("ab")
        self._file.truncate(kept)
        self.board = Board(folder, first_step=step + 1)

    def add(self, step: int, metrics: Row) -> None:
        """Values that are not finite are left out, since JSON has no word for them."""
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        row = {"step": step, **finite}
        # An evaluation follows the checkpoint of its step, so a resumed run may repeat it.
        if row.keys() == self._evaluation.keys() and step == self._evaluation["step"]:
            self._file.truncate(self._evaluation_start)
        if row != self._evaluation:
            self.board.add_scalars(step, finite)
        self._evaluation = {}
        self._file.write(json.dumps(row).encode() + b"\n")
        self._file.flush()

    @property
    def size(self) -> int:
        """The bytes that a resumed run would not write again."""
        return self._evaluation_start if self._evaluation else os.fstat(self._file.fileno()).st_size

    def sync(self) -> None:
        for file in (self._file, self.board.file):
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in (self._file, self.board.file):
            with suppress(OSError):  # only a write that has failed already can be left
                file.close()


def last_logged(folder: Path, step: int) -> int:
    """The step of the last row up to `step`, or 0."""
    return max((int(row["step"]) for row, _, _ in _rows_up_to(folder, step)), default=0)


def _rows_up_to(folder: Path, step: int) -> Iterator[tuple[Row, int, int]]:
    """Each whole row up to `step`, with the bytes at which it starts and ends."""
    end = 0
    with suppress(FileNotFoundError), (folder / "metrics.jsonl").open("rb") as file:
        for line in file:
            end += len(line)
            with suppress(KeyError, TypeError, ValueError):  # a line that a crash has torn
                row = json.loads(line)
                if row["step"] <= step and line.endswith(b"\n"):
                    yield row, end - len(line), end
