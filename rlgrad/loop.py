"""The one training loop, from a config to a finished run folder."""

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rlgrad.assembly import build_evaluation_envs, build_training_envs
from rlgrad.config import Config
from rlgrad.errors import TrainingError
from rlgrad.evaluation import Evaluation, evaluate
from rlgrad.hardware import check_device, denormals_flushed, torch_threads
from rlgrad.recorder import Recorder
from rlgrad.runs.console import Progress, describe_result, say
from rlgrad.runs.folder import RunFolder
from rlgrad.seeding import Stream, derive_seed
from rlgrad.signals import StopRequest
from rlgrad.trainer import Trainer


def train(config: Config, folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Train an agent, write the run into `folder`, and return what `summary.json` holds.

    Raises `InputError`, before anything is written, if the config cannot work or the folder
    holds a run. Ctrl-C and SIGTERM save the run and then raise `KeyboardInterrupt`.
    """
    check_device(config.device.name)
    with closing(build_training_envs(config)) as envs, denormals_flushed():
        trainer = Trainer(config, envs)
        with closing(RunFolder(Path(folder), trainer.config.model_dump(mode="json"))) as run:
            say(_describe_start(trainer.config, run.path))
            recorder = Recorder(trainer, run)

            def conclude(status: str) -> dict[str, Any]:
                summary = recorder.save_summary(status)
                say(describe_result(summary, run.path, config.eval.max_episode_steps))
                return summary

            try:
                _learn(trainer, recorder)
                envs.close()
                if config.eval.episodes:
                    with StopRequest(at_once=True):  # the weights are saved already
                        recorder.record_evaluation(_evaluate(trainer))
            except KeyboardInterrupt:
                conclude("interrupted")
                raise
            except Exception:
                with suppress(TrainingError):  # a full disk must not hide the first error
                    recorder.save_summary("failed")
                raise
            return conclude("finished")


def _learn(trainer: Trainer, recorder: Recorder) -> None:
    with StopRequest() as stop, closing(Progress()) as progress:
        recorder.save_checkpoints()
        trainer.stopwatch.start()
        while not (trainer.done or stop):
            episodes, metrics = trainer.advance()
            recorder.record(episodes, metrics)
            progress.report(episodes, trainer.config.log.print_every_episodes)
            seconds = trainer.stopwatch.seconds
            progress.show(trainer.progress, trainer.steps, seconds, trainer.scores.mean)
            trainer.stopwatch.lap("recording")
        recorder.save_checkpoints()
    stop.raise_if_set()


def _evaluate(trainer: Trainer) -> Evaluation:
    config = trainer.config
    say(f"Evaluating on {config.eval.episodes} fresh episodes...")
    with closing(build_evaluation_envs(config)) as envs, torch_threads(1):
        seed = derive_seed(config.seed, Stream.EVAL_ACTIONS)
        return evaluate(trainer.agent, envs, config.eval, seed)


def _describe_start(config: Config, folder: Path) -> str:
    budget = f"{config.train.total_steps:,} steps"
    if config.train.total_episodes:
        budget = f"{config.train.total_episodes:,} episodes or {budget}"
    return (
        f"Training for {budget} on {config.device.name} "
        f"({config.device.precision}), seed {config.seed}, into {folder}"
    )
