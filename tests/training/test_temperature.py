"""`train.final_temperature`: the finished agent is surer of its actions than it was in training."""

import math
import signal
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rlgrad import InputError, make_config, resume, train
from rlgrad.nets.heads import apply_temperature, policy_head
from rlgrad.training.evaluation import Evaluator
from tests.helpers import checkpoint, same_weights
from tests.toy_envs import Bandit

SHORT = ("env.num_envs=1", "algo.horizon=10", "algo.epochs=2", "optimizer.lr=3e-3")
SHORT += ("optimizer.schedule=constant", "train.total_steps=40", "eval.episodes=2")
SHORT += ("eval.greedy=false",)
COLD = "train.final_temperature=0.25"


def weights(run, name="last"):
    return checkpoint(run, name)["agent"]


def test_half_the_temperature_squares_the_odds():
    head = policy_head(1, Discrete(2), std=1, scaled=False)
    head.logits.weight.data = torch.tensor([[math.log(2)], [0]])
    head.logits.bias.data = torch.tensor([math.log(1.5), 0])
    apply_temperature(head, 0.5)
    first = head(torch.ones(1, 1), None).log_prob(torch.tensor([0]))
    assert first.exp().item() == pytest.approx(0.9)  # from 3:1 to 9:1


def test_a_quarter_of_it_halves_a_gaussians_deviation():
    head = policy_head(1, Box(-np.inf, np.inf, (1,)), std=0.6, scaled=False)
    apply_temperature(head, 0.25)
    assert head.log_std.exp().item() == pytest.approx(0.3)


def test_it_is_stored_once_and_an_extended_run_goes_on_without_it(tmp_path):
    plain, cold = tmp_path / "plain", tmp_path / "cold"
    train(make_config(*SHORT, env=Bandit), plain)
    train(make_config(*SHORT, COLD, env=Bandit), cold)
    for steps in (40, 80):
        for run in (plain, cold):
            resume(run, f"train.total_steps={steps}", "eval.episodes=3")
        expected = {k: v * 4 if "policy_head" in k else v for k, v in weights(plain).items()}
        assert same_weights(weights(cold), expected)
    resume(plain, COLD)
    assert same_weights(weights(plain), weights(cold))


def test_a_confirmation_plays_the_weights_that_the_run_ends_with(tmp_path):
    played, play = [], Evaluator.play

    def watched(self, agent, *others, **options):
        played.append({key: value.clone() for key, value in agent.state_dict().items()})
        return play(self, agent, *others, **options)

    stop = ("train.stop_when_solved=confirmed", "env.target_score=0.9", "train.total_steps=2000")
    with mock.patch.object(Evaluator, "play", watched):
        assert train(make_config(*SHORT, COLD, *stop, env=Bandit), tmp_path)["solved"]
    assert same_weights(played[-1], weights(tmp_path))
    assert same_weights(played[-1], weights(tmp_path, "best"))
    assert checkpoint(tmp_path)["temperature"] == 0.25


def test_an_interrupted_run_stays_as_it_trains(tmp_path):
    def interrupt(row, run):
        if run.steps == 20:
            signal.raise_signal(signal.SIGINT)

    config = make_config(*SHORT, COLD, "log.every_steps=1", env=Bandit)
    train(config, tmp_path / "a")
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "b", [interrupt])
    assert checkpoint(tmp_path / "b")["temperature"] == 1
    resume(tmp_path / "b")
    assert same_weights(weights(tmp_path / "a"), weights(tmp_path / "b"))


@pytest.mark.parametrize("value", [0, 2, "nan"])
def test_its_range(value):
    with pytest.raises(InputError, match=r"train\.final_temperature"):
        make_config(f"train.final_temperature={value}")
