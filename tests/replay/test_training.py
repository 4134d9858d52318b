"""Replays in whole runs on a CPU: the same results, exact resuming, and `--explain`."""

import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from rlgrad import make_config, resume, train
from rlgrad.algos import PPO
from rlgrad.replay import replayer
from rlgrad.training import evaluation
from rlgrad.training.check import replay_lines
from tests.helpers import assert_same_run, checkpoint, open_trainer
from tests.research_envs import Aim, Predicting
from tests.training.test_resume import stop_after

ROLLOUT = 16
SMALL = ("env.num_envs=2", "algo.horizon=8", "network.hidden=[8]", "env.processes=1")
SMALL += (f"train.total_steps={6 * ROLLOUT}", "eval.episodes=0", "log.quiet=true")
STEPS = ("algo.epochs=2", "algo.minibatch_size=8", "algo.clip_schedule=linear")
PENDULUM = ("env=Pendulum-v1", *STEPS, "train.max_episode_steps=5")
LEARNING = {"acting", "the targets", "the gradient step"}


@pytest.fixture(autouse=True)
def early_start(monkeypatch):
    monkeypatch.setattr(replayer, "FIRST_STEP", 2 * ROLLOUT)


class Noisy(nn.Sequential):
    def __init__(self, space, hidden, activation):
        super().__init__(nn.Linear(3, 8), nn.Dropout(0.2), nn.LayerNorm(8), nn.GELU())


@dataclass(frozen=True, kw_only=True)
class Scheduled(PPO):
    def auxiliary_loss(self, rollout, indices, learner):
        return learner.scheduled(0.3, "linear") * learner.features.square().mean()


@dataclass(frozen=True, kw_only=True)
class Late(PPO):
    """It reads a Python number, which changes only in the second half of a run."""

    def auxiliary_loss(self, rollout, indices, learner):
        return max(0.5, learner.progress) * learner.features.square().mean()


@dataclass(frozen=True, kw_only=True)
class Sorting(PPO):
    def surrogate(self, ratios, advantages, clip):
        return -(ratios * advantages).sort().values[1:].mean()


def trained(*settings, env=None, after_update=None):
    with open_trainer(make_config(*SMALL, *settings, env=env)) as trainer:
        while not trainer.done:
            metrics = trainer.advance()[1]
            if after_update:
                after_update(trainer)
    functions = trainer.replayer.functions
    replayed = {
        name for name in functions if functions[name].replays and not functions[name].reason
    }
    return (trainer.learner.networks.state_dict(), metrics), replayed


@pytest.mark.parametrize(
    ("settings", "env", "expected"),
    [
        ([*PENDULUM, "algo.kl_weight=1", "algo.refresh_advantages=exact"], None, LEARNING),
        (
            ["env=cartpole", *STEPS, "optimizer=rmsprop", "algo.value_loss=smooth_l1"],
            None,
            LEARNING,
        ),
        ([*STEPS, {"algo._target_": Predicting}], Aim, LEARNING),
        ([*STEPS, "env.frame_stack=2"], Aim, LEARNING),
        ([*PENDULUM, {"network._target_": Noisy}], None, LEARNING),
        ([*PENDULUM, {"algo._target_": Late}], None, {"acting", "the targets"}),
        ([*PENDULUM, "algo.max_kl=1"], None, {"acting", "the targets"}),
        ([*PENDULUM, "network=gru"], None, {"acting", "the targets"}),
        ([*PENDULUM, "network=transformer"], None, {"acting", "the targets"}),
        ([*STEPS, "network=lstm"], Aim, {"acting", "the targets"}),
        (["env=cartpole", "algo=a2c"], None, {"acting", "the gradient step"}),
        (["algo=reinforce"], Aim, {"acting"}),
    ],
    ids=[
        *("numbers", "choices", "a head and masks", "a stack", "a user's network"),
        *("a changing value", "max_kl", "gru", "transformer", "lstm", "a2c", "reinforce"),
    ],
)
def test_a_replayed_run_is_the_plain_one_but_for_rounding(settings, env, expected):
    result, replayed = trained(*settings, env=env)
    plain, none = trained(*settings, "device.replay=false", env=env)
    torch.testing.assert_close(result, plain, atol=1e-4, rtol=1e-3)
    assert (replayed & LEARNING, none) == (expected, set())


def test_a_replay_follows_a_callback_that_replaces_or_freezes_weights():
    def meddle(trainer):
        head = trainer.agent.policy_head
        if trainer.steps == 4 * ROLLOUT:
            head.log_std.data = head.log_std.data - 1
        if trainer.steps == 5 * ROLLOUT:
            head.mean.requires_grad_(False)

    result, replayed = trained(*PENDULUM, after_update=meddle)
    plain, _ = trained(*PENDULUM, "device.replay=false", after_update=meddle)
    torch.testing.assert_close(result, plain, atol=1e-4, rtol=1e-3)
    assert replayed >= LEARNING


@pytest.mark.parametrize("algorithm", [PPO, Scheduled, Late])
def test_a_run_resumes_exactly_before_at_and_after_the_start_of_replay(algorithm, tmp_path):
    settings = (*SMALL, *PENDULUM, "checkpoint.every_steps=1", {"algo._target_": algorithm})
    config = make_config(*settings)
    train(config, tmp_path / "whole")
    saved = checkpoint(tmp_path / "whole")["ranks"][0]["replay"]
    assert all(saved["digests"]["the gradient step"].values())
    assert bool(saved["refusals"]) == (algorithm is Late)
    for updates in range(1, 6) if algorithm is PPO else (3, 4):
        stop_after(updates, config, tmp_path / str(updates))
        resume(tmp_path / str(updates))
        assert_same_run(tmp_path / "whole", tmp_path / str(updates))


def test_a_long_evaluation_is_replayed(monkeypatch):
    made = []
    build = evaluation.build_replayer
    monkeypatch.setattr(evaluation, "build_replayer", lambda *x: made.append(build(*x)) or made[-1])
    returns = []
    for mode in ("auto", "false"):
        settings = ("eval.episodes=4", "eval.greedy=false", f"device.replay={mode}")
        with open_trainer(make_config(*SMALL, "env=Pendulum-v1", *settings)) as trainer:
            returns.append(evaluation.evaluate(trainer.agent, trainer.config).returns)
    assert [bool(each.functions["acting"].replays) for each in made] == [True, False]
    assert returns[0] == pytest.approx(returns[1], rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ([], "Replayed: acting"),
        (["algo.max_kl=0.1"], "Not replayed: the gradient step: algo.max_kl"),
        ([{"algo._target_": Sorting}], "Not replayed: the gradient step: torch's sort"),
        (["device.replay=false"], "Replayed: nothing: device.replay is off"),
    ],
)
def test_a_user_is_told_what_is_replayed_and_why_the_rest_is_not(settings, line):
    lines = replay_lines(make_config("env=cartpole", *settings))
    assert any(f"{label}: {text}".startswith(line) for label, text in lines)


@pytest.mark.slow
def test_a_run_imports_no_compiler_and_a_short_one_no_runtime(tmp_path):
    code = """if True:
        import sys, rlgrad
        for steps in (2000, 5000):
            config = rlgrad.make_config("env=cartpole", "eval.episodes=0", "log.quiet=true",
                                        "algo.epochs=1", f"train.total_steps={steps}")
            rlgrad.train(config, f"{sys.argv[1]}/{steps}")
            print(*(name in sys.modules for name in ("onnxruntime", "torch._dynamo", "onnx")))
    """
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    assert output.splitlines() == ["False False False", "True False False"]
