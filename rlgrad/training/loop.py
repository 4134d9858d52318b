"""The one training loop, from a config to a finished run folder."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rlgrad.config.schema import Config
from rlgrad.config.types import Summary
from rlgrad.errors import TrainingError
from rlgrad.runs import console
from rlgrad.runs.console import Progress
from rlgrad.runs.folder import folder_kind
from rlgrad.runs.trust import remember
from rlgrad.system.ranks import join_ranks
from rlgrad.system.redaction import hiding
from rlgrad.system.text import quiet, say, score_text
from rlgrad.system.torch_settings import keep_freed_memory
from rlgrad.training import scoring
from rlgrad.training.agents import load_first_weights
from rlgrad.training.build import open_trainer
from rlgrad.training.callbacks import Callback, Callbacks
from rlgrad.training.open_run import OpenRun
from rlgrad.training.way_to_act import provisional_way


def train(
    config: Config,
    folder: str | os.PathLike[str],
    callbacks: Iterable[Callback] = (),
    *,
    origin: Mapping[str, Any] | None = None,
) -> Summary:
    """Train an agent, write the run into `folder`, and return what `summary.json` holds.

    Each callback is called as `f(row, run)` with every row of metrics.
    `origin` has the `command` and the typed `choices` of a run from the command line.
    Raises `InputError`, before anything is written, if the config cannot work or the folder
    holds a run. Ctrl-C and SIGTERM save the run and then raise `KeyboardInterrupt`.
    """
    with hiding(config.secrets), quiet(config.log.quiet):
        called = Callbacks(config, callbacks)
        with join_ranks() as ranks, open_trainer(config, ranks) as trainer:
            load_first_weights(trainer.agent, config)
            with closing(folder_kind(ranks).create(Path(folder).expanduser())) as claimed:
                return run_to_end(OpenRun(trainer, claimed, called, origin))


def run_to_end(run: OpenRun) -> Summary:
    """Train and evaluate, from step 0 or from a checkpoint, and return the summary."""
    config = run.config
    trainer = run.trainer
    path = run.folder.path
    keep_freed_memory()
    try:
        with run.stop, closing(run.evaluator):
            remember(config)
            run.folder.begin(config.model_dump(mode="json"), trainer.steps)
            say(console.describe_start(config, trainer.scores.target, trainer.steps, path))
            if config.policy:
                scoring.score_fixed_policy(run)
            else:
                _learn(run)
                run.stop.raise_if_set()
                run.recorder.warn_of_unseen_info()
                scoring.score_agent(run)
            # No rank goes on before all is written.
            return trainer.ranks.all_gather(_conclude(run, "finished"))[0]
    except KeyboardInterrupt:
        _conclude(run, "interrupted")
        raise
    except (Exception, SystemExit) as error:
        if run.checkpointer.saved_at >= 0:
            error.add_note(f"{path} keeps its checkpoint from step {run.checkpointer.saved_at:,}.")
        with suppress(TrainingError):  # a full disk must not hide the first error
            run.summarizer.save("failed")
        if isinstance(error, SystemExit) and not error.code:  # it would pass for success
            raise TrainingError(f"Some code called sys.exit({error.code!r}) in the run.") from error
        raise


def _learn(run: OpenRun) -> None:
    trainer = run.trainer
    with closing(Progress()) as progress:
        _save(run)
        trainer.stopwatch.start()
        while not (trainer.done or _is_stopping(run)):
            progress.tell(run.summarizer.new_findings())
            if run.recorder.is_evaluation_due:
                mean = score_text(scoring.evaluate_in_training(run).mean)
                trainer.stopwatch.lap("evaluation")
                progress.say(f"Evaluation at {trainer.steps:,} steps: mean {mean}")
            elif trainer.stop_rule.wants_confirmation(trainer.steps):
                if result := scoring.try_to_confirm(run):
                    progress.tested(result.scores, result.is_bound)
                    if result.is_confirmed:
                        progress.say(console.describe_confirmation(result.scores, trainer.steps))
            else:
                _advance(run, progress)
        _save(run)
        trainer.ranks.barrier()  # torchrun kills the writer as soon as another rank has left


def _advance(run: OpenRun, progress: Progress) -> None:
    """Make one update, and record it."""
    trainer = run.trainer
    config = run.config
    scores = trainer.scores
    episodes, metrics = trainer.advance()
    run.recorder.record_update(episodes, metrics)
    # Against itself, any policy scores about the same.
    if episodes and config.eval.every_steps is None and not trainer.collector.envs.is_competitive:
        window = config.checkpoint.best_window
        excess = scores.excess_of_last(window)
        run.checkpointer.best.offer(scores.mean_of_last(window), excess, trainer.steps)
    run.checkpointer.save_if_due(episodes)
    progress.report(episodes, config.log.print_every_episodes)
    goal = console.describe_goal(config, trainer.stop_rule.target)
    done = trainer.stop_rule.nearness(trainer.steps)
    progress.show(done, trainer.steps, trainer.stopwatch.seconds, scores.mean, goal)
    trainer.stopwatch.lap("recording")


def _save(run: OpenRun) -> None:
    """Save the run, and once it is done, with its final temperature."""
    if run.trainer.done:
        run.trainer.finished.acting = provisional_way(run.config)
    run.checkpointer.save()


def _is_stopping(run: OpenRun) -> bool:
    """Return whether any rank has had a signal, so that all stop after the same update."""
    if is_stopping := run.trainer.ranks.any_of(bool(run.stop)):
        run.stop.set()
    return is_stopping


def _conclude(run: OpenRun, status: str) -> Summary:
    summary = run.summarizer.save(status)
    say(console.describe_result(summary, run.folder.path, run.config.eval.max_episode_steps))
    console.warn_if_quiet(summary["findings"])
    return summary
