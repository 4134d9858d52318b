"""The run folder. `docs/runs.md` describes its format."""

import io
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from torch.utils.tensorboard import SummaryWriter

from rlgrad.errors import InputError, TrainingError, unwritable_folder
from rlgrad.runs.files import write_atomically

FORMAT = 1
_RUN_FILES = ("config.yaml", "metrics.jsonl", "summary.json", "checkpoints")


class RunFolder:
    """Creating one claims the folder, which must not hold a run yet."""

    def __init__(self, path: Path, config: Mapping[str, Any]) -> None:
        self.path = path
        self._config = config
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=False)
        self._claim(text)
        self._metrics = (path / "metrics.jsonl").open("ab", buffering=0)
        self._board = SummaryWriter(str(path), flush_secs=10)
        self._board.add_text("config", f"```yaml\n{text}```", 0)

    def _claim(self, config_text: str) -> None:
        taken = InputError(
            f"{self.path} already holds a run, and rlgrad never overwrites one. "
            "Choose another folder with hydra.run.dir=PATH, or leave that out."
        )
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if any((self.path / name).exists() for name in _RUN_FILES):
                raise taken
            try:
                (self.path / "checkpoints").mkdir()  # of two racing runs, only one succeeds
            except FileExistsError:
                raise taken from None
            write_atomically(self.path / "config.yaml", config_text.encode())
        except OSError as error:
            raise unwritable_folder(self.path, error) from None

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Add a row. Values that are not finite are left out, since JSON has no word for them."""
        row = {key: value for key, value in metrics.items() if math.isfinite(value)}
        with self._writing():
            self._metrics.write(json.dumps({"step": step, **row}).encode() + b"\n")
            for key, value in row.items():
                self._board.add_scalar(key, value, step)

    def save_checkpoint(self, name: str, state: Mapping[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(_on_cpu({"format": FORMAT, "config": self._config, **state}), buffer)
        with self._writing():
            write_atomically(self.path / "checkpoints" / f"{name}.pt", buffer.getvalue())

    def save_summary(self, summary: Mapping[str, Any]) -> None:
        with self._writing():
            write_atomically(self.path / "summary.json", json.dumps(summary, indent=2).encode())

    def close(self) -> None:
        self._metrics.close()
        self._board.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TrainingError(
                f"Writing to {self.path} failed: {error.strerror}. Earlier checkpoints are intact."
            ) from None


def _on_cpu(state: Any) -> Any:
    """So that a checkpoint from a GPU opens on a machine without one."""
    if isinstance(state, torch.Tensor):
        return state.cpu()
    if isinstance(state, Mapping):
        return {key: _on_cpu(value) for key, value in state.items()}
    return state
