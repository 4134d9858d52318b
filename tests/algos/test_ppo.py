import math
from dataclasses import replace
from unittest import mock

import pytest
import torch

from rlgrad import make_config
from rlgrad.algos.minibatches import MinibatchSampler
from rlgrad.algos.schedules import scheduled
from rlgrad.functional.distributions import Categorical
from rlgrad.rollout.buffer import Rollout
from tests.helpers import SHORT_PONG, finish, open_trainer, toy_config

ONE_STEP = ("algo.epochs=1", "algo.minibatch_size=null")
QUICK = ("algo.horizon=16", "optimizer.lr=5e-3", "train.total_steps=6000")


class FixedLearner:
    """Predicts 75:25 and a value of 1 whatever it sees, and keeps the losses it is given."""

    def __init__(self, progress=0.0):
        self.progress, self.losses = progress, []
        self.sampler = MinibatchSampler(None, seed=0)

    def scheduled(self, start, schedule):
        return scheduled(start, schedule, 1 - self.progress, 0)

    def replayed(self, name, method, **options):
        return method

    def replayed_epoch(self, method, reason):
        return method

    def predict(self, batch):
        return Categorical(torch.tensor([[0.75, 0.25]] * 2).log()), torch.ones(2)

    def values(self, rollout, size):
        return torch.full((2, 1), 2.0)

    def over_all_ranks(self, mean):
        return mean

    def step(self, loss):
        self.losses.append(loss.item())
        return torch.tensor(0.0)


def two_bandit_pulls():
    """A 50:50 policy with values of 1 took action 0 for a reward of 3, then action 1 for 0."""
    ones, yes = torch.ones(2, 1), torch.ones(2, 1, dtype=torch.bool)
    return Rollout(
        packed_obs=ones,
        masks=yes[..., None][..., :0],
        states=ones[..., None][..., :0],
        actions=torch.tensor([[0], [1]]),
        log_probs=ones * math.log(0.5),
        values=ones,
        next_values=ones,
        rewards=torch.tensor([[3.0], [0.0]]),
        return_ends=yes,
        truncated=~yes,
        episode_ends=yes,
        valid=yes,
    )


def ppo(*overrides):
    return make_config("preset=none", *overrides).algo.build()


# The ratios are 1.5 and 0.5. The advantages are 2 and -1, or 1 and -1 once standardised.
# The value errors are 2 and -1. The entropy of 75:25 is 0.562335.
@pytest.mark.parametrize(
    ("override", "policy_loss", "value_loss"),
    [
        ("algo.clip=0.2", -(1.2 - 0.8) / 2, 2.5),
        ("algo.standardize_advantages=false", -(2.4 - 0.8) / 2, 2.5),
        ("algo.clip_schedule=linear", -(1.05 - 0.95) / 2, 2.5),
        ("algo.kl_weight=2", -(1.2 - 0.8) / 2 + 1.5 * math.log(1.5) + 0.5 * math.log(0.5), 2.5),
        ("algo.value_loss=smooth_l1", -(1.2 - 0.8) / 2, 1.0),
    ],
)
def test_the_whole_loss_against_worked_values(override, policy_loss, value_loss):
    learner = FixedLearner(progress=0.75)
    metrics = ppo(*ONE_STEP, override).update(two_bandit_pulls(), learner)
    total = policy_loss + 0.5 * value_loss - 0.01 * 0.562335
    assert learner.losses == pytest.approx([total], abs=1e-6)
    assert metrics["loss/policy"] == pytest.approx(policy_loss, abs=1e-6)
    assert metrics["train/clip_fraction"] == 1
    assert metrics["train/kl"] == pytest.approx(-math.log(0.75) / 2, abs=1e-6)


@pytest.mark.parametrize(("max_kl", "steps"), [("null", 4), (0.15, 4), (0.14, 1)])
def test_the_kl_stop(max_kl, steps):
    learner = FixedLearner()  # at a KL of 0.1438
    ppo("algo.epochs=4", f"algo.max_kl={max_kl}").update(two_bandit_pulls(), learner)
    assert len(learner.losses) == steps


# Nothing ends, gamma = lambda = 0.5, and the collected values of 0 give advantages of 3 and 0.
# With values of 1 they are (3 + 0.5 - 1) + 0.25 * (0 + 0 - 1) = 2.25 and -1: the value after the
# last step stays 0, and after a time limit the first becomes 3 + 0 - 1 = 2.
# The exact values of 2 give (3 + 1 - 2) + 0.25 * -2 = 1.5 and -2.
@pytest.mark.parametrize(
    ("refresh", "time_limit", "advantages"),
    [
        ("never", False, (3, 0)),
        ("lagged", False, (2.25, -1)),
        ("lagged", True, (2, -1)),
        ("exact", False, (1.5, -2)),
    ],
)
def test_the_advantages_of_the_second_epoch(refresh, time_limit, advantages):
    zeros, learner = torch.zeros(2, 1), FixedLearner()
    rollout = replace(
        two_bandit_pulls(),
        values=zeros,
        next_values=zeros,
        return_ends=zeros.bool(),
        truncated=torch.tensor([[time_limit], [False]]),
    )
    settings = "epochs=2 gamma=0.5 gae_lambda=0.5 value_weight=0 entropy_weight=0"
    settings += f" standardize_advantages=false refresh_advantages={refresh}"
    ppo(*(f"algo.{setting}" for setting in settings.split())).update(rollout, learner)
    second = -(1.2 * advantages[0] + 0.8 * advantages[1]) / 2
    assert learner.losses == pytest.approx([-1.2 * 3 / 2, second], abs=1e-6)


