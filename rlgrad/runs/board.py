"""TensorBoard's event file.

torch's `SummaryWriter` writes from a thread, which loses its queue to a kill and prints a
traceback when the disk is full. Here each event is in the file when the call returns.
"""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

_PREFIX = "events.out.tfevents."


class Board:
    """A new event file, which hides what earlier ones hold from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        # TensorBoard reads the files in the order of their names, whatever this machine's clock.
        stamps = (path.name.removeprefix(_PREFIX)[:10] for path in folder.glob(f"{_PREFIX}*"))
        stamp = max([int(time.time()), *(int(stamp) + 1 for stamp in stamps if stamp.isdigit())])
        self.file = (folder / f"{_PREFIX}{stamp}.rlgrad").open("xb")
        self._records = RecordWriter(self.file)
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, step: int, row: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=key, simple_value=value) for key, value in row.items()]
        self._write(step=step, summary=Summary(value=values))

    def add_text(self, step: int, tag: str, markdown: str) -> None:
        self._write(step=step, summary=text_pb(f"{tag}/text_summary", markdown))

    def add_gif(self, step: int, tag: str, gif: bytes) -> None:
        width, height = Image.open(io.BytesIO(gif)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self.file.flush()
