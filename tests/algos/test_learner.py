import math
from collections import Counter

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from rlgrad import TrainingError, make_config, resume, train
from rlgrad.algos.learner import Learner
from rlgrad.config.schema import OptimizerConfig
from tests.helpers import assert_same_run, rollout_from, rows, toy_config


class Layer(nn.Linear):
    """As much of an agent as a learner needs."""

    device = torch.device("cpu")
    sequence_length = None


def sgd_step(*overrides, gradient=(3.0, 4.0), progress=0.0):
    """The weights, which start at zero, and the reported norm after one step."""
    layer = Layer(2, 1, bias=False)
    nn.init.zeros_(layer.weight)
    config = make_config("optimizer=sgd", "optimizer.lr=1", *overrides)
    learner = Learner(layer, config.optimizer, seed=0)
    learner.schedules.begin_update(0, progress, progress)
    norm = learner.step(layer(torch.tensor(gradient)).sum())
    return layer.weight.flatten().tolist(), norm.item()


@pytest.mark.parametrize(
    ("limit", "weights"), [(0.5, [-0.3, -0.4]), (9, [-3, -4]), ("null", [-3, -4])]
)
def test_gradient_clipping(limit, weights):
    assert sgd_step(f"optimizer.max_grad_norm={limit}") == (pytest.approx(weights), 5)


@pytest.mark.parametrize(("schedule", "rate"), [("linear", 0.25), ("constant", 1)])
def test_learning_rate_schedule(schedule, rate):
    weights, _ = sgd_step(f"optimizer.schedule={schedule}", gradient=(0.1, 0.0), progress=0.75)
    assert weights[0] == pytest.approx(-0.1 * rate)


def test_gradients_do_not_pile_up():
    layer = Layer(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    plain = ("optimizer.lr=1", "optimizer.momentum=0", "optimizer.max_grad_norm=null")
    learner = Learner(layer, make_config("optimizer=sgd", *plain).optimizer, seed=0)
    for gradient in (3.0, 4.0):
        learner.step(layer(torch.tensor([gradient])).sum())
    assert layer.weight.item() == -7


def test_a_gradient_that_is_not_finite_stops_the_run():
    with pytest.raises(TrainingError, match=r"diverged.*optimizer\.lr"):
        sgd_step(gradient=(float("nan"), 0.0))


@given(st.integers(1, 256), st.integers(1, 100))
@example(195, 64)
def test_a_pass_visits_each_valid_sample_in_minibatches_of_one_size(count, size):
    rollout = rollout_from([0] * 256, [0] * 256, valid=[i >= 256 - count for i in range(256)])
    network = Layer(1, 1)
    learner = Learner(network, OptimizerConfig(_target_="torch.optim.SGD", lr=1), seed=0)
    first, second = ([i for i, _ in learner.minibatches(rollout, size)] for _ in range(2))
    assert list(map(len, first)) == [min(size, count)] * math.ceil(count / size)
    visits = Counter(torch.cat(first).tolist())
    assert sorted(visits) == [*range(256 - count, 256)]
    assert max(visits.values()) <= 2
    assert count < 9 or not torch.equal(torch.cat(first), torch.cat(second))


def test_a_callback_that_zeroes_the_gradients_has_no_effect(tmp_path):
    config = toy_config("Bandit", "train.total_steps=64", "algo.horizon=2", "log.every_steps=1")
    train(config, tmp_path / "plain")
    train(config, tmp_path / "zeroed", [lambda row, run: run.agent.zero_grad()])
    assert_same_run(tmp_path / "plain", tmp_path / "zeroed")


def test_an_extended_run_raises_its_rate_no_faster_than_it_falls(tmp_path):
    settings = ("algo.horizon=1", "log.every_steps=1", "optimizer.lr=1e-3", "eval.episodes=0")
    train(toy_config("Bandit", "train.total_steps=64", *settings), tmp_path)
    resume(tmp_path, "train.total_steps=128")
    rates = [16_000 * row["train/learning_rate"] for row in rows(tmp_path, "loss/total")]
    assert rates == pytest.approx([16, 14, 12, 10, 8, 6, 4, 2, 3, 4, 5, 5, 4, 3, 2, 1])


@pytest.mark.parametrize("form", ["foreach=true", "fused=false"])
def test_a_chosen_form_of_the_optimizer_is_kept(form):
    config = make_config(f"+optimizer.{form}").optimizer
    defaults = Learner(Layer(1, 1), config, seed=0).optimizer.torch_optimizer.defaults
    assert defaults["foreach"]
    assert not defaults["fused"]
