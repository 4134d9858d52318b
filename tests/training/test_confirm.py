import os
import re
import signal
from unittest import mock

import pytest

from rlgrad import InputError, make_config, resume, train
from rlgrad.cli.train import main
from rlgrad.envs.host.subproc import SubprocEnvs
from rlgrad.training import scoring
from rlgrad.training.confirmation import confirm
from rlgrad.training.evaluation import Evaluator
from tests.helpers import (
    SHORT_PONG,
    assert_same_run,
    checkpoint,
    open_trainer,
    same_weights,
    summary,
    toy_config,
)
from tests.toy_envs import Bandit, Counter

CONFIRMED = ("train.stop_when_solved=confirmed", "env.num_envs=1", "algo.horizon=10")
CONFIRMED += ("eval.greedy=false",)
SHORT = (*CONFIRMED, "algo.epochs=1", "train.total_steps=100", "env.target_score=18")


def scripted(fresh_scores, seeds=None):
    """One-step episodes. Those of training pay 21, and those of any later environment as given."""
    made, fresh = [], iter(fresh_scores)

    class Scripted(Counter):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                made.append(self)
                (seeds if seeds is not None else []).append(seed)
            return super().reset(seed=seed)

        def step(self, action):
            return self.buffer, 21 if self is made[0] else next(fresh, 21), True, False, {}

    return Scripted


@pytest.mark.parametrize(
    ("fresh", "steps", "played"),
    [
        ([], 10, 20),
        ([17], 20, 1 + 20),  # it gives up at the first
        ([21, 21, -21], 40, 3 + 20),
        ([21] * 19 + [-21], 170, 20 + 20),  # a mean of 18.9, but too unsure
        ([21, 21, 15], 40, 3 + 20),  # a mean of 19, less 4 * 3.46 / sqrt(20)
        ([21, 19, 20], 10, 20),  # a mean of 20, less 4 * 1.41 / sqrt(20) at most
        ([21] * 19 + [17], 10, 20),
    ],
)
def test_fresh_episodes_decide_when_the_run_ends(fresh, steps, played, tmp_path):
    result = train(make_config(*SHORT, "train.total_steps=200", env=scripted(fresh)), tmp_path)
    assert result["steps"] == result["solved"]["steps"] == checkpoint(tmp_path)["steps"] == steps
    assert result["solved"]["confirmation_steps"] == played
    assert (result["status"], result["eval"]["episodes"]) == ("finished", 20)


@pytest.mark.parametrize(
    ("reward", "steps", "rounds"), [(0, 2 * 5, [2]), (4, 20 * 5, [2, 6, 8, 4])], ids=["lost", "won"]
)
def test_two_environments_begin_and_the_others_follow(reward, steps, rounds, monkeypatch):
    config = toy_config("Counter", "env.num_envs=16", length=5, reward=reward)
    active, step = [], SubprocEnvs.step

    def counted_step(self, actions, flags):
        active.append(int(flags.sum()))
        return step(self, actions, flags)

    monkeypatch.setattr(SubprocEnvs, "step", counted_step)
    with open_trainer(config) as trainer:
        verdict = confirm(Evaluator(), trainer.agent, config, target=18, at_step=0)
    assert (verdict.is_confirmed, verdict.steps, active[::5]) == (reward == 4, steps, rounds)


class Rally(Counter):
    """A game of 100 steps that can gain 21, and loses a point in every tenth step."""

    max_gain = 21

    def __init__(self):
        super().__init__(length=100)

    def step(self, action):
        obs, _, *others = super().step(action)
        self.rallies = getattr(self, "rallies", 0) + 1
        return obs, -float(self.rallies % 10 == 0), *others


def test_it_gives_up_in_mid_game_and_the_progress_line_says_so(tmp_path, capsys, monkeypatch):
    config = make_config(*SHORT, "eval.episodes=0", env=Rally)
    with open_trainer(config) as trainer:
        result = confirm(Evaluator(), trainer.agent, config, target=18, at_step=0)
    assert result == (False, [17], 40, True)
    train(config, tmp_path)
    assert "finished agent at most 17.0" in capsys.readouterr().out


def test_the_progress_line_names_the_target_and_not_the_time_to_the_cap(tmp_path, capsys):
    train(make_config(*SHORT, env=scripted([])), tmp_path)
    assert re.search(
        r"^ 95% .* steps/s  until the finished agent scores 18$",
        capsys.readouterr().out,
        re.MULTILINE,
    )


def test_a_flattering_training_score_runs_to_the_cap_unsolved(tmp_path):
    result = train(make_config(*SHORT, env=scripted([0] * 99)), tmp_path)
    assert (result["steps"], result["solved"]) == (100, None)


def test_no_confirmation_shares_a_seed_with_another_or_with_the_evaluation(tmp_path):
    train(make_config(*SHORT, env=scripted([0, 0], seeds := [])), tmp_path)
    # Besides training's and that of a copy which is opened at the start: two failures, a success
    # and the evaluation. Random play is not needed. A failure has begun its next episode.
    assert len(seeds) == len(set(seeds)) == 2 + 2 * 2 + 20 + 20


