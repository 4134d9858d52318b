"""`constraints.KEY=LIMIT`"""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlgrad import InputError, make_config, resume, train
from rlgrad.algos.constraints import Multiplier
from rlgrad.frontend.arguments import read_command
from rlgrad.frontend.sweeping import Composer
from rlgrad.training.best_weights import BestWeights
from rlgrad.training.evaluation import Evaluation
from rlgrad.training.way_to_act import choose_way
from tests.helpers import assert_same_run, open_trainer, rows


class Offers(gym.Env):
    """Ten offers, each worth a uniform number. Accepting one gains that, and costs 1.

    So with a share q of them accepted, the best return is 10 * (q - q^2 / 2).
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, reward_unit=1.0, cost_unit=1.0, key="wear"):
        self.reward_unit, self.cost_unit, self.key = reward_unit, cost_unit, key

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def draw(self):
        self.worth = self.np_random.random(1, np.float32)
        return self.worth

    def step(self, action):
        self.steps += 1
        reward = float(action * self.worth[0]) * self.reward_unit
        info = {self.key: float(action) * self.cost_unit}
        return self.draw(), reward, self.steps == 10, False, info


SHORT = ("constraints.wear=0.1", "algo.horizon=10", "optimizer.schedule=constant")
SHORT += ("log.every_steps=1",)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_multiplier_settles_where_the_limit_is_met_in_any_units(unit):
    multiplier, rng, values = Multiplier(), np.random.default_rng(0), []
    for _ in range(400):
        cost = 4 / (1 + multiplier.value) + rng.normal(0, 0.05)
        multiplier.update(unit * (cost - 0.5))
        values.append(multiplier.value)
    assert np.mean(values[200:]) == pytest.approx(7, rel=0.1)


@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_a_noisy_cost_settles_further_inside_its_limit(noise):
    multiplier, rng, costs = Multiplier(), np.random.default_rng(0), []
    for _ in range(3000):
        costs.append(4 / (1 + multiplier.value))
        multiplier.update(costs[-1] + rng.normal(0, noise) - 0.5)
    # The 0.8 expectile of a normal distribution lies 0.549 deviations above its mean.
    assert 0.5 - np.mean(costs[1000:]) == pytest.approx(0.549 * noise, rel=0.25)


@pytest.mark.parametrize(("wear", "is_greedy"), [([0.0, 0.0, 0.25], False), ([0.08] * 3, True)])
def test_a_way_to_act_that_may_well_break_a_limit_is_not_chosen(wear, is_greedy):
    class Trial:
        def evaluate(self, agent, config):
            score, costs = (2, wear) if agent.greedy else (1, [0.05] * 3)
            return Evaluation([score] * 3, 0, {"wear": costs}, limits=config.constraints)

    with open_trainer(make_config(*SHORT, env=Offers)) as trainer:
        assert choose_way(Trial(), trainer).greedy == is_greedy


def test_a_limit_takes_the_longer_view_wherever_it_is_written(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/warm.yaml").write_text("# @package _global_\nconstraints: {wear: 1}")
    ways = [
        ["constraints.wear=1"],
        [{"constraints": {"wear": 1}}],
        ["--config-dir", str(tmp_path), "experiment=warm"],
    ]
    assert [make_config(*way, env=Offers).algo.gamma for way in ways] == [0.996] * 3
    assert make_config(env=Offers).algo.gamma == 0.993
    assert make_config("constraints.wear=1", "algo.gamma=0.9", env=Offers).algo.gamma == 0.9


def test_a_sweeps_job_has_the_longer_view_only_if_it_has_a_limit_itself(tmp_path):
    composer = Composer(read_command(["env=pendulum", "constraints.wear=1,2"]))
    jobs = [["env=pendulum"], ["env=pendulum", "constraints.wear=2"]]
    in_sweep = [composer.config(read_command(job).arguments, 0, tmp_path)[0] for job in jobs]
    assert [config.algo.gamma for config in in_sweep] == [0.993, 0.996]


def test_a_limit_logs_its_key():
    config = make_config("constraints.cold=1", "constraints.cost=25", "constraints.a.b=2")
    assert config.env.log_info == {"cold": "mean", "cost": "sum", "a.b": "mean"}
    assert (
        make_config("constraints.cold=1", "env.log_info.cold=last").env.log_info["cold"] == "last"
    )


def test_the_summary_has_each_limit_with_its_interval():
    result = Evaluation([0, 0, 0], 0, {"wear": [1, 2, 3]}, limits={"wear": 1.5}).summary()
    margin = 4.3027 / math.sqrt(3)
    interval = pytest.approx([2 - margin, 2 + margin], abs=1e-4)
    assert result["constraints"] == {
        "wear": {"limit": 1.5, "mean": 2, "ci": interval, "met": False}
    }


def test_best_weights_are_first_within_the_limits():
    with open_trainer(make_config(*SHORT, env=Offers)) as trainer:
        best, taken = BestWeights(trainer.finished, None), []
        for step, offer in enumerate([(9, 2.0), (5, 1.0), (1, 0.0), (9, 0.1), (2, 0.0)]):
            best.offer(*offer, step)
            taken.append(best.steps)
    assert taken == [0, 1, 2, 2, 4]


@pytest.mark.parametrize("algo", ["algo=ppo", "algo=reinforce algo.episodes_per_update=null"])
def test_it_is_resumed_exactly(algo, tmp_path):
    settings = (*algo.split(), *SHORT, "algo.horizon=7", "eval.episodes=0")
    train(make_config(*settings, "train.total_steps=224", env=Offers), tmp_path / "a")
    train(make_config(*settings, "train.total_steps=112", env=Offers), tmp_path / "b")
    resume(tmp_path / "b", "train.total_steps=224")
    assert_same_run(tmp_path / "a", tmp_path / "b")
    first, *_, last = rows(tmp_path / "a", "constraint/wear/multiplier")
    assert last["constraint/wear/multiplier"] > first["constraint/wear/multiplier"]


def test_a_limit_that_is_not_met_is_told(tmp_path, capsys):
    train(make_config(*SHORT, "train.total_steps=80", "eval.greedy=false", env=Offers), tmp_path)
    assert "so its limit of 0.1 is NOT met" in capsys.readouterr().out


def test_a_limit_on_a_key_that_is_never_reported_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"constraints\.waer: no step's info held waer"):
        train(make_config("constraints.waer=0.1", "train.total_steps=4096", env=Offers), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 104))
def test_the_best_score_within_the_limit_is_nearly_reached(seed, tmp_path):
    rng = np.random.default_rng(seed)
    share = rng.uniform(0.15, 0.7)
    reward_unit, cost_unit = 10 ** rng.uniform(-3, 3, 2)
    key, steps = [("wear", 1), ("cost", 10)][seed % 2]  # a mean, and a sum
    limit = steps * share * cost_unit
    settings = {
        "env.kwargs": {"reward_unit": reward_unit, "cost_unit": cost_unit, "key": key},
        f"constraints.{key}": limit,
    }
    budget = ("train.total_steps=60k", "eval.episodes=400", f"seed={seed}")
    result = train(make_config(*budget, settings, env=Offers), tmp_path)["eval"]
    assert result["constraints"][key]["ci"][0] <= limit
    assert result["mean"] >= 0.9 * reward_unit * 10 * (share - share**2 / 2)
