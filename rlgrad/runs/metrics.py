"""`metrics.jsonl`, which is the record of a run, and TensorBoard's copy of it."""

import json
import math
import mmap
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from rlgrad.runs.tensorboard import Board


class MetricsLog:
    """Goes on after `step`. Later rows are dropped, since the run will write them again."""

    def __init__(self, folder: Path, step: int) -> None:
        self._file = (folder / "metrics.jsonl").open("a+b")
        self._file.truncate(_last_row_up_to(self._file, step)[2])
        self._evaluation = _evaluation_at(self._file, step)
        self.board = Board(folder, first_step=step + 1)

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        """Values that are not finite are left out, since JSON has no word for them."""
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        row, (before, start), self._evaluation = {"step": step, **finite}, self._evaluation, ({}, 0)
        # An evaluation follows the checkpoint of its step, so a resumed run may repeat it.
        if row.keys() == before.keys() and step == before["step"]:
            self._file.truncate(start)
        if row != before:
            self.board.add_scalars(step, finite)
        self._file.write(json.dumps(row).encode() + b"\n")
        self._file.flush()

    @property
    def size(self) -> int:
        """The bytes that a resumed run would not write again."""
        return self._evaluation[1] if self._evaluation[0] else os.fstat(self._file.fileno()).st_size

    def sync(self) -> None:
        for file in (self._file, self.board.file):
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in (self._file, self.board.file):
            with suppress(OSError):  # only a write that has failed already can be left
                file.close()


def last_logged(folder: Path, step: int) -> int:
    """The step of the last row up to `step`, or 0."""
    with suppress(FileNotFoundError), (folder / "metrics.jsonl").open("rb") as file:
        return int(_last_row_up_to(file, step)[0].get("step", 0))
    return 0


def _evaluation_at(file: BinaryIO, step: int) -> tuple[dict[str, Any], int]:
    """The last one at that step, and where its row starts. Callbacks' rows may follow it."""
    row, start, _ = _last_row_up_to(file, step)
    while row.get("step") == step and "eval/mean" not in row:
        row, start, _ = _last_row_up_to(file, step, start)
    return (row, start) if row.get("step") == step else ({}, 0)


def _last_row_up_to(
    file: BinaryIO, step: int, end: int | None = None
) -> tuple[dict[str, Any], int, int]:
    """That row, and where it starts and ends. Sought from the end, so long runs cost no more."""
    if end := os.fstat(file.fileno()).st_size if end is None else end:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            while end := text.rfind(b"\n", 0, end) + 1:
                start = text.rfind(b"\n", 0, end - 1) + 1
                with suppress(ValueError):  # a line that a crash has torn
                    if (row := json.loads(text[start:end]))["step"] <= step:
                        return row, start, end
                end = start
    return {}, 0, 0
