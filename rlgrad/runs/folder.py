"""The run folder. `docs/runs.md` describes its format."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import filelock
import yaml

from rlgrad.config.keys import flatten
from rlgrad.config.types import Row, Settings, State, Summary
from rlgrad.errors import InputError, TrainingError, choose_another_folder, unwritable_folder
from rlgrad.runs.atomic import move, write_atomically
from rlgrad.runs.checkpoints import (
    checkpoint_path,
    encode,
    foreign_classes,
)
from rlgrad.runs.console import resume_command
from rlgrad.runs.metrics import MetricsLog
from rlgrad.runs.reading import holds_a_run
from rlgrad.runs.trackers.feed import Feed
from rlgrad.system.ranks import Ranks
from rlgrad.system.text import warn


class RunFolder:
    """The right to write a run. The system takes its lock back if the process is killed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._cleanup = ExitStack()
        self._saves = 0
        self._saved_size = 0
        self._saved_at: int | None = None  # the step of the last `last.pt` that this process wrote
        self._unlisted_at: int | None = None  # the step at which HParams still needs its row
        self._feeds: list[Feed] = []
        try:  # reports take the lock for a moment, to tell a running job from a killed one
            self._cleanup.enter_context(filelock.FileLock(path / ".lock", timeout=1))
        except filelock.Timeout:
            raise InputError(
                f"Another process is writing to {path}. Wait for it to end, or stop it first."
            ) from None
        except OSError as error:
            raise InputError(
                f"The run folder {path} cannot be written: {error.strerror}. Use one that can."
            ) from None

    @classmethod
    def create(cls, path: Path) -> Self:
        """Claim a folder that holds no run yet."""
        try:
            path.mkdir(parents=True, exist_ok=True)
            if not holds_a_run(path):
                folder = cls(path)
                if not holds_a_run(path):  # again, now that no other process can start one
                    return folder
                folder.close()
        except OSError as error:
            raise unwritable_folder(path, error) from None
        raise InputError(
            f"{path} already holds a run, and rlgrad never overwrites one. "
            f"{choose_another_folder()}, or go on with that run: {resume_command(path)}"
        )

    def begin(self, config: Settings, step: int = 0) -> None:
        """Start to write, from `step` on. Until this call the folder is as it was."""
        self._config = config
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        with self._writing():
            write_atomically(self.path / "config.yaml", text.encode())  # enough to resume from
            (self.path / "checkpoints").mkdir(exist_ok=True)
            self._metrics = MetricsLog(self.path, step)
            self._cleanup.callback(self._metrics.close)
            self._metrics.board.add_text(step, "config", f"```yaml\n{text}```")
        self._unlisted_at = step
        self._open_feeds(config.get("log", {}).get("to", ()))

    def catch_trackers_up(self, names: Iterable[str]) -> None:
        """Send a finished run to its trackers, which may have been down."""
        self._open_feeds(names)
        self._feed("finished")

    def _open_feeds(self, names: Iterable[str]) -> None:
        for name in set(names) - {"tensorboard"}:
            self._feeds.append(self._cleanup.enter_context(closing(Feed(name, self.path))))

    def _feed(self, status: str) -> None:
        # Rows after the last checkpoint may be written again, and a tracker cannot take any back.
        for feed in self._feeds:
            feed.send(status, sys.maxsize if status == "finished" else self._saved_size)

    def log(self, step: int, metrics: Row) -> None:
        """Write a row of metrics."""
        with self._writing():
            self._metrics.add(step, metrics)

    def flush(self) -> None:
        """Make the rows of the latest episodes visible to readers."""
        with self._writing():
            self._metrics.flush()

    def log_gif(self, step: int, tag: str, gif: bytes) -> None:
        """Write a video for TensorBoard."""
        with self._writing():
            self._metrics.board.add_gif(step, tag, gif)

    def log_level(self, end: int, score: float) -> None:
        """Draw a fixed policy's score as a level line among TensorBoard's curves."""
        with self._writing():
            self._metrics.add_level(end, score)

    def log_findings(self, step: int, findings: list[Row]) -> None:
        """Write the findings for TensorBoard's Text tab."""
        lines = (f"- **{f['level']}** `{f['code']}`: {f['message']}" for f in findings)
        with suppress(AttributeError, OSError):  # a run that failed to begin or to write
            self._metrics.board.add_text(step, "findings", "\n".join(lines))

    def save_checkpoint(self, name: str, state: State) -> None:
        """Write `last.pt` or `best.pt`. The `last.pt` of an earlier step becomes `previous.pt`."""
        content = encode({"config": self._config, **state})
        previous = None
        if name == "last":
            self._saves += 1
            # The first is step 0 or the step that the run resumed from, and the final one repeats.
            if self._saved_at not in (None, state["steps"]):
                previous = checkpoint_path(self.path, "previous")
            if self._saves <= 2 and (classes := foreign_classes(content)):
                warn(
                    f"A state_dict holds {', '.join(classes)}, so last.pt will not open. "
                    "Return only tensors, arrays and plain data from it."
                )
        with self._writing():
            self._metrics.sync()  # a checkpoint must never be ahead of its rows
            write_atomically(checkpoint_path(self.path, name), content, previous)
        if name == "last":
            self._saved_size = self._metrics.size
            self._saved_at = state["steps"]

    def set_last_aside(self) -> None:
        """Rename `last.pt`, for a run that goes on from another checkpoint."""
        with self._writing(), suppress(FileNotFoundError):
            move(checkpoint_path(self.path, "last"), checkpoint_path(self.path, "set_aside"))

    def save_summary(self, summary: Summary) -> None:
        """Write `summary.json`, and send the trackers what is safe to send."""
        if not holds_a_run(self.path):
            return  # its config was never written, and a summary alone would block the folder
        with self._writing():
            write_atomically(self.path / "summary.json", json.dumps(summary, indent=2).encode())
            if self._unlisted_at is not None:  # only a summary tells which code the run has
                path = self.path.resolve()
                name = f"{path.name} in {path.parent.name}"  # two folders may share a name
                settings = flatten(self._config)
                self._metrics.board.add_settings(self._unlisted_at, name, settings, summary)
                self._unlisted_at = None
        self._feed(summary["status"])

    def close(self) -> None:
        """Close the files and the trackers, and give the lock back."""
        self._cleanup.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "Once that is mended, start the run again."
            if holds_a_run(self.path):
                advice = (
                    "Earlier checkpoints are intact.\n"
                    f"Once that is mended, go on with: {resume_command(self.path)}"
                )
            raise TrainingError(
                f"Writing to {self.path} failed: {error.strerror}. {advice}"
            ) from None


class OthersFolder(RunFolder):
    """The folder as every rank but the first sees it: whatever they write is dropped."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, path: Path) -> Self:
        """Return the folder without claiming it."""
        return cls(path)

    def _drop(self, *args: Any, **kwargs: Any) -> None:
        return

    begin = log = flush = log_gif = log_level = log_findings = catch_trackers_up = _drop
    save_checkpoint = set_last_aside = save_summary = close = _drop


def folder_kind(ranks: Ranks) -> type[RunFolder]:
    """Return the kind of folder for this rank: only the first one writes."""
    return RunFolder if ranks.is_first else OthersFolder
