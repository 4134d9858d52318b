"""The run's end of a tracker. No hang or crash at the other end can hold up training."""

import json
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rlgrad.errors import InputError
from rlgrad.system.processes import start_helper
from rlgrad.system.text import warn

SERVICES = ("mlflow", "wandb")
_SECONDS_TO_FINISH = 60
_START = (
    "import json, sys; sys.path[:] = json.loads(input()); "
    "from rlgrad.runs.trackers.follower import follow; follow(*sys.argv[1:])"
)


def check_installed(names: Iterable[str]) -> None:
    for name in {*names} & {*SERVICES}:
        # A folder named wandb, as W&B itself leaves behind, is found too, but has no origin.
        if not getattr(find_spec(name), "origin", None):
            raise InputError(
                f'log.to={name} needs an extra. In rlgrad\'s clone: pip install ".[{name}]"'
            )


class Feed:
    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        self._process = start_helper(_START, name, str(folder), stdout=subprocess.DEVNULL)
        self._write(sys.path)

    def send(self, size: int | None, status: str) -> None:
        """That many bytes of `metrics.jsonl` are final. None: all are."""
        self._write([size, status])

    def close(self) -> None:
        try:
            self._process.communicate(b"null\n", timeout=_SECONDS_TO_FINISH)
        except subprocess.TimeoutExpired:
            warn(f"log.to={self._name} does not answer. Resuming the run sends what it lacks.")
        finally:
            self._process.kill()
            self._process.wait()

    def _write(self, message: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has died, and has said why
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()
