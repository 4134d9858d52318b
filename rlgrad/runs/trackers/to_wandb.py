"""`log.to=[wandb]`"""

import os
import secrets
import shutil
from pathlib import Path
from typing import Any

import wandb

from rlgrad.runs.trackers import Link

_SECONDS_TO_CONNECT = 20


class WandB:
    """The `wandb` logger. W&B buffers rows, so they count as sent only after `finish`."""

    def __init__(self, folder: Path) -> None:
        self._link = link = Link(folder, "wandb")
        link.save(id=link.saved.get("id") or secrets.token_hex(8))
        root = Path(os.environ.get("WANDB_DIR", folder))
        wandb.finish()  # what an earlier try in this process has left open
        # An unfinished offline part holds an unknown share of its rows, so it is written anew.
        for part in root.glob("wandb/offline-run-*"):
            if part.name == link.saved.get("unfinished"):
                shutil.rmtree(part)
        self._run = wandb.init(
            id=link.saved["id"],
            resume="allow",  # an offline part keeps this for `wandb sync`
            project=os.environ.get("WANDB_PROJECT", "rlgrad"),
            dir=root,
            name=link.name,
            group=link.sweep,
            job_type=link.group and link.group[:64],
            settings=wandb.Settings(silent=True, console="off", init_timeout=_SECONDS_TO_CONNECT),
        )
        link.save(unfinished=Path(self._run.dir).parent.name)
        config: Any = self._run.config
        config.update(link.settings, allow_val_change=True)
        # W&B's own step must rise with each row, and several rows may share one of the run's.
        self._run.define_metric("*", step_metric="step")
        self._sent = max(link.saved.get("rows", 0), self._run.step)  # a server says what it holds
        self._seen = 0

    def add(self, rows: list[dict[str, Any]]) -> None:
        """Log these rows."""
        for row in rows:
            if self._seen >= self._sent:
                self._run.log(row, step=self._seen, commit=True)
            self._seen += 1

    def end(self, status: str) -> None:
        """Finish the tracked run, which sends the rows that it holds."""
        self._run.finish(exit_code=int(status == "failed"))
        self._link.save(rows=max(self._sent, self._seen), unfinished=None)
