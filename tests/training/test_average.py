"""`train.average_weights`: the finished agent is a running average of the weights."""

import pytest
import torch

from rlgrad import load_agent, make_config, resume, train
from tests.helpers import assert_same_run, checkpoint, open_trainer, same_weights
from tests.toy_envs import Bandit

SHORT = ("algo.horizon=4", "optimizer.lr=0.01", "optimizer.schedule=constant", "eval.episodes=2")
SHORT += ("log.every_steps=1", "eval.greedy=false")
AVERAGE = "train.average_weights=0.25"


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_it_moves_a_quarter_of_the_way_in_each_update(algo):
    with open_trainer(make_config(*SHORT, AVERAGE, f"algo={algo}", env=Bandit)) as trainer:
        biases = []
        for _ in range(3):
            trainer.advance()
            biases.append(trainer.agent.policy_head.logits.bias.detach().clone())
        average = trainer.finished.agent().policy_head.logits.bias
    torch.testing.assert_close(average, (9 * biases[0] + 3 * biases[1] + 4 * biases[2]) / 16)
    assert not torch.allclose(average, biases[2])


def test_it_ships_and_leaves_training_as_it_is(tmp_path):
    train(make_config(*SHORT, "train.total_steps=128", env=Bandit), tmp_path / "plain")
    train(make_config(*SHORT, "train.total_steps=128", AVERAGE, env=Bandit), tmp_path / "mean")
    state = checkpoint(tmp_path / "mean")
    assert same_weights(state["trained"], checkpoint(tmp_path / "plain")["agent"])
    assert not same_weights(state["trained"], state["average"])
    assert same_weights(load_agent(tmp_path / "mean")._agent.state_dict(), state["average"])


def test_it_is_resumed_exactly_even_from_a_final_temperature(tmp_path):
    settings = (*SHORT, AVERAGE, "train.final_temperature=0.3", "eval.episodes=0")
    train(make_config(*settings, "train.total_steps=256", env=Bandit), tmp_path / "a")
    train(make_config(*settings, "train.total_steps=128", env=Bandit), tmp_path / "b")
    resume(tmp_path / "b", "train.total_steps=256")
    assert_same_run(tmp_path / "a", tmp_path / "b")
