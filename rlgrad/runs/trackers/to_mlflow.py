"""`log.to=[mlflow]`"""

import json
import os
import re
import time
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

from rlgrad.runs.trackers.link import Link

# MLflow would retry for minutes. The follower tries again at the next checkpoint instead.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, RunTag

_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
_LONGEST_NAME, _LONGEST_VALUE = 250, 6000


class MLflow:
    def __init__(self, folder: Path) -> None:
        self._client, link = MlflowClient(), Link(folder, "mlflow")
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
        # A store drops a value that equals another in its step and its time.
        self._clock = count(int(1000 * time.time()))

    def add(self, rows: list[dict[str, Any]]) -> None:
        self._clock, metrics = count(max(next(self._clock), int(1000 * time.time()))), []
        for row in rows:
            step, when = row["step"], next(self._clock)
            for name in row.keys() - {"step"}:
                if self._held[place := (_allowed(name), step)]:
                    self._held[place] -= 1
                else:
                    metrics.append(Metric(place[0], row[name], when, step))
        for start in range(0, len(metrics), 1000):  # the most that a server takes
            self._client.log_batch(self._id, metrics[start : start + 1000])

    def end(self, status: str) -> None:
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
        if name or not (id := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            found = self._client.get_experiment_by_name(name := name or "rlgrad")
            id = found.experiment_id if found else self._client.create_experiment(name)
        tags = {"sweep": link.sweep, "group": link.setting} if link.sweep else {}
        return self._client.create_run(id, run_name=link.name, tags=tags)

    def _log_settings(self, settings: dict[str, Any], logged: dict[str, str]) -> None:
        """A parameter cannot change, so what a resumed run has changed becomes a tag."""
        for name, value in settings.items():
            settings[name] = (value if type(value) is str else json.dumps(value))[:_LONGEST_VALUE]
        new = [Param(_allowed(k), v) for k, v in settings.items() if _allowed(k) not in logged]
        changed = [RunTag(f"resumed.{k}", v) for k, v in settings.items() if logged.get(k, v) != v]
        self._client.log_batch(self._id, params=new, tags=changed)


def _allowed(name: str) -> str:
    """MLflow takes only names that would be safe as a file's path."""
    parts = re.sub(r"[^\w\-. /]", "_", name).split("/")
    return "/".join(re.sub(r"^\.*$|^\.\.", "_", part) for part in parts)[:_LONGEST_NAME]