def test_its_time_counts(tmp_path, monkeypatch):
    clock, play = [0.0], Evaluator.play

    def slow_play(*arguments, **options):
        clock[0] += 100
        return play(*arguments, **options)

    def now():
        clock[0] += 1e-3
        return clock[0]

    monkeypatch.setattr(Evaluator, "play", slow_play)
    monkeypatch.setattr("rlgrad.system.stopwatch.time", mock.Mock(perf_counter=now))
    result = train(make_config(*SHORT, env=scripted([0])), tmp_path)
    assert 200 < result["solved"]["seconds"] <= result["seconds"] + 0.01 < 201


LEARNING = (*CONFIRMED, "env.target_score=0.9", "optimizer.lr=3e-3", "train.total_steps=2000")
LEARNING += ("optimizer.schedule=constant", "algo.epochs=2")


def test_it_leaves_training_as_it_is_and_ends_with_the_confirmed_weights(tmp_path):
    steps = train(make_config(*LEARNING, env=Bandit), tmp_path / "a")["steps"]
    plain = ("train.stop_when_solved=false", f"train.total_steps={steps}")
    train(make_config(*LEARNING, *plain, env=Bandit), tmp_path / "b")
    assert steps < 2000
    assert same_weights(*(checkpoint(tmp_path / name)["agent"] for name in "ab"))


@pytest.mark.parametrize("stopped_in", [1, -1], ids=["a failing one", "the last"])
def test_a_run_stopped_during_a_confirmation_decides_the_same(stopped_in, tmp_path):
    config, play, calls = make_config(*LEARNING, env=Bandit), Evaluator.play, []
    with mock.patch.object(scoring, "confirm", wraps=confirm) as confirmations:
        alone = train(config, tmp_path / "a")
    tries = confirmations.call_count
    assert tries > 1

    def interrupted_play(*arguments, **options):
        calls.append(None)
        for episode in play(*arguments, **options):
            if len(calls) == (tries if stopped_in == -1 else 1):
                os.kill(os.getpid(), signal.SIGINT)
            yield episode

    with mock.patch.object(Evaluator, "play", interrupted_play), pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "b")
    assert summary(tmp_path / "b")["solved"] is None
    resumed = resume(tmp_path / "b")
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert resumed["solved"] | {"seconds": 0} == alone["solved"] | {"seconds": 0}
    assert resume(tmp_path / "b") == resumed


def test_it_needs_a_target(tmp_path):
    with pytest.raises(InputError, match=r"Add env\.target_score=NUMBER"):
        train(make_config(*CONFIRMED, env=Counter), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("overrides", "stop"),
    [
        ("", "confirmed"),
        ("network=nature_cnn", "confirmed"),
        ("train.total_steps=1e6", False),
        ("train.total_episodes=50", False),
        ("train.total_steps=1e6 train.stop_when_solved=confirmed", "confirmed"),
        ("train.stop_when_solved=true", True),
        ("algo=reinforce", "confirmed"),
        ("algo=gradient_scaling", "confirmed"),
        ("algo=reinforce train.total_steps=1M", False),
        ("algo=a2c", False),
        ("experiment=mine", False),
    ],
)
def test_it_is_pongs_default_unless_the_user_has_set_a_budget(overrides, stop, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("train: {total_steps: 1_000_000}")
    config = make_config("env=pong", f"--config-dir={tmp_path}", *overrides.split())
    assert config.train.stop_when_solved == stop


def test_the_first_line_says_which_applies(call, tmp_path):
    def first_line(*arguments):
        with mock.patch("rlgrad.training.loop._learn", side_effect=KeyboardInterrupt):
            output = call(*arguments, main=main)[1]
        return next(line for line in output.splitlines() if line.startswith("Training for"))

    pong, run = (*SHORT_PONG, "env.processes=1"), f"hydra.run.dir={tmp_path / 'run'}"
    assert "(until 16 fresh episodes confirm a score of 18)" in first_line(*pong, run)
    whole = "steps (the whole budget)"
    assert whole in first_line("-m", *pong, f"hydra.sweep.dir={tmp_path / 'sweep'}")
    assert whole in first_line(*pong, "env.target_score=null", f"{run}2")
    assert "at most" in first_line(f"resume={tmp_path / 'run'}")
    assert f"5,000 {whole}" in first_line(f"resume={tmp_path / 'run'}", "train.total_steps=5000")


def test_every_round_of_a_confirmation_is_shared_evenly_by_two_processes(monkeypatch):
    config = toy_config("Counter", "env.num_envs=16", length=5, reward=4)
    halves, step = [], SubprocEnvs.step

    def counted_step(self, actions, flags):
        halves.append([int(half.sum()) for half in flags.chunk(2)])
        return step(self, actions, flags)

    monkeypatch.setattr(SubprocEnvs, "step", counted_step)
    with open_trainer(config) as trainer:
        confirm(Evaluator(), trainer.agent, config, target=18, at_step=0)
    assert halves[::5] == [[1, 1], [3, 3], [4, 4], [2, 2]]
