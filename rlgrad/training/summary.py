"""`summary.json`: where a run is, what it has scored, and what was found in it."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from rlgrad.config.keys import evaluation_changes, flatten
from rlgrad.config.types import Row, State, Summary
from rlgrad.diagnostics.diagnose import diagnose
from rlgrad.diagnostics.history import History
from rlgrad.runs import reading
from rlgrad.runs.folder import RunFolder
from rlgrad.runs.migrate import FORMAT
from rlgrad.runs.provenance import Provenance
from rlgrad.system.device import cpu_name
from rlgrad.system.text import warn
from rlgrad.training.callbacks import Callbacks
from rlgrad.training.trainer import Trainer

_PACKAGES = ("rlgrad", "torch", "gymnasium", "ale-py", "numpy")
_FIRST_LOOK = 16_384  # steps


class Summarizer:
    """Writes the summary, and looks for findings each time that the steps have doubled."""

    def __init__(
        self,
        trainer: Trainer,
        folder: RunFolder,
        callbacks: Callbacks,
        origin: Mapping[str, Any] | None = None,
    ) -> None:
        self.evaluations: Summary = {"eval": None}  # as the summary holds them
        self._trainer = trainer
        self._folder = folder
        self._callbacks = callbacks
        self._versions = {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES}
        self._provenance = Provenance(trainer.config, reading.read_summary(folder.path), origin)
        self._next_look = 0
        self._findings: list[Row] = []
        self._told: set[str] = set()

    def save(self, status: str) -> Summary:
        """Write the summary, and return it."""
        summary = self._summary(status)
        has_ended = status != "running"
        if self._trainer.ranks.is_first and (has_ended or summary["steps"] >= self._next_look):
            self._look(summary)
        if has_ended and self._findings:
            self._folder.log_findings(summary["steps"], self._findings)
        summary["findings"] = self._findings
        self._folder.save_summary(summary)
        return summary

    def new_findings(self) -> list[Row]:
        """Return the findings that are new. A doubt about the learning waits for the run's end."""
        if self._trainer.ranks.is_first and self._trainer.steps >= self._next_look:
            self.save("running")
        news = [
            finding
            for finding in self._findings
            if finding["code"] not in self._told
            and (finding["level"] == "warning" or finding["code"] == "idle_setting")
        ]
        self._told |= {finding["code"] for finding in news}
        return news

    def _summary(self, status: str) -> Summary:
        trainer = self._trainer
        seconds = trainer.stopwatch.seconds
        return {
            "format": FORMAT,
            "status": status,
            "steps": trainer.steps,
            "episodes": trainer.scores.episodes,
            "seconds": round(seconds, 3),
            "steps_per_second": round(trainer.steps / seconds, 1) if seconds else 0.0,
            **self.evaluations,
            "eval_env": evaluation_changes(flatten(trainer.config)),
            "solved": trainer.stop_rule.state.solved,
            "gave_up": trainer.stop_rule.gave_up(trainer.steps) if trainer.progress < 1 else None,
            "self_play": trainer.collector.envs.is_competitive,
            "target_score": trainer.scores.target,
            "shared_encoder": trainer.algorithm.uses_values and trainer.agent.value_encoder is None,
            "device": trainer.config.device.name,
            "precision": trainer.config.device.precision,
            "ranks": trainer.ranks.count,
            "python_callbacks": self._callbacks.from_python,
            "cpu": cpu_name(),
            "versions": self._versions,
            **self._provenance.summary(),
        }

    def _look(self, summary: Summary) -> None:
        steps = summary["steps"]
        rows = []
        if steps < _FIRST_LOOK and summary["status"] == "running":
            summary = summary | {"steps": 0}  # so early, only the settings count
        else:
            rows = reading.parse_rows(reading.read_lines(self._folder.path))
        settings = flatten(self._trainer.config, resolved=True)
        self._findings = diagnose(History(rows, settings, summary))
        self._next_look = max(_FIRST_LOOK, 2 * steps)

    def state_dict(self) -> State:
        """Return what a checkpoint needs, which is nothing that the summary does not hold."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Warn if the user's code or data has changed since the run last wrote its summary."""
        if warning := self._provenance.edit_warning():
            warn(warning)
