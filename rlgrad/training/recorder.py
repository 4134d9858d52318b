"""Deciding what of a run to write down, and when."""

import math
import platform
import time
from importlib.metadata import version
from statistics import fmean

from rlgrad.config.keys import evaluation_changes, flatten
from rlgrad.config.types import Metrics, Row, Settings, State, Summary
from rlgrad.diagnostics.diagnose import diagnose
from rlgrad.diagnostics.history import History
from rlgrad.envs.episodes import Episode
from rlgrad.envs.make import env_factory
from rlgrad.runs import reading
from rlgrad.runs.code_hash import source_hash
from rlgrad.runs.folder import BestWeights, RunFolder
from rlgrad.runs.metrics import last_logged
from rlgrad.runs.migrate import FORMAT
from rlgrad.runs.trackers.feed import SERVICES
from rlgrad.system import distributed
from rlgrad.system.device import cpu_name
from rlgrad.system.text import warn
from rlgrad.training.callbacks import Callbacks, Run
from rlgrad.training.evaluation import Evaluation, Verdict
from rlgrad.training.health_metrics import health_metrics
from rlgrad.training.trainer import Trainer

_PACKAGES = ("rlgrad", "torch", "gymnasium", "ale-py", "numpy")
_PHASES = ("environment", "inference", "learning")
_SECONDS_FOR_TRACKERS = 20
_FIRST_LOOK = 16_384  # steps