@pytest.mark.parametrize(("targets", "expected"), [("monte_carlo", [3, 0]), ("gae", [3.25, 0.5])])
def test_only_gae_bootstraps_at_a_step_cap(targets, expected):
    rollout = two_bandit_pulls()
    rollout = replace(
        rollout, return_ends=~rollout.valid, truncated=torch.tensor([[False], [True]])
    )
    algorithm = ppo(
        f"algo.targets={targets}",
        "algo.episodes_per_update=1",
        "algo.gamma=0.5",
        "algo.gae_lambda=1",
    )
    assert algorithm.value_targets(rollout).flatten().tolist() == expected


def test_standardised_targets():
    overrides = ("algo.targets=monte_carlo", "algo.episodes_per_update=2")
    targets = ppo(*overrides, "algo.standardize_targets=true").value_targets(two_bandit_pulls())
    assert targets.flatten().tolist() == pytest.approx([1, -1])


@pytest.mark.parametrize(
    ("overrides", "tolerance"),
    [
        (["env=cartpole", "env.normalize_observations=false"], 1e-6),
        (["env=Pendulum-v1", "env.normalize_observations=false"], 1e-5),
        (SHORT_PONG, 1e-5),
        ([*SHORT_PONG, "network=small_cnn", "device.precision=fp32"], 1e-5),
        ([*SHORT_PONG, "network=small_cnn", "device.precision=bf16"], 1e-2),
    ],
)
def test_without_a_normaliser_the_first_minibatch_of_training_has_ratio_one(overrides, tolerance):
    with open_trainer(make_config(*overrides, "algo.epochs=1")) as trainer:
        for _ in range(3):
            trainer.advance()
        with mock.patch.object(trainer.learning, "update"):  # all else that precedes an update
            trainer.advance()
        _, batch = next(trainer.learner.minibatches(trainer.rollout, 16))
        policy, _ = trainer.learner.predict(batch)
    assert (policy.log_prob(batch.actions) - batch.log_probs).abs().max() < tolerance


@pytest.mark.parametrize("horizon", [1, 5], ids=["a batch of one", "a last minibatch of one"])
def test_single_samples_and_equal_returns_stay_finite(horizon):
    overrides = ("env.num_envs=1", f"algo.horizon={horizon}", "algo.minibatch_size=4")
    with open_trainer(toy_config("Constant", *overrides, length=1)) as trainer:
        _, metrics = trainer.advance()
    assert math.isfinite(metrics["loss/total"])
    assert all(p.isfinite().all() for p in trainer.agent.parameters())


def learned(name, *overrides, **options):
    with open_trainer(toy_config(name, *QUICK, *overrides, **options)) as trainer:
        return finish(trainer)


@pytest.mark.parametrize(("ending", "value"), [("terminated", 1), ("truncated", 2)])
def test_learns_that_a_time_limit_is_no_end(ending, value):
    agent = learned("Constant", "algo.gamma=0.5", length=1, ending=ending)
    assert agent(torch.ones(1, 1))[1].item() == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize(
    "overrides",
    [(), ("algo.targets=monte_carlo", "algo.episodes_per_update=37")],
    ids=["gae", "mc"],
)
def test_learns_a_delayed_reward_and_its_discounted_value(overrides):
    agent = learned("DelayedMatch", "algo.gamma=0.5", *overrides)
    policy, values = agent(torch.tensor([[-1.0, 0], [1, 0], [0, 1]]))
    assert policy.log_prob(torch.tensor([0, 1, 0]))[:2].exp().min() > 0.97
    assert values.tolist() == pytest.approx([0.5, 0.5, 1], abs=0.03)


def test_learns_a_continuous_action():
    policy, _ = learned("Target", "train.total_steps=20_000")(torch.zeros(1, 2, 3))
    assert policy.mode().flatten().tolist() == pytest.approx([0.5] * 6, abs=0.15)


@pytest.mark.parametrize("network", ["sparse_mlp", "small_cnn"])
def test_learns_from_pixels(network):
    overrides = (f"network={network}", "network.calibration_steps=128", "algo.horizon=16")
    config = toy_config("Dot", *overrides, "train.total_steps=3000", "optimizer.lr=1e-3")
    with open_trainer(config) as trainer:
        finish(trainer)
    assert trainer.scores.mean >= 0.95
