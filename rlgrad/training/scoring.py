"""The evaluations of a run: during training, to confirm its target, and at its end."""

from statistics import fmean

from rlgrad.config.keys import evaluation_changes, flatten
from rlgrad.config.schema import Config
from rlgrad.envs.render import Video
from rlgrad.rollout.opponents import copy_of
from rlgrad.runs.console import fresh_episodes
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.text import say
from rlgrad.training.confirmation import Confirmation, confirm
from rlgrad.training.environments import second_env_fault
from rlgrad.training.evaluation import Evaluation, standard_error
from rlgrad.training.open_run import OpenRun
from rlgrad.training.way_to_act import choose_way, provisional_way, ways_to_act

_MAX_RANDOM_EPISODES = 50


def evaluate_in_training(run: OpenRun) -> Evaluation:
    """Evaluate on other episodes than the final ones, since these pick `best.pt`."""
    config = run.config
    settings = config.eval.changed(episodes=config.eval.episodes_in_training, seed=None)
    seed = derive_seed(config.seed, Stream.EVAL_IN_TRAINING)
    return _evaluate(run, config.changed(eval=settings, seed=seed))


def try_to_confirm(run: OpenRun) -> Confirmation | None:
    """Test the agent as it would play if the run ended here. A signal to stop gives None."""
    trainer = run.trainer
    assert trainer.scores.target is not None
    way = provisional_way(run.config)
    result = confirm(
        run.evaluator,
        trainer.finished.agent(way),
        run.config,
        trainer.scores.target,
        trainer.steps,
        is_stopping=lambda: bool(run.stop),
    )
    trainer.stopwatch.lap("evaluation")
    result = trainer.ranks.all_gather(result)[0]  # all ranks must stop together
    if result is None:  # a resumed run plays the same episodes again
        return None
    seconds = trainer.stopwatch.seconds
    trainer.stop_rule.add_confirmation(result.is_confirmed, result.steps, trainer.steps, seconds)
    if result.is_confirmed:
        trainer.finished.acting = way
        run.recorder.call_back()
        run.checkpointer.best.offer(fmean(result.scores), 0.0, trainer.steps)
        run.checkpointer.save(again=True)
    return result


def score_fixed_policy(run: OpenRun) -> None:
    """Evaluate the rule or the random play that `policy=` names."""
    run.checkpointer.save()
    _make_room(run)
    evaluation = _evaluate_finally(run)
    run.folder.log_level(run.config.train.total_steps, evaluation.mean)


def score_agent(run: OpenRun) -> None:
    """Choose how the finished agent acts, evaluate it, and compare it with what else there is."""
    _make_room(run)
    if not run.config.eval.episodes:
        if run.recorder.is_evaluation_due:
            evaluate_in_training(run)
        return
    if len(ways_to_act(run.config)) > 1:
        _choose_way(run)
    final = _evaluate_finally(run)
    _measure_random_play(run, final)
    _compare_with_best(run, final)


def _make_room(run: OpenRun) -> None:
    """Let the training environments stand in if no others open, or else close them."""
    envs = run.trainer.collector.envs
    if evaluation_changes(flatten(run.config)) or envs.is_self_play:
        if second_env_fault(run.config, envs):
            envs.close()
    elif not envs.is_stateless:
        run.evaluator.spare = envs


def _choose_way(run: OpenRun) -> None:
    trainer = run.trainer
    with run.stop.at_once():
        way = choose_way(run.evaluator, trainer)
    trainer.finished.acting = trainer.ranks.all_gather(way)[0]


def _evaluate_finally(run: OpenRun) -> Evaluation:
    say(f"Evaluating on {fresh_episodes(run.config.eval.episodes)}...")
    evaluation = _evaluate(run, run.config)
    run.summarizer.evaluations["eval"] = evaluation.summary()
    return evaluation


def _evaluate(run: OpenRun, config: Config) -> Evaluation:
    trainer = run.trainer
    video = Video(config.eval.video_steps)
    viewers = [video] if config.eval.video else []
    run.checkpointer.save()  # so that a signal need not wait for the evaluation
    with run.stop.at_once():
        evaluation = run.evaluator.evaluate(trainer.finished.agent(), config, viewers)
        gif = video.gif() if video else None
    run.recorder.record_evaluation(evaluation, gif)
    if config.eval.every_steps is not None:
        run.checkpointer.best.offer(evaluation.mean, evaluation.excess, trainer.steps)
        run.checkpointer.best.save(trainer.steps)
    was_done = trainer.done
    run.recorder.call_back()
    if trainer.done and not was_done:
        run.checkpointer.save(again=True)
    return evaluation


def _measure_random_play(run: OpenRun, final: Evaluation) -> None:
    """Score random play for the findings, which a run that has reached its target does not need."""
    config = run.config
    target = run.trainer.scores.target
    if target is None or final.mean < target:
        settings = config.eval.changed(episodes=min(config.eval.episodes, _MAX_RANDOM_EPISODES))
        with run.stop.at_once():
            evaluation = run.evaluator.evaluate(None, config.changed(eval=settings))
        run.summarizer.evaluations["eval_random"] = evaluation.summary()


def _compare_with_best(run: OpenRun, final: Evaluation) -> None:
    """Let `best.pt` play the same episodes if it may be the better agent."""
    best = run.checkpointer.best
    config = run.config
    if not config.eval.every_steps and evaluation_changes(flatten(config)):
        return  # the best score is then from another environment
    if best.score is None or best.steps == run.trainer.steps:
        return
    ceiling = final.mean + 2 * standard_error(final.returns)  # allows for bad luck
    if (-best.excess, best.score) > (-final.excess, ceiling):
        agent = copy_of(run.trainer.agent)
        agent.restore(best.saved)
        with run.stop.at_once():
            evaluation = run.evaluator.evaluate(agent, config)
        is_better = evaluation.merit > final.merit
        run.summarizer.evaluations["eval_best"] = evaluation.summary() | {"is_better": is_better}
