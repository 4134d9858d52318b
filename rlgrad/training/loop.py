"""The one training loop, from a config to a finished run folder."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rlgrad.config.schema import Config
from rlgrad.errors import TrainingError
from rlgrad.runs import console
from rlgrad.runs.console import Progress
from rlgrad.runs.folder import folder_kind
from rlgrad.system import ranks
from rlgrad.system.hardware import keep_freed_memory
from rlgrad.system.output import quiet, say
from rlgrad.system.signals import StopRequest
from rlgrad.training import pauses
from rlgrad.training.build import open_trainer
from rlgrad.training.callbacks import Callback, Callbacks
from rlgrad.training.record import Recorder
from rlgrad.training.trainer import Trainer
from rlgrad.training.warm_start import load_first_weights


def train(
    config: Config, folder: str | os.PathLike[str], callbacks: Iterable[Callback] = ()
) -> dict[str, Any]:
    """Train an agent, write the run into `folder`, and return what `summary.json` holds.

    Each callback is called as `f(row, run)` with every row of metrics.
    Raises `InputError`, before anything is written, if the config cannot work or the folder
    holds a run. Ctrl-C and SIGTERM save the run and then raise `KeyboardInterrupt`.
    """
    called = Callbacks(config, callbacks)
    config = called.noted_in(config)
    with quiet(config.log.quiet), ranks.joined(), open_trainer(config) as trainer:
        load_first_weights(trainer.agent, config)
        with closing(folder_kind().create(Path(folder).expanduser())) as run:
            return run_to_end(trainer, Recorder(trainer, run, called))


def run_to_end(trainer: Trainer, recorder: Recorder) -> dict[str, Any]:
    """Train and evaluate, from step 0 or from where a checkpoint has put the two."""
    config, folder = trainer.config, recorder.folder
    keep_freed_memory()

    def conclude(status: str) -> dict[str, Any]:
        summary = recorder.save_summary(status)
        say(console.describe_result(summary, folder.path, config.eval.max_episode_steps))
        console.warn_if_quiet(summary["findings"])
        return summary

    try:
        with StopRequest() as stop:
            folder.begin(config.model_dump(mode="json"), trainer.steps)
            say(console.describe_start(config, trainer.scores.target, trainer.steps, folder.path))
            _learn(trainer, recorder, stop)
            stop.raise_if_set()
            recorder.warn_of_unseen_info()
            pauses.evaluate_at_end(trainer, recorder, stop)
            return ranks.gathered(conclude("finished"))[0]  # no rank goes on before all is written
    except KeyboardInterrupt:
        conclude("interrupted")
        raise
    except (Exception, SystemExit) as error:
        if recorder.saved_at >= 0:
            error.add_note(f"{folder.path} keeps its checkpoint from step {recorder.saved_at:,}.")
        with suppress(TrainingError):  # a full disk must not hide the first error
            recorder.save_summary("failed")
        if isinstance(error, SystemExit) and not error.code:  # it would pass for success
            raise TrainingError(f"Some code called sys.exit({error.code!r}) in the run.") from error
        raise


def _learn(trainer: Trainer, recorder: Recorder, stop: StopRequest) -> None:
    with closing(Progress()) as progress:
        recorder.save_checkpoints(again=trainer.update_temperature())
        trainer.stopwatch.start()
        while not (trainer.done or _is_stopping(stop)):
            progress.tell(recorder.new_findings())
            if recorder.evaluation_due:
                progress.say(pauses.evaluate_in_training(trainer, recorder, stop))
                continue
            if trainer.scores.is_worth_confirming(trainer.steps):
                progress.say(pauses.try_to_confirm(trainer, recorder, stop))
                continue
            episodes, metrics = trainer.advance()
            recorder.record(episodes, metrics)
            progress.report(episodes, trainer.config.log.print_every_episodes)
            seconds = trainer.stopwatch.seconds
            progress.show(trainer.progress, trainer.steps, seconds, trainer.scores.mean)
            trainer.stopwatch.lap("recording")
        recorder.save_checkpoints(again=trainer.update_temperature())
        ranks.wait_for_all()  # torchrun kills the writer as soon as another rank has left


def _is_stopping(stop: StopRequest) -> bool:
    """A signal to one rank stops them all, after the same update."""
    if is_stopping := ranks.any_of(bool(stop)):
        stop.set()
    return is_stopping
