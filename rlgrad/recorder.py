"""Deciding what of a run to write down, and when."""

import copy
import platform
from importlib.metadata import version
from typing import Any

from rlgrad.evaluation import Evaluation
from rlgrad.hardware import cpu_name
from rlgrad.runs.folder import FORMAT, RunFolder
from rlgrad.scores import ScoredEpisode
from rlgrad.trainer import Trainer

_PACKAGES = ("rlgrad", "torch", "gymnasium", "ale-py", "numpy")
_PHASES = ("environment", "inference", "learning")


class Recorder:
    def __init__(self, trainer: Trainer, folder: RunFolder) -> None:
        self._trainer, self._folder = trainer, folder
        self._logged_at = self._saved_at = trainer.steps
        self._unlogged: dict[str, float] = {}
        self._best_score: float | None = None
        self._unsaved_best: dict[str, Any] | None = None
        self._evaluation: Evaluation | None = None
        self._versions = {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES}

    def record(self, episodes: list[ScoredEpisode], metrics: dict[str, float]) -> None:
        """Call after every update."""
        trainer, config = self._trainer, self._trainer.config
        for episode in episodes:
            row = {
                "episode/return": episode.score,
                "episode/length": episode.length,
                "episode/running_return": episode.running_score,
            }
            self._folder.log(episode.step, row)
        self._unlogged = metrics or self._unlogged  # the last rollout may have no update
        due = bool(metrics) and self._due(self._logged_at, config.log.every_steps)
        if self._unlogged and (due or trainer.done):
            self._folder.log(trainer.steps, self._unlogged | self._timings())
            self._logged_at, self._unlogged = trainer.steps, {}

        score = trainer.scores.mean_for_best
        if score is not None and (self._best_score is None or score >= self._best_score):
            self._best_score = score
            self._unsaved_best = copy.deepcopy(self._weights())  # cheaper than writing each one
        every = config.checkpoint.every_episodes
        due = any(every and episode.number % every == 0 for episode in episodes)
        if not trainer.done and (due or self._due(self._saved_at, config.checkpoint.every_steps)):
            self.save_checkpoints()

    def record_evaluation(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        result = evaluation.summary()
        row = {"eval/mean": result["mean"], "eval/std": result["std"]}
        self._folder.log(self._trainer.steps, row)

    def save_checkpoints(self) -> None:
        # Until there is a score to judge by, the latest weights are the best guess.
        best = self._weights() if self._best_score is None else self._unsaved_best
        if best is not None:
            self._folder.save_checkpoint("best", {**best, "score": self._best_score})
        state = {**self._trainer.state_dict(), "best_score": self._best_score}
        self._folder.save_checkpoint("last", state)
        self._saved_at, self._unsaved_best = self._trainer.steps, None
        self.save_summary("running")

    def save_summary(self, status: str) -> dict[str, Any]:
        trainer, seconds = self._trainer, self._trainer.stopwatch.seconds
        summary = {
            "format": FORMAT,
            "status": status,
            "steps": trainer.steps,
            "episodes": trainer.scores.episodes,
            "seconds": round(seconds, 3),
            "steps_per_second": round(trainer.steps / seconds, 1) if seconds else 0.0,
            "eval": self._evaluation.summary() if self._evaluation else None,
            "solved": trainer.scores.solved,
            "device": trainer.config.device.name,
            "precision": trainer.config.device.precision,
            "cpu": cpu_name(),
            "versions": self._versions,
        }
        self._folder.save_summary(summary)
        return summary

    def _due(self, last: int, interval: int) -> bool:
        """Whether a multiple of the interval has passed, so that lateness does not add up."""
        return self._trainer.steps // interval > last // interval

    def _weights(self) -> dict[str, Any]:
        return {"steps": self._trainer.steps, "agent": self._trainer.agent.state_dict()}

    def _timings(self) -> dict[str, float]:
        phases = self._trainer.stopwatch.take_phases()
        seconds = sum(phases.values())
        return {
            "time/seconds": self._trainer.stopwatch.seconds,
            "time/steps_per_second": (self._trainer.steps - self._logged_at) / seconds,
            **{f"time/{phase}_share": phases[phase] / seconds for phase in _PHASES},
        }
