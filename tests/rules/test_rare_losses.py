"""A rare loss counts for its size, and one that has stopped or cannot be avoided drowns nothing."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlgrad import make_config, resume, train
from rlgrad.algos.rare_losses import RareLosses, all_agree, outsize_limit
from tests.helpers import assert_same_run, finish, open_trainer


class Gamble(gym.Env):
    """The risky action gains 1, but once in `odds` times it loses `margin` times what it gains."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, odds=2000, margin=10.0, unit=1.0, risky=1):
        self.odds, self.margin, self.unit, self.risky = odds, margin, unit, risky

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        gain = -self.margin * self.odds if self.np_random.random() < 1 / self.odds else 1
        reward = self.unit * gain * (action == self.risky)
        return np.float32([self.steps / 20]), reward, self.steps == 20, False, {}


class Storm(Gamble):
    """Repeating the observed bit pays 1, and a rare loss comes whatever the agent does."""

    def step(self, action):
        reward = float(action == self.bit) - 1e5 * (self.np_random.random() < 1 / self.odds)
        self.steps += 1
        return self.draw(), reward, self.steps == 20, False, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def draw(self):
        self.bit = self.np_random.integers(2)
        return np.float32([self.bit])


def trained_policy(env, steps, seed, *settings, **arguments):
    budget = (f"train.total_steps={steps}", f"seed={seed}")
    with open_trainer(
        make_config(*budget, *settings, {"env.kwargs": arguments}, env=env)
    ) as trainer:
        agent = finish(trainer)
    return agent(torch.linspace(0, 1, 21)[:, None])[0].log_probs.exp().detach()


def test_a_loss_is_outsize_from_twenty_times_the_spread():
    assert outsize_limit(np.array([0.0] * 60 + [1] * 39 + [-500])) == -20
    assert outsize_limit(np.array([-1.0] * 60 + [-3] * 39 + [-500])) == -41


def test_steps_agree_if_like_states_had_like_actions():
    features = torch.tensor([[1.0], [1], [-1], [-1]])
    assert all_agree(torch.tensor([[1.0], [2], [-1], [-3]]), features)
    assert not all_agree(torch.tensor([[1.0], [2], [-1], [-3]]))
    assert not all_agree(torch.tensor([[1.0], [-2], [-1], [3]]), features)


def test_the_agent_gives_up_an_action_that_loses_once_in_two_thousand_times(tmp_path):
    result = train(make_config("train.total_steps=60k", env=Gamble), tmp_path)
    assert result["eval"]["mean"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200, 204))
def test_the_better_action_is_learned_however_rare_its_rivals_loss(seed):
    rng = np.random.default_rng(seed)
    odds = [100, 500, 1500, 3000][seed % 4]
    task = {"odds": odds, "margin": rng.uniform(3, 20), "unit": 10 ** rng.uniform(-3, 3)}
    risky = int(rng.integers(2))
    policy = trained_policy(Gamble, max(30_000, 25 * odds), seed, risky=risky, **task)
    assert policy[:, risky].mean() < 0.5  # without the kept losses it is near 1


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["a2c", "reinforce"])
def test_other_algorithms_learn_it_too(algo):
    assert trained_policy(Gamble, 40_000, 0, f"algo={algo}", odds=1000)[:, 1].mean() < 0.5


@pytest.mark.slow
def test_a_risk_that_is_worth_it_is_taken():
    assert trained_policy(Gamble, 40_000, 0, odds=1000, margin=0.25)[:, 1].mean() > 0.75


@pytest.mark.slow
def test_a_loss_that_no_action_avoids_does_not_drown_the_task():
    policy = trained_policy(Storm, 40_000, 200, odds=3000)
    assert min(policy[0, 0], policy[-1, 1]) > 0.8


def test_the_kept_losses_are_resumed(tmp_path, monkeypatch):
    pushes, loss = [], RareLosses._loss
    monkeypatch.setattr(RareLosses, "_loss", lambda *call: pushes.append(1) or loss(*call))
    settings = ("algo.horizon=8", "algo.epochs=1", "optimizer.schedule=constant", "eval.episodes=0")
    settings += ("env.kwargs.odds=100", "log.every_steps=1")
    train(make_config(*settings, "train.total_steps=1920", env=Gamble), tmp_path / "a")
    train(make_config(*settings, "train.total_steps=1280", env=Gamble), tmp_path / "b")
    pushes.clear()
    resume(tmp_path / "b", "train.total_steps=1920")
    assert pushes
    assert_same_run(tmp_path / "a", tmp_path / "b")