class Recorder:
    def __init__(self, trainer: Trainer, folder: RunFolder, callbacks: Callbacks) -> None:
        self.folder = folder
        self.callbacks = callbacks
        self.best = BestWeights(trainer.agent, folder)
        self.saved_at = -1
        self._trainer = trainer
        self._run = Run(trainer, folder)
        self._saved_when = time.monotonic()
        self._logged_at = self._timed_at = self._evaluated_at = self._episode_at = 0
        self._unlogged: Metrics = {}
        self._info_seen: dict[str, bool] = {}
        self.evaluations: Summary = {"eval": None}  # as the summary holds them
        self._versions = {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES}
        first_env = trainer.collector.envs.first_env
        # Against itself, any policy scores about the same.
        self._is_competitive = trainer.pool is not None and not first_env.is_cooperative
        source = source_hash(first_env, env_factory(trainer.config.env))
        self._env_sources = [source] if source else []  # a resumed run adds one for each edit
        self._watch = Watch(folder, flatten(trainer.config, resolved=True))

    @property
    def evaluation_due(self) -> bool:
        return self._due(self._evaluated_at, self._trainer.config.eval.every_steps)

    def record(self, episodes: list[Episode], metrics: Metrics) -> None:
        """Call after every update."""
        trainer = self._trainer
        config = self._trainer.config
        for episode in episodes:
            row = {
                "episode/return": episode.score,
                "episode/length": episode.length,
                "episode/running_return": episode.running_score,
            }
            if episode.weight > 1:
                row["episode/count"] = episode.weight
            for key, value in episode.info.items():
                if key not in config.env.log_info:  # one agent's return
                    row[f"episode/{key}"] = value
                    continue
                row[f"info/{key}"] = value
                self._info_seen[key] = self._info_seen.get(key) or not math.isnan(value)
            self._log(episode.step, row)
            self._episode_at = episode.step
        due = bool(metrics) and self._due(self._logged_at, config.log.every_steps)
        if due:
            metrics |= health_metrics(trainer.agent, trainer.rollout, metrics)
        self._unlogged = metrics or self._unlogged  # the last rollout may have no update
        if due or trainer.done:
            self._log_update()
        self._call_back()

        if config.eval.every_steps is None and not self._is_competitive:
            self.best.offer(
                trainer.scores.mean_of_last(config.checkpoint.best_window), trainer.steps
            )
        if not trainer.done and distributed.any_of(self._checkpoint_due(episodes)):
            self.save_checkpoints()

    def _log(self, step: int, metrics: Metrics) -> None:
        self.folder.log(step, metrics)
        self.callbacks.add(step, metrics)

    def _call_back(self) -> None:
        """Only once the rows are written, since what a callback logs comes at a later step."""
        self.callbacks.show(self._run)
        if self._trainer.done and self._unlogged:  # a callback has just ended the run
            self._log_update()
            self.callbacks.show(self._run)

    def _log_update(self) -> None:
        if self._unlogged:
            self._log(self._trainer.steps, self._unlogged | self._timings())
            self._logged_at = self._trainer.steps
            self._unlogged = {}

    def warn_of_unseen_info(self) -> None:
        if unseen := [key for key, seen in self._info_seen.items() if not seen]:
            warn(f"env.log_info: no step's info held {', '.join(unseen)}. Check the spelling.")

    def record_evaluation(self, evaluation: Evaluation, gif: bytes | None, final: bool) -> None:
        self._evaluated_at = steps = self._trainer.steps
        result = evaluation.summary()
        if final:
            self.evaluations["eval"] = result
        info = {f"eval/info/{key}": value for key, value in evaluation.info.items()}
        self._log(steps, {"eval/mean": result["mean"], "eval/std": result["std"], **info})
        if self._trainer.config.policy:
            self.folder.log_level(self._trainer.config.train.total_steps, evaluation.mean)
        if gif:
            self.folder.log_gif(steps, "eval/video", gif)
        if self._trainer.config.eval.every_steps is not None:
            self.best.offer(evaluation.mean, steps)
            self.best.save(steps)
        was_done = self._trainer.done
        self._call_back()
        if self._trainer.done and not was_done:
            self.save_checkpoints(again=True)

    def record_confirmation(self, verdict: Verdict) -> None:
        trainer = self._trainer
        seconds = trainer.stopwatch.seconds
        trainer.stop_rule.add_confirmation(
            verdict.is_confirmed, verdict.steps, trainer.steps, seconds
        )
        if verdict.is_confirmed:
            trainer.update_temperature()  # as in the episodes that confirmed it
            self._log_update()
            self._call_back()
            self.best.offer(fmean(verdict.scores), trainer.steps)
            self.save_checkpoints(again=True)

    def save_checkpoints(self, again: bool = False) -> None:
        if self.saved_at == self._trainer.steps and not again:
            return
        self.best.save(self._trainer.steps)
        self.folder.save_checkpoint("last", self._trainer.state_dict() | self.state_dict())
        self.saved_at = self._trainer.steps
        self._saved_when = time.monotonic()
        self.save_summary("running")

    def save_summary(self, status: str) -> Summary:
        trainer = self._trainer
        seconds = self._trainer.stopwatch.seconds
        summary = {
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
            "self_play": self._is_competitive,
            "target_score": trainer.scores.target,
            "shared_encoder": trainer.algorithm.uses_values and trainer.agent.value_encoder is None,
            "device": trainer.config.device.name,
            "precision": trainer.config.device.precision,
            "ranks": distributed.world_size(),
            "python_callbacks": self.callbacks.from_python,
            "cpu": cpu_name(),
            "versions": self._versions,
            "env_sources": self._env_sources,
        }
        summary["findings"] = self._watch.findings(summary)
        self.folder.save_summary(summary)
        return summary

    def new_findings(self) -> list[Row]:
        """Those that have turned up since the last call, while the run goes on."""
        if self._watch.is_due(self._trainer.steps):
            self.save_summary("running")
        return self._watch.take_news()

    def state_dict(self) -> State:
        own = {
            "logged_at": self._logged_at,
            "evaluated_at": self._evaluated_at,
            "episode_at": self._episode_at,
            "unlogged": self._unlogged,
            "env_sources": self._env_sources,
            "callbacks": self.callbacks.state_dict(),
            "python_callbacks": self.callbacks.from_python,
        }
        return {"best_score": self.best.score, "recorder": own}

    def load_state_dict(self, state: State) -> None:
        own = state["recorder"]
        self._timed_at = steps = state["steps"]
        self._logged_at = own["logged_at"]
        self._evaluated_at = own["evaluated_at"]
        self._unlogged = own["unlogged"]
        self._episode_at = own["episode_at"]
        written = max(self._logged_at, self._episode_at)
        if not distributed.rank() and (found := last_logged(self.folder.path, steps)) < written:
            warn(
                f"metrics.jsonl lacks steps {found + 1:,} to {written:,}, so its curves will have "
                "a gap. Training is not affected."
            )
        earlier = own["env_sources"]
        if earlier and self._env_sources and self._env_sources != earlier[-1:]:
            warn("The environment's code or data has changed since this checkpoint.")
        self._env_sources = [s for s in earlier if s not in self._env_sources] + self._env_sources
        self.best.load()
        self.callbacks.load_state_dict(own["callbacks"])
        names = [*own["python_callbacks"], *self.callbacks.from_python]
        self.callbacks.from_python = list(dict.fromkeys(names))

    def _due(self, last: int, interval: int | None) -> bool:
        """Whether a multiple of the interval has passed, so that lateness does not add up."""
        return interval is not None and self._trainer.steps // interval > last // interval

    def _checkpoint_due(self, episodes: list[Episode]) -> bool:
        config = self._trainer.config.checkpoint
        every = config.every_episodes
        seconds = config.every_seconds
        if {*self._trainer.config.log.to} & {*SERVICES}:  # they get only rows that are saved
            seconds = min(seconds or math.inf, _SECONDS_FOR_TRACKERS)
        return (
            self._due(self.saved_at, config.every_steps)
            or any(every and e.number % every < e.weight for e in episodes)
            or (seconds is not None and time.monotonic() - self._saved_when >= seconds)
        )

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


class Watch:
    """Each look reads all the metrics, so it waits until the steps have doubled."""

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._folder = folder
        self._settings = settings
        self._next_look = 0
        self._found: list[Row] = []
        self._told: set[str] = set()

    def is_due(self, steps: int) -> bool:
        return steps >= self._next_look and not distributed.rank()

    def findings(self, summary: Summary) -> list[Row]:
        steps = summary["steps"]
        has_ended = summary["status"] != "running"
        if self.is_due(steps) or (has_ended and not distributed.rank()):
            is_early = steps < _FIRST_LOOK and not has_ended  # then only the settings count
            rows = [] if is_early else reading.parse_rows(reading.read_lines(self._folder.path))
            seen = {**summary, "steps": 0} if is_early else summary
            self._found = diagnose(History(rows, self._settings, seen))
            self._next_look = max(_FIRST_LOOK, 2 * steps)
        if has_ended and self._found:
            self._folder.log_findings(steps, self._found)
        return self._found

    def take_news(self) -> list[Row]:
        """Each is told once. A doubt about the learning waits for the end of the run."""
        news = [
            finding
            for finding in self._found
            if finding["code"] not in self._told
            and (finding["level"] == "warning" or finding["code"] == "idle_setting")
        ]
        self._told |= {finding["code"] for finding in news}
        return news
