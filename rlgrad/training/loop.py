"""The one training loop, from a config to a finished run folder."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from rlgrad.config.keys import evaluation_changes, flatten
from rlgrad.config.schema import Config
from rlgrad.config.types import Summary
from rlgrad.envs.render import Video
from rlgrad.errors import TrainingError
from rlgrad.runs import console
from rlgrad.runs.console import Progress
from rlgrad.runs.folder import folder_kind
from rlgrad.runs.trust import remember
from rlgrad.system import distributed
from rlgrad.system.processes import StopRequest
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.text import quiet, say, score_text
from rlgrad.system.torch_settings import keep_freed_memory
from rlgrad.training.agents import load_first_weights
from rlgrad.training.build import open_trainer
from rlgrad.training.callbacks import Callback, Callbacks
from rlgrad.training.environments import second_env_fault
from rlgrad.training.evaluation import Evaluation, confirm, evaluate, standard_error
from rlgrad.training.recorder import Recorder
from rlgrad.training.trainer import Trainer

_MAX_RANDOM_EPISODES = 50


def train(
    config: Config, folder: str | os.PathLike[str], callbacks: Iterable[Callback] = ()
) -> Summary:
    """Train an agent, write the run into `folder`, and return what `summary.json` holds.

    Each callback is called as `f(row, run)` with every row of metrics.
    Raises `InputError`, before anything is written, if the config cannot work or the folder
    holds a run. Ctrl-C and SIGTERM save the run and then raise `KeyboardInterrupt`.
    """
    called = Callbacks(config, callbacks)
    with quiet(config.log.quiet), distributed.joined(), open_trainer(config) as trainer:
        load_first_weights(trainer.agent, config)
        with closing(folder_kind().create(Path(folder).expanduser())) as run:
            return run_to_end(trainer, Recorder(trainer, run, called))


def run_to_end(trainer: Trainer, recorder: Recorder) -> Summary:
    """Train and evaluate, from step 0 or from where a checkpoint has put the two."""
    config = trainer.config
    folder = recorder.folder
    keep_freed_memory()

    def conclude(status: str) -> Summary:
        summary = recorder.save_summary(status)
        say(console.describe_result(summary, folder.path, config.eval.max_episode_steps))
        console.warn_if_quiet(summary["findings"])
        return summary

    try:
        with StopRequest() as stop:
            remember(config)
            folder.begin(config.model_dump(mode="json"), trainer.steps)
            say(console.describe_start(config, trainer.scores.target, trainer.steps, folder.path))
            _learn(trainer, recorder, stop)
            stop.raise_if_set()
            recorder.warn_of_unseen_info()
            evaluate_at_end(trainer, recorder, stop)
            # No rank goes on before all is written.
            return distributed.all_gather(conclude("finished"))[0]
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
                progress.say(evaluate_in_training(trainer, recorder, stop))
                continue
            if trainer.stop_rule.wants_confirmation(trainer.steps):
                progress.say(try_to_confirm(trainer, recorder, stop))
                continue
            episodes, metrics = trainer.advance()
            recorder.record(episodes, metrics)
            progress.report(episodes, trainer.config.log.print_every_episodes)
            seconds = trainer.stopwatch.seconds
            rule = trainer.stop_rule
            done = rule.nearness(trainer.steps)
            progress.show(done, trainer.steps, seconds, trainer.scores.mean, rule.target)
            trainer.stopwatch.lap("recording")
        recorder.save_checkpoints(again=trainer.update_temperature())
        distributed.barrier()  # torchrun kills the writer as soon as another rank has left


def _is_stopping(stop: StopRequest) -> bool:
    """A signal to one rank stops them all, after the same update."""
    if is_stopping := distributed.any_of(bool(stop)):
        stop.set()
    return is_stopping


def evaluate_in_training(trainer: Trainer, recorder: Recorder, stop: StopRequest) -> str:
    mean = _evaluate(trainer, recorder, stop, final=False).mean
    trainer.stopwatch.lap("evaluation")
    return f"Evaluation at {trainer.steps:,} steps: mean {score_text(mean)}"


def evaluate_at_end(trainer: Trainer, recorder: Recorder, stop: StopRequest) -> None:
    # A callback may still call the environments, unless they have to make room.
    if not recorder.callbacks or second_env_fault(trainer.config, trainer.collector.envs):
        trainer.collector.envs.close()
    if episodes := trainer.config.eval.episodes:
        say(f"Evaluating on {console.fresh_episodes(episodes)}...")
        final = _evaluate(trainer, recorder, stop, final=True)
        _measure_random_play(trainer, recorder, stop, final)
        _check_best(trainer, recorder, stop, final)
    elif recorder.evaluation_due:
        _evaluate(trainer, recorder, stop, final=False)


def _evaluate(trainer: Trainer, recorder: Recorder, stop: StopRequest, final: bool) -> Evaluation:
    config = trainer.config
    if not final:  # those that pick `best.pt` play other episodes than the one that is reported
        settings = config.eval.changed(episodes=config.eval.episodes_in_training, seed=None)
        seed = derive_seed(config.seed, Stream.EVAL_IN_TRAINING)
        config = config.changed(eval=settings, seed=seed)
    video = Video(config.eval.video_steps)
    recorder.save_checkpoints()  # so that a signal need not wait for the evaluation
    with stop.at_once():
        evaluation = evaluate(trainer.agent, config, [video] if config.eval.video else [])
        gif = video.gif() if video else None
    recorder.record_evaluation(evaluation, gif, final)
    return evaluation


def try_to_confirm(trainer: Trainer, recorder: Recorder, stop: StopRequest) -> str:
    assert trainer.scores.target is not None
    recorder.save_checkpoints()  # a run that is stopped meanwhile plays the same episodes again
    with stop.at_once():
        verdict = confirm(trainer.agent, trainer.config, trainer.scores.target, trainer.steps)
    trainer.stopwatch.lap("evaluation")
    verdict = distributed.all_gather(verdict)[0]  # all ranks must stop together
    recorder.record_confirmation(verdict)
    return console.describe_confirmation(verdict.is_confirmed, verdict.scores, trainer.steps)


def _measure_random_play(
    trainer: Trainer, recorder: Recorder, stop: StopRequest, final: Evaluation
) -> None:
    """For the findings. A run that has reached its target needs none of them."""
    config = trainer.config
    target = trainer.scores.target
    if not config.policy and (target is None or final.mean < target):
        settings = config.eval.changed(episodes=min(config.eval.episodes, _MAX_RANDOM_EPISODES))
        with stop.at_once():
            evaluation = evaluate(None, config.changed(eval=settings))
        recorder.evaluations["eval_random"] = evaluation.summary()


def _check_best(trainer: Trainer, recorder: Recorder, stop: StopRequest, final: Evaluation) -> None:
    best = recorder.best
    config = trainer.config
    if not config.eval.every_steps and evaluation_changes(flatten(config)):
        return  # the best score is then from another environment
    ceiling = final.mean + 2 * standard_error(final.returns)  # allows for bad luck
    if best.score is not None and best.score > ceiling and best.steps != trainer.steps:
        say("The final policy seems worse than best.pt, which now plays the same episodes...")
        trainer.agent.restore(best.saved)  # the final ones are saved already
        with stop.at_once():
            recorder.evaluations["eval_best"] = evaluate(trainer.agent, config).summary()
