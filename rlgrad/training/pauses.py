"""The pauses in which a run's policy is scored: evaluations, confirmations and the last check."""

from rlgrad.config.eval_env import evaluation_changes
from rlgrad.config.keys import flatten
from rlgrad.envs.film import Film
from rlgrad.runs import console
from rlgrad.system import ranks
from rlgrad.system.output import say
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.signals import StopRequest
from rlgrad.system.text import score_text
from rlgrad.training.confirm import confirm, standard_error
from rlgrad.training.environments import second_copy_fault
from rlgrad.training.evaluate import Evaluation, evaluate
from rlgrad.training.record import Recorder
from rlgrad.training.trainer import Trainer


def evaluate_in_training(trainer: Trainer, recorder: Recorder, stop: StopRequest) -> str:
    mean = _evaluate(trainer, recorder, stop, final=False).mean
    trainer.stopwatch.lap("evaluation")
    return f"Evaluation at {trainer.steps:,} steps: mean {score_text(mean)}"


def evaluate_at_end(trainer: Trainer, recorder: Recorder, stop: StopRequest) -> None:
    # A callback may still call the environments, unless they have to make room.
    if not recorder.callbacks or second_copy_fault(trainer.config, trainer.collector.envs):
        trainer.collector.envs.close()
    if episodes := trainer.config.eval.episodes:
        say(f"Evaluating on {console.fresh_episodes(episodes)}...")
        _check_best(trainer, recorder, stop, _evaluate(trainer, recorder, stop, final=True))
    elif recorder.evaluation_due:
        _evaluate(trainer, recorder, stop, final=False)


def _evaluate(trainer: Trainer, recorder: Recorder, stop: StopRequest, final: bool) -> Evaluation:
    config = trainer.config
    if not final:  # those that pick `best.pt` play other episodes than the one that is reported
        settings = config.eval.changed(episodes=config.eval.episodes_in_training)
        seed = derive_seed(config.seed, Stream.EVAL_IN_TRAINING)
        config = config.changed(eval=settings, seed=seed)
    films = [Film(config.eval.video_steps)] if config.eval.video else []
    recorder.save_checkpoints()  # so that a signal need not wait for the evaluation
    with stop.at_once():
        evaluation = evaluate(trainer.agent, config, films)
        gif = films[0].gif() if films else None
    recorder.record_evaluation(evaluation, gif, final)
    return evaluation


def try_to_confirm(trainer: Trainer, recorder: Recorder, stop: StopRequest) -> str:
    assert trainer.scores.target is not None
    recorder.save_checkpoints()  # a run that is stopped meanwhile plays the same episodes again
    with stop.at_once():
        verdict = confirm(trainer.agent, trainer.config, trainer.scores.target, trainer.steps)
    trainer.stopwatch.lap("evaluation")
    verdict = ranks.gathered(verdict)[0]  # all ranks must stop together, whatever their hardware
    recorder.record_confirmation(verdict)
    return console.describe_confirmation(verdict.is_confirmed, verdict.scores, trainer.steps)


def _check_best(trainer: Trainer, recorder: Recorder, stop: StopRequest, final: Evaluation) -> None:
    best, config = recorder.best, trainer.config
    if not config.eval.every_steps and evaluation_changes(flatten(config)):
        return  # the best score is then from another environment
    ceiling = final.mean + 2 * standard_error(final.returns)  # allows for bad luck
    if best.score is not None and best.score > ceiling and best.steps != trainer.steps:
        say("The final policy seems worse than best.pt, which now plays the same episodes...")
        trainer.agent.restore(best.saved)  # the final ones are saved already
        with stop.at_once():
            recorder.record_best_evaluation(evaluate(trainer.agent, trainer.config))
