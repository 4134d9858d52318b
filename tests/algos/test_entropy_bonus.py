import math

import pytest

from rlgrad.config.files import choices
from tests.helpers import collect, open_trainer, toy_config, update_gradient


@pytest.mark.parametrize("algo", choices("algo"))
@pytest.mark.parametrize(("schedule", "weight"), [("constant", 0.4), ("linear", 0.1)])
def test_the_bonus_follows_its_schedule(algo, schedule, weight):
    overrides = (f"algo={algo}", "algo.entropy_weight=0.4", f"algo.entropy_schedule={schedule}")
    with open_trainer(toy_config("Bandit", *overrides, "algo.horizon=2")) as trainer:
        trainer.learner.schedule(0.75, steps=0)
        _, metrics = update_gradient(trainer, collect(trainer)[0])
    rest = metrics["loss/policy"] + 0.5 * metrics.get("loss/value", 0)
    assert rest - metrics["loss/total"] == pytest.approx(weight * math.log(2), rel=1e-4)
