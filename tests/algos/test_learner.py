import pytest
import torch
from torch import nn

from rlgrad import TrainingError, make_config
from rlgrad.algos.learner import Learner
from tests.helpers import collect, open_trainer, toy_config


def sgd_step(*overrides, gradient=(3.0, 4.0), progress=0.0):
    """The weights, which start at zero, and the reported norm after one step."""
    layer = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(layer.weight)
    config = make_config("optimizer=sgd", "optimizer.lr=1", *overrides)
    learner = Learner(layer, config.optimizer, seed=0)
    learner.begin_update(0, progress)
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
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    plain = ("optimizer.lr=1", "optimizer.momentum=0", "optimizer.max_grad_norm=null")
    learner = Learner(layer, make_config("optimizer=sgd", *plain).optimizer, seed=0)
    for gradient in (3.0, 4.0):
        learner.step(layer(torch.tensor([gradient])).sum())
    assert layer.weight.item() == -7


def test_a_gradient_that_is_not_finite_stops_the_run():
    with pytest.raises(TrainingError, match=r"diverged.*optimizer\.lr"):
        sgd_step(gradient=(float("nan"), 0.0))


def test_a_pass_visits_each_valid_sample_once_in_a_new_order():
    with open_trainer(toy_config("ShortOrLong", "algo.episodes_per_update=11")) as trainer:
        rollout, _ = collect(trainer)
    first, second = (
        torch.cat([indices for indices, _ in trainer.learner.minibatches(rollout, 7)]).tolist()
        for _ in range(2)
    )
    assert not rollout.valid.all()
    assert sorted(first) == rollout.valid.flatten().nonzero().flatten().tolist()
    assert first != second
