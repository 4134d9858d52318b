import math

import pytest
import torch

from rlgrad import make_config
from tests.helpers import collect, finish, open_trainer, rollout_from, toy_config, update_gradient

ALGO = "algo=gradient_scaling"
PENDULUM = ("env=gym", "env.id=Pendulum-v1", "train.max_episode_steps=10")


@pytest.mark.parametrize(
    ("signal", "expected"),
    [("return", [1.5, 1, 2]), ("reward", [1, 0, 2]), ("advantage", [0.5, -1, 3])],
)
def test_the_signals_against_worked_values(signal, expected):
    config = make_config(ALGO, "algo.gamma=0.5", "algo.standardize=false", f"algo.signal={signal}")
    rollout = rollout_from([1, 0, 2], [0, 0, 1], values=[1.0, 2, -1])
    assert config.algo.build().signals(rollout).T.tolist() == [expected]


@pytest.mark.parametrize("env", [("env=cartpole",), PENDULUM], ids=["discrete", "continuous"])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("standardize", ["true", "false"])
def test_cross_entropy_with_the_return_gives_the_gradient_of_reinforce(env, reduction, standardize):
    shared = (*env, "preset=none", f"algo.reduction={reduction}", f"algo.standardize={standardize}")
    results = []
    for algo in (ALGO, "algo=reinforce"):
        with open_trainer(make_config(algo, *shared, "algo.entropy_weight=0.1")) as trainer:
            results.append(update_gradient(trainer, collect(trainer)[0]))
    (scaled, scaled_metrics), (weighted, weighted_metrics) = results
    assert (scaled - weighted).norm() < 1e-5 * weighted.norm()
    assert scaled_metrics["loss/policy"] != pytest.approx(weighted_metrics["loss/policy"], rel=0.1)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_advantage_gives_the_gradient_of_reinforce_with_a_baseline(reduction):
    gradients = []
    for algo in ((ALGO, "algo.signal=advantage"), ("algo=reinforce", "algo.baseline=value")):
        config = make_config(*algo, "preset=none", f"algo.reduction={reduction}")
        with open_trainer(config) as trainer:
            gradients.append(update_gradient(trainer, collect(trainer)[0])[0])
    assert (gradients[0] - gradients[1]).norm() < 1e-5 * gradients[1].norm()


def one_steps_loss(name, logits, action):
    if name == "cross_entropy":
        return torch.nn.functional.cross_entropy(logits, action)
    return 0.5 * (logits.softmax(0) - torch.eye(2)[action]).square().sum()


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
@pytest.mark.parametrize("signal", ["return", "reward"])
def test_the_batched_gradient_is_the_mean_of_the_steps_gradients_times_their_signals(loss, signal):
    overrides = (f"algo.loss={loss}", f"algo.signal={signal}", "network.init=uniform")
    with open_trainer(toy_config("SmallMDP", ALGO, *overrides)) as trainer:
        rollout, _ = collect(trainer)
        batched, _ = update_gradient(trainer, rollout)
        signals, terms = trainer.algorithm.signals(rollout), []
        for t, slot in rollout.valid.nonzero():
            logits = trainer.agent(rollout.obs[t, slot][None])[0].logits[0]
            plain = trainer.learner.gradient(one_steps_loss(loss, logits, rollout.actions[t, slot]))
            terms.append(plain * signals[t, slot])
    assert batched.norm() > 0.01
    torch.testing.assert_close(batched, torch.stack(terms).mean(0))


@pytest.mark.parametrize(
    ("loss", "value"), [("cross_entropy", math.log(2)), ("squared_error", 0.25)]
)
def test_the_logged_loss_is_the_unscaled_one(loss, value):
    rollout = rollout_from([100, -7], ends=[1, 1], packed_obs=[[0.0]] * 2)
    config = toy_config(
        "Bandit", ALGO, "network=mlp", f"algo.loss={loss}", "algo.standardize=false"
    )
    with open_trainer(config) as trainer:
        assert update_gradient(trainer, rollout)[1]["loss/policy"] == pytest.approx(value)


@pytest.mark.parametrize(
    ("override", "learns"),
    [
        ("algo.loss=cross_entropy", True),
        ("algo.loss=squared_error", True),
        ("algo.signal=reward", False),
    ],
)
def test_only_the_return_teaches_a_delayed_reward(override, learns):
    settings = ("algo.standardize=false", "optimizer.lr=3e-3", "train.total_steps=4000")
    with open_trainer(toy_config("DelayedMatch", ALGO, override, *settings)) as trainer:
        policy, _ = finish(trainer)(torch.tensor([[-1.0, 0], [1, 0]]))
    assert (policy.log_prob(torch.tensor([0, 1])).exp().min() > 0.9) == learns


@pytest.mark.parametrize("algo", [ALGO, "algo=reinforce"])
@pytest.mark.parametrize("episodes", [1, 5], ids=["a batch of one", "equal returns"])
def test_single_samples_and_equal_returns_stay_finite(algo, episodes):
    config = toy_config("Constant", algo, f"algo.episodes_per_update={episodes}", length=1)
    with open_trainer(config) as trainer:
        _, metrics = trainer.advance()
    assert math.isfinite(metrics["loss/total"])
    assert all(p.isfinite().all() for p in trainer.agent.parameters())
