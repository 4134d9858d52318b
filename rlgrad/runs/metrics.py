"""`metrics.jsonl`, which is the record of a run, and TensorBoard's copy of it."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlgrad.config.keys import flatten
from rlgrad.config.types import Row
from rlgrad.errors import InputError
from rlgrad.runs.reading import read_config
from rlgrad.runs.score_curve import ScoreCurve
from rlgrad.runs.tensorboard import Board


class MetricsLog:
    """A run's rows, from `step` on. Later rows are dropped, since the run will write them again.

    The rows of episodes are buffered until `flush`, `sync`, `close`, or a row of another kind.
    """

    def __init__(self, folder: Path, step: int) -> None:
        self._evaluation: Row = {}  # the last one at that step
        self._evaluation_start = kept = 0
        try:
            self._score_curve = ScoreCurve(flatten(read_config(folder)))
        except InputError:
            self._score_curve = ScoreCurve({})
        for row, start, end in _rows_up_to(folder, step):
            kept = end
            self._score_curve.add(row["step"], row)  # an earlier event file has these points
            if row["step"] == step and "eval/mean" in row:
                self._evaluation = row
                self._evaluation_start = start
        self._file = (folder / "metrics.jsonl").open("ab")
        self._file.truncate(kept)
        self.board = Board(folder, first_step=step + 1)

    def add(self, step: int, metrics: Row) -> None:
        """Write a row, without the values that are not finite, for which JSON has no word."""
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        row = {"step": step, **finite}
        # An evaluation follows the checkpoint of its step, so a resumed run may repeat it.
        if row.keys() == self._evaluation.keys() and step == self._evaluation["step"]:
            self._file.truncate(self._evaluation_start)
        if row != self._evaluation:
            for point in self._score_curve.add(step, finite):
                self.board.add_scalars(*point)
            self.board.add_scalars(step, finite)
        self._evaluation = {}
        self._file.write(json.dumps(row).encode() + b"\n")
        if "episode/return" not in row:
            self.flush()

    def add_level(self, end: int, score: float) -> None:
        """Draw a fixed policy's score as a level line among TensorBoard's curves."""
        for point in self._score_curve.level(end, score):
            self.board.add_scalars(*point)
        for step in (0, end):
            self.board.add_scalars(step, {"episode/return": score, "eval/mean": score})
        self.flush()

    def flush(self) -> None:
        """Hand every row to the system, where readers see it and a kill cannot lose it."""
        self._file.flush()
        self.board.file.flush()

    @property
    def size(self) -> int:
        """The bytes that a resumed run would not write again."""
        if self._evaluation:
            return self._evaluation_start
        self._file.flush()
        return os.fstat(self._file.fileno()).st_size

    def sync(self) -> None:
        """Put every row on the disk, as a checkpoint needs it to be."""
        self.flush()
        for file in (self._file, self.board.file):
            os.fsync(file.fileno())

    def close(self) -> None:
        """Write what is buffered, and close the files."""
        for file in (self._file, self.board.file):
            with suppress(OSError):  # all that a checkpoint depends on was synced
                file.close()


def last_logged(folder: Path, step: int) -> int:
    """Return the step of the last row up to `step`, or 0."""
    return max((int(row["step"]) for row, _, _ in _rows_up_to(folder, step)), default=0)


def _rows_up_to(folder: Path, step: int) -> Iterator[tuple[Row, int, int]]:
    """Yield each whole row up to `step`, with the bytes at which it starts and ends."""
    end = 0
    with suppress(FileNotFoundError), (folder / "metrics.jsonl").open("rb") as file:
        for line in file:
            end += len(line)
            with suppress(KeyError, TypeError, ValueError):  # a line that a crash has torn
                row = json.loads(line)
                if row["step"] <= step and line.endswith(b"\n"):
                    yield row, end - len(line), end
