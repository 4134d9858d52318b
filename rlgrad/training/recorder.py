"""Writing a run's metrics, and showing them to its callbacks."""

import math
from itertools import pairwise
from statistics import fmean

import numpy as np

from rlgrad.config.types import Metrics, State
from rlgrad.envs.episodes import Episode
from rlgrad.runs.folder import RunFolder
from rlgrad.runs.metrics import last_logged
from rlgrad.system.text import warn
from rlgrad.training.callbacks import Callbacks, Run
from rlgrad.training.evaluation import Evaluation
from rlgrad.training.health_metrics import health_metrics
from rlgrad.training.trainer import Trainer

_PHASES = ("environment", "inference", "learning")
# Beyond this many environments or steps, a simulator's episodes share a few rows of the log.
_FEW_ENVS = 64
_FEW_STEPS = 50_000
_MAX_ROWS = 10


def is_due(steps: int, last: int, interval: int | None) -> bool:
    """Return whether a multiple of the interval has passed, so that lateness does not add up."""
    return interval is not None and steps // interval > last // interval


def thinned(episodes: list[Episode], rows: int) -> list[Episode]:
    """Return at most that many means of neighbouring episodes, each with its `weight`."""
    if len(episodes) <= rows:
        return episodes
    edges = np.linspace(0, len(episodes), rows + 1).round().astype(int)
    return [_mean_of(episodes[start:end]) for start, end in pairwise(edges)]


def _mean_of(episodes: list[Episode]) -> Episode:
    info = {}
    for key in episodes[0].info:
        given = [value for episode in episodes if not math.isnan(value := episode.info[key])]
        info[key] = fmean(given) if given else math.nan
    score = fmean([episode.score for episode in episodes])
    length = fmean([episode.length for episode in episodes])
    return episodes[-1]._replace(score=score, length=length, info=info, weight=len(episodes))


class Recorder:
    """Turns episodes, updates and evaluations into rows of `metrics.jsonl`."""

    def __init__(self, trainer: Trainer, folder: RunFolder, callbacks: Callbacks) -> None:
        self._trainer = trainer
        self._folder = folder
        self._callbacks = callbacks
        self._run = Run(trainer, folder)
        self._logged_at = 0
        self._timed_at = 0
        self._evaluated_at = 0
        self._episode_at = 0
        self._unlogged: Metrics = {}
        self._info_seen: dict[str, bool] = {}

    @property
    def is_evaluation_due(self) -> bool:
        """Whether `eval.every_steps` have passed since the last evaluation."""
        interval = self._trainer.config.eval.every_steps
        return is_due(self._trainer.steps, self._evaluated_at, interval)

    def record_update(self, episodes: list[Episode], metrics: Metrics) -> None:
        """Write each episode, and the update's metrics if they are due."""
        trainer = self._trainer
        envs = trainer.collector.envs
        if envs.is_batched and (envs.num_envs > _FEW_ENVS or trainer.steps > _FEW_STEPS):
            episodes = thinned(episodes, _MAX_ROWS)
        for episode in episodes:
            self._log(episode.step, self._episode_row(episode))
            self._episode_at = episode.step
        self._folder.flush()
        interval = trainer.config.log.every_steps
        is_logged = bool(metrics) and is_due(trainer.steps, self._logged_at, interval)
        if is_logged:
            metrics |= health_metrics(trainer.agent, trainer.rollout, metrics)
        self._unlogged = metrics or self._unlogged  # the last rollout may have no update
        if is_logged:
            self._log_update()
        self.call_back()

    def _episode_row(self, episode: Episode) -> Metrics:
        row = {
            "episode/return": episode.score,
            "episode/length": episode.length,
            "episode/running_return": episode.running_score,
        }
        if episode.weight > 1:
            row["episode/count"] = episode.weight
        for key, value in episode.info.items():
            if key in self._trainer.config.env.log_info:
                row[f"info/{key}"] = value
                self._info_seen[key] = self._info_seen.get(key) or not math.isnan(value)
            else:  # one agent's return
                row[f"episode/{key}"] = value
        return row

    def record_evaluation(self, evaluation: Evaluation, gif: bytes | None) -> None:
        """Write an evaluation's row, and its video if it has one."""
        self._evaluated_at = steps = self._trainer.steps
        info = {f"eval/info/{key}": value for key, value in evaluation.info.items()}
        spread = float(np.std(evaluation.returns))
        self._log(steps, {"eval/mean": evaluation.mean, "eval/std": spread, **info})
        if gif:
            self._folder.log_gif(steps, "eval/video", gif)

    def call_back(self) -> None:
        """Show the callbacks the new rows, and write the last update's once the run is done."""
        if self._trainer.done:
            self._log_update()
        self._callbacks.show(self._run)
        if self._trainer.done and self._unlogged:  # a callback has just ended the run
            self._log_update()
            self._callbacks.show(self._run)

    def warn_of_unseen_info(self) -> None:
        """Warn of each key of `env.log_info` that no step has reported."""
        if unseen := [key for key, seen in self._info_seen.items() if not seen]:
            warn(f"env.log_info: no step's info held {', '.join(unseen)}. Check the spelling.")

    def _log(self, step: int, metrics: Metrics) -> None:
        self._folder.log(step, metrics)
        self._callbacks.add(step, metrics)

    def _log_update(self) -> None:
        if self._unlogged:
            self._log(self._trainer.steps, self._unlogged | self._timings())
            self._logged_at = self._trainer.steps
            self._unlogged = {}

    def _timings(self) -> Metrics:
        phases = self._trainer.stopwatch.take_phases()
        seconds = sum(phases.values())
        steps = self._trainer.steps - self._timed_at
        self._timed_at = self._trainer.steps
        return {
            "time/seconds": self._trainer.stopwatch.seconds,
            "time/steps_per_second": steps / seconds,
            **{f"time/{phase}_share": phases[phase] / seconds for phase in _PHASES},
        }

    def state_dict(self) -> State:
        """Return what a checkpoint needs."""
        return {
            "logged_at": self._logged_at,
            "evaluated_at": self._evaluated_at,
            "episode_at": self._episode_at,
            "unlogged": self._unlogged,
        }

    def load_state_dict(self, state: State) -> None:
        """Restore that, after the trainer, and warn if the file has lost rows."""
        self._timed_at = steps = self._trainer.steps
        self._logged_at = state["logged_at"]
        self._evaluated_at = state["evaluated_at"]
        self._unlogged = state["unlogged"]
        self._episode_at = state["episode_at"]
        written = max(self._logged_at, self._episode_at)
        if (
            self._trainer.ranks.is_first
            and (found := last_logged(self._folder.path, steps)) < written
        ):
            warn(
                f"metrics.jsonl lacks steps {found + 1:,} to {written:,}, so its curves will have "
                "a gap. Training is not affected."
            )
