"""Each group's mean and band as a run of its own, which TensorBoard shows beside the seeds."""

import math
from contextlib import closing, suppress
from pathlib import Path

from rlgrad.report.build import Report
from rlgrad.report.comparison import band
from rlgrad.report.runs import walk
from rlgrad.runs.atomic import remove
from rlgrad.runs.reading import folder_name, holds_a_run
from rlgrad.runs.tensorboard import Board

_FOLDER = "_report"


def write_bands(report: Report, reported: Path) -> None:
    """Replaces what an earlier report on that folder wrote, unless this one covers less of it."""
    root = (reported.absolute().parent if holds_a_run(reported) else reported) / _FOLDER
    runs = [*report.left_out, *(run for group in report.all_groups for run in group.runs)]
    covered, metric = {run.path.resolve() for run in runs}, report.curve_metrics[0]
    if root.exists() and any(path.resolve() not in covered for path in walk(root.parent)):
        return
    stale = list(root.glob("*/events.out.tfevents.*.rlgrad"))
    mean, low, high = (f"report/{metric}/{part}" for part in ("mean", "low", "high"))
    for group in report.all_groups:
        if (points := band(group, "steps", metric)) is None:
            continue
        folder = root / folder_name(group.name.replace(": ", ",").replace(" ", ","))
        folder.mkdir(parents=True, exist_ok=True)
        board = Board(folder, first_step=0)
        with closing(board.file):
            board.add_band_chart(metric, mean, low, high)
            for step, *values in zip(*points, strict=True):
                row = zip((mean, low, high), values, strict=True)
                board.add_scalars(round(step), {tag: v for tag, v in row if not math.isnan(v)})
    for file in stale:
        remove(file)
        with suppress(OSError):
            file.parent.rmdir()  # empty only if its group is gone
