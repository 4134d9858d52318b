"""A tracker's process, and the run's pipe to it. No hang or crash there can hold up training.

Each line in the pipe holds the run's status, and how many bytes of `metrics.jsonl` are final.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue

from filelock import FileLock

from rlgrad.errors import InputError
from rlgrad.runs.reading import parse_rows
from rlgrad.system.processes import ignore_stops, start_helper
from rlgrad.system.text import warn

SERVICES = ("mlflow", "wandb")
# Each has `add(rows)` and `end(status)`. It gets all rows from the first, and skips those it holds.
_TRACKERS = {"csv": "table:Table", "mlflow": "to_mlflow:MLflow", "wandb": "to_wandb:WandB"}
_SECONDS_TO_FINISH = 60
_SECONDS_AS_AN_ORPHAN = 5
_START = "import sys; from rlgrad.runs.trackers.feed import follow; follow(*sys.argv[1:])"


def check_installed(names: Iterable[str]) -> None:
    """Raise `InputError` if one of these loggers lacks its library."""
    for name in names:
        # A folder named wandb, as W&B itself leaves behind, is found too, but has no origin.
        if name in SERVICES and not getattr(find_spec(name), "origin", None):
            raise InputError(
                f'log.to={name} needs an extra. In rlgrad\'s clone: pip install ".[{name}]"'
            )


class Feed:
    """The run's end of the pipe to one logger's process."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = start_helper(_START, name, str(folder), stdout=subprocess.DEVNULL, env=env)

    def send(self, status: str, size: int) -> None:
        """Tell the logger the run's status, and how many bytes of the metrics are final."""
        with suppress(OSError):  # it has died, and has said why
            os.write(self._process.stdin.fileno(), f"{status} {size}\n".encode())

    def close(self) -> None:
        """Wait a while for the logger to catch up, and then end its process."""
        try:
            self._process.communicate(b"end\n", timeout=_SECONDS_TO_FINISH)
        except subprocess.TimeoutExpired:
            warn(f"log.to={self._name} does not answer. Resuming the run sends what it lacks.")
        finally:
            self._process.kill()
            self._process.wait()


def follow(name: str, path: str) -> None:
    """Hand on the rows that the run declares final. After a failure, the next try starts afresh."""
    ignore_stops()
    folder = Path(path).resolve()
    messages: SimpleQueue[list[str]] = SimpleQueue()
    threading.Thread(target=_listen, args=[messages]).start()
    tracker = None
    has_warned = False
    status = "running"
    with FileLock(folder / f".{name}.lock"):  # a killed run's process may still be finishing
        while status == "running":
            status, size = messages.get()
            if status == "running" and not messages.empty():
                continue
            try:
                if tracker is None:
                    copied = 0
                    tracker = resolve_name(f"{__package__}.{_TRACKERS[name]}")(folder)
                with (folder / "metrics.jsonl").open("rb") as file:
                    file.seek(copied)
                    text = file.read()[: max(0, int(size) - copied)]
                tracker.add(parse_rows(text.splitlines()))
                copied += len(text)
                if status != "running":
                    tracker.end(status)
            except Exception as error:
                cause = f"log.to={name} failed: {type(error).__name__}: {error!s:.300}"
                if status != "running":
                    warn(f"{cause}\nThe run folder has every row. Resuming the run sends the rest.")
                elif not has_warned:
                    warn(f"{cause}\nTraining goes on, and rlgrad tries again at each checkpoint.")
                tracker = None
                has_warned = True


def _listen(messages: SimpleQueue[list[str]]) -> None:
    """Always reads, so that the run never waits on a full pipe."""
    message = ["running", "0"]
    for line in sys.stdin:
        if line == "end\n":
            return messages.put(["interrupted", message[1]])  # unless it has sent another end
        message = line.split()
        messages.put(message)
    messages.put(["interrupted", message[1]])  # the run was killed
    time.sleep(_SECONDS_AS_AN_ORPHAN)
    os._exit(1)
