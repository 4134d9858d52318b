"""TensorBoard's event file.

torch's `SummaryWriter` writes from a thread, which loses its queue to a kill and prints a
traceback when the disk is full. Here the caller decides when scalars are flushed, and every other
event is in the file when the call returns.
"""

import io
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as custom_scalars
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from rlgrad.config.types import Row, Settings
from rlgrad.runs.atomic import remove
from rlgrad.runs.hparams import hparams_row
from rlgrad.runs.reading import folder_name

_PREFIX = "events.out.tfevents."


class Board:
    """A new event file, which hides what earlier ones hold from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder = folder
        # TensorBoard reads the files in the order of their names, whatever this machine's clock.
        stamps = (path.name.removeprefix(_PREFIX)[:10] for path in folder.glob(f"{_PREFIX}*"))
        stamp = max([int(time.time()), *(int(stamp) + 1 for stamp in stamps if stamp.isdigit())])
        self.file = (folder / f"{_PREFIX}{stamp}.rlgrad").open("xb")
        self._records = RecordWriter(self.file)
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, step: int, row: Mapping[str, float]) -> None:
        """Write a value for each tag, without flushing the file."""
        event = Event(wall_time=time.time(), step=step)
        for tag, value in row.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._records.write(event.SerializeToString())

    def add_text(self, step: int, tag: str, markdown: str) -> None:
        """Write a text for the Text tab."""
        self._write(step=step, summary=text_pb(f"{tag}/text_summary", markdown))

    def add_settings(
        self, step: int, run: str, settings: Settings, summary: Row | None = None
    ) -> None:
        """Write the run's row of the HParams tab. Its summary tells which code it runs."""
        name, cells = hparams_row(self._folder, run, settings, summary or {})
        self._write(step=step, summary=hparams_pb(cells, trial_id=name))

    def add_band(self, title: str, points: Iterable[Iterable[float]]) -> None:
        """Write a line within a band, for the Custom Scalars tab.

        Each point is a step, a mean, and the ends of its interval, which may be NaN.
        """
        tags = [f"report/{title}/{part}" for part in ("mean", "low", "high")]
        line = layout_pb2.MarginChartContent.Series(value=tags[0], lower=tags[1], upper=tags[2])
        chart = layout_pb2.Chart(title=title, margin=layout_pb2.MarginChartContent(series=[line]))
        layout = layout_pb2.Layout(category=[layout_pb2.Category(title="report", chart=[chart])])
        value = Summary.Value(
            tag=custom_scalars.CONFIG_SUMMARY_TAG,
            metadata=custom_scalars.create_summary_metadata(),
            tensor=make_tensor_proto(layout.SerializeToString()),
        )
        self._write(summary=Summary(value=[value]))
        for step, *values in points:
            row = zip(tags, values, strict=True)
            self.add_scalars(round(step), {tag: v for tag, v in row if not math.isnan(v)})

    def add_gif(self, step: int, tag: str, gif: bytes) -> None:
        """Write a video for the Images tab."""
        from PIL import Image  # here, since few runs have a video

        width, height = Image.open(io.BytesIO(gif)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self.file.flush()


def replace_bands(root: Path, title: str, bands: Mapping[str, Iterable[Iterable[float]]]) -> None:
    """Write each band as a run of that name below `root`, in place of the earlier ones."""
    stale = list(root.glob(f"*/{_PREFIX}*.rlgrad"))
    for name, points in bands.items():
        folder = root / folder_name(name)
        folder.mkdir(parents=True, exist_ok=True)
        board = Board(folder, first_step=0)
        with closing(board.file):
            board.add_band(title, points)
    for file in stale:
        remove(file)
        with suppress(OSError):
            file.parent.rmdir()  # empty only if its band is gone
