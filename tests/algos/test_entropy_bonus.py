import math

import pytest

from rlgrad.config.keys import choices
from tests.helpers import collect, open_trainer, toy_config, update_gradient


@pytest.mark.parametrize("algo", choices("algo"))
@pytest.mark.parametrize(
    ("schedule", "weight"), [("constant", 0.4), ("linear", 0.1), ("score", 0.04)]
)
def test_the_bonus_follows_its_schedule(algo, schedule, weight):
    overrides = (f"algo={algo}", "algo.entropy_weight=0.4", f"algo.entropy_schedule={schedule}")
    with open_trainer(toy_config("Bandit", *overrides, "algo.horizon=2")) as trainer:
        trainer.learner.schedules.begin_update(0, 0.75, 0.75, score_progress=0.9)
        _, metrics = update_gradient(trainer, collect(trainer)[0])
    rest = metrics["loss/policy"] + 0.5 * metrics.get("loss/value", 0)
    assert rest - metrics["loss/total"] == pytest.approx(weight * math.log(2), rel=1e-4)


@pytest.mark.parametrize(("target", "weight"), [(1, 0), (2, 0.4), ("null", 0.4)])
def test_by_score_it_is_gone_once_the_episodes_reach_the_target(target, weight):
    overrides = ("algo.entropy_weight=0.4", "algo.entropy_schedule=score", "algo.value_weight=0")
    config = toy_config("Counter", *overrides, f"env.target_score={target}", length=1)
    with open_trainer(config) as trainer:
        _, metrics = trainer.advance()
    bonus = metrics["loss/policy"] - metrics["loss/total"]
    assert bonus == pytest.approx(weight * metrics["train/entropy"], abs=1e-6)
