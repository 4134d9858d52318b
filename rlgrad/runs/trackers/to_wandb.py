"""`log.to=[wandb]`"""

import os
import secrets
from pathlib import Path
from typing import Any

import wandb

from rlgrad.runs.trackers.link import Link

_SECONDS_TO_CONNECT = 20


class WandB:
    def __init__(self, folder: Path) -> None:
        self._link = link = Link(folder, "wandb")
        link.save(id=link.saved.get("id") or secrets.token_hex(8))
        is_offline = os.environ.get("WANDB_MODE") in ("offline", "dryrun")
        self._run = wandb.init(
            id=link.saved["id"],
            resume=None if is_offline else "allow",  # `wandb sync` joins the parts by their id
            project=os.environ.get("WANDB_PROJECT", "rlgrad"),
            dir=os.environ.get("WANDB_DIR", folder),
            name=link.name,
            group=link.sweep,
            job_type=link.setting and link.setting[:64],
            settings=wandb.Settings(silent=True, console="off", init_timeout=_SECONDS_TO_CONNECT),
        )
        config: Any = self._run.config
        config.update(link.settings, allow_val_change=True)
        # W&B's own step must rise with each row, and several rows may share one of the run's.
        self._run.define_metric("*", step_metric="step")
        self._seen = 0

    def add(self, rows: list[dict[str, Any]]) -> None:
        sent = self._link.saved.get("rows", 0)
        for number, row in enumerate(rows, start=self._seen):
            if number >= sent:
                self._run.log(row, step=number, commit=True)
        self._seen += len(rows)
        self._link.save(rows=max(sent, self._seen))

    def end(self, status: str) -> None:
        self._run.finish(exit_code=int(status == "failed"))
