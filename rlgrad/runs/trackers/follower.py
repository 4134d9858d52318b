"""A tracker's process: it hands on the rows that the run has declared final."""

import json
import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

from rlgrad.runs.reading import parse_rows
from rlgrad.system.processes import ignore_stops
from rlgrad.system.text import warn

_KINDS = {"csv": "table:Table", "mlflow": "to_mlflow:MLflow", "wandb": "to_wandb:WandB"}
_SECONDS_AS_AN_ORPHAN = 5
Message = tuple[int | None, str] | None  # the final bytes and the run's status; None ends it


class Tracker(Protocol):
    """It is given all rows from the first, and skips those that it holds already."""

    def add(self, rows: list[dict[str, Any]]) -> None: ...

    def end(self, status: str) -> None: ...


def follow(name: str, path: str) -> None:
    ignore_stops()
    messages: SimpleQueue[Message] = SimpleQueue()
    threading.Thread(target=_listen, args=[messages], daemon=True).start()
    copier = _Copier(name, Path(path))
    latest: Message = (0, "running")
    while message := messages.get():
        latest = message
        if messages.empty() and message[1] == "running":
            copier.copy(*message)
    if latest:
        copier.copy(latest[0], latest[1].replace("running", "interrupted"))


def _listen(messages: SimpleQueue[Message]) -> None:
    """Always reads, so that the run never waits on a full pipe."""
    for line in sys.stdin:
        messages.put(message := json.loads(line))
        if message is None:
            return
    messages.put(None)  # the run was killed
    threading.Event().wait(_SECONDS_AS_AN_ORPHAN)
    os._exit(1)


class _Copier:
    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder
        self._tracker: Tracker | None = None
        self._copied, self._has_warned = 0, False

    def copy(self, size: int | None, status: str) -> None:
        """After a failure, the next call starts afresh."""
        try:
            if self._tracker is None:
                module, _, kind = _KINDS[self._name].partition(":")
                make = getattr(import_module(f"{__package__}.{module}"), kind)
                self._tracker, self._copied = make(self._folder), 0
            with (self._folder / "metrics.jsonl").open("rb") as file:
                file.seek(self._copied)
                text = file.read(-1 if size is None else max(0, size - self._copied))
            self._tracker.add(parse_rows(text.splitlines()))
            self._copied += len(text)
            if status != "running":
                self._tracker.end(status)
        except Exception as error:
            cause = f"log.to={self._name} failed: {type(error).__name__}: {error!s:.300}"
            if status != "running":
                warn(f"{cause}\nThe run folder has every row. Resuming the run sends the rest.")
            elif not self._has_warned:
                warn(f"{cause}\nTraining goes on, and rlgrad tries again at each checkpoint.")
            self._tracker, self._has_warned = None, True
