from statistics import fmean

import pytest
import torch

from rlgrad import make_config, train
from rlgrad.algos.gradient_noise import gradient_noise
from tests.helpers import (
    checkpoint,
    collect,
    open_trainer,
    rows,
    same_weights,
    toy_config,
    update_gradient,
)

ALGOS = ["ppo", "reinforce", "gradient_scaling"]


def mean_noise(config, batches):
    with open_trainer(config) as t:
        found = [gradient_noise(t.algorithm, collect(t)[0], t.learner, 8) for _ in range(batches)]
    return [fmean(row[f"gradient/{key}"] for row in found) for key in ("signal", "variance")]


# A 50:50 policy pulls a bandit. The gradient at the logits is (-1/2, 1/2) after the paying action
# and zero after the other. Its mean has a squared length of 1/8, and its variance is 1/8.
@pytest.mark.parametrize(
    ("overrides", "pulls"),
    [
        ("algo=reinforce algo.standardize=false algo.episodes_per_update=8", 8),
        ("algo=reinforce algo.standardize=false algo.episodes_per_update=19 env.num_envs=3", 19),
        ("algo=gradient_scaling algo.standardize=false algo.episodes_per_update=4", 4),
        ("algo=ppo algo.standardize_advantages=false algo.horizon=3 env.num_envs=4", 12),
    ],
)
def test_a_known_signal_and_variance(overrides, pulls):
    config = toy_config("Bandit", "network.hidden=[]", *overrides.split())
    signal, variance = mean_noise(config, batches=300)
    assert signal == pytest.approx(1 / 8, rel=0.15)
    assert variance == pytest.approx(1 / 8 / pulls, rel=0.1)


@pytest.mark.parametrize("episodes", ["16", "null"], ids=["by episode", "by environment"])
@pytest.mark.slow
def test_the_variance_is_that_between_whole_batches(episodes):
    overrides = ("algo=reinforce", "algo.standardize=false", "network.hidden=[]", "algo.horizon=8")
    config = toy_config("SmallMDP", *overrides, f"algo.episodes_per_update={episodes}")
    with open_trainer(config) as trainer:
        batches = [update_gradient(trainer, collect(trainer)[0])[0] for _ in range(400)]
    between = torch.stack(batches).var(0).sum().item()
    assert mean_noise(config, batches=100)[1] == pytest.approx(between, rel=0.2)


@pytest.mark.parametrize("algo", ALGOS)
def test_it_measures_the_gradient_that_the_update_follows(algo):
    overrides = [f"algo={algo}", "preset=none", "algo.entropy_weight=0"]
    overrides += ["algo.value_weight=0", "algo.minibatch_size=null"] * (algo == "ppo")
    with open_trainer(make_config(*overrides)) as trainer:
        rollout, _ = collect(trainer)
        noise = gradient_noise(trainer.algorithm, rollout, trainer.learner, 8)
        length = update_gradient(trainer, rollout)[0].square().sum().item()
    signal, variance = noise["gradient/signal"], noise["gradient/variance"]
    assert signal + variance == pytest.approx(length, rel=1e-3)
    assert noise["gradient/signal_to_noise"] == pytest.approx(signal / variance)


@pytest.mark.parametrize("algo", ALGOS)
def test_it_is_logged_and_does_not_change_training(algo, tmp_path):
    overrides = (f"algo={algo}", "train.total_steps=1500", "eval.episodes=0", "log.every_steps=1")
    train(make_config(*overrides), tmp_path / "off")
    train(make_config(*overrides, "diagnostics.gradient_noise=true"), tmp_path / "on")
    assert same_weights(checkpoint(tmp_path / "off")["agent"], checkpoint(tmp_path / "on")["agent"])
    assert rows(tmp_path / "on", "gradient/signal_to_noise")
    assert not rows(tmp_path / "off", "gradient/variance")
