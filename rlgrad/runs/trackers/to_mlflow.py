"""`log.to=[mlflow]`"""

import json
import os
import re
import time
import zlib
from collections import Counter
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from filelock import FileLock

from rlgrad.config.types import Row, Settings
from rlgrad.runs.trackers import Link

# MLflow would retry for minutes. rlgrad tries again at the next checkpoint instead.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")

from mlflow import MlflowClient, MlflowException, get_tracking_uri
from mlflow.entities import Metric, Param, RunTag

_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
_MAX_NAME = 240  # which leaves room for a hash
_MAX_VALUE = 6000
_MAX_BATCH = 1000


class MLflow:
    """The `mlflow` logger, which keeps one tracked run for a run's folder."""

    def __init__(self, folder: Path) -> None:
        # The first client makes a local store's tables, and two at once would damage them.
        local = re.match(r"sqlite:///([^?]+)", get_tracking_uri())
        with FileLock(f"{unquote(local[1])}.lock") if local else nullcontext():
            self._client = MlflowClient()
        link = Link(folder, "mlflow")
        run = self._find(link.saved.get("id")) or self._create(link)
        self._id = run.info.run_id
        link.save(id=self._id)
        self._client.update_run(self._id, "RUNNING")
        self._log_settings(link.settings, run.data.params)
        # The store itself says what it holds, so a kill between two calls can double nothing.
        self._held = Counter(
            (name, metric.step)
            for name in run.data.metrics
            for metric in self._client.get_metric_history(self._id, name)
        )
        self._milliseconds = 0

    def add(self, rows: list[Row]) -> None:
        """Log the metrics in these rows."""
        metrics = []
        for row in rows:
            # A store drops a value that equals another in its step and its time.
            self._milliseconds = max(self._milliseconds + 1, int(1000 * time.time()))
            step = row.pop("step")
            for key, value in row.items():
                name = _allowed(key)
                self._held[name, step] -= 1
                if self._held[name, step] < 0:
                    del self._held[name, step]
                    metrics.append(Metric(name, value, self._milliseconds, step))
        for start in range(0, len(metrics), _MAX_BATCH):
            self._client.log_batch(self._id, metrics[start : start + _MAX_BATCH])

    def end(self, status: str) -> None:
        """Give the tracked run its final status."""
        self._client.set_terminated(self._id, _STATUSES[status])

    def _find(self, id: str | None) -> Any:
        try:
            run = self._client.get_run(id) if id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None  # the folder has moved to another store
        return run if run and run.info.lifecycle_stage == "active" else None

    def _create(self, link: Link) -> Any:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        id = os.environ.get("MLFLOW_EXPERIMENT_ID")
        if name or not id:
            name = name or "rlgrad"
            with suppress(MlflowException):  # it exists, perhaps since another job just made it
                self._client.create_experiment(name)
            experiment = self._client.get_experiment_by_name(name)
            # If it is still missing, a second try raises the cause.
            id = experiment.experiment_id if experiment else self._client.create_experiment(name)
        tags = {"sweep": link.sweep, "group": link.group} if link.sweep else {}
        return self._client.create_run(id, run_name=link.name, tags=tags)

    def _log_settings(self, settings: Settings, logged: dict[str, str]) -> None:
        """A parameter cannot change, so what a resumed run has changed becomes a tag."""
        params = []
        tags = []
        for key, value in settings.items():
            name = _allowed(key)
            text = (value if isinstance(value, str) else json.dumps(value))[:_MAX_VALUE]
            if name not in logged:
                params.append(Param(name, text))
            elif logged[name] != text:
                tags.append(RunTag(f"resumed.{name}", text))
        self._client.log_batch(self._id, params=params, tags=tags)


def _allowed(name: str) -> str:
    """MLflow takes only names that are safe as a path. A hash keeps a changed name unique."""
    parts = re.sub(r"[^\w\-. /]", "_", name[:_MAX_NAME]).split("/")
    safe = "/".join(re.sub(r"^\.*$|^\.\.", "_", part) for part in parts)
    return name if safe == name else f"{safe[:_MAX_NAME]}_{zlib.crc32(ascii(name).encode()):08x}"
