"""An evaluation plays the task: whole and distinct episodes, however they are shared out."""

import json
import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlgrad import load_agent, make_config, train
from rlgrad.cli.eval import main as evaluate_command
from rlgrad.training.evaluation import evaluate
from tests.helpers import open_trainer


class Days(gym.Env):
    """Each reset takes the next of 20 days, and day d pays d in each of its 10 steps."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    day = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.hour = self.day % 20 + 1, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.hour += 1
        return np.zeros(1, np.float32), float(self.day), self.hour == 10, False, {}


class Chancy(Days):
    """It draws from every RNG, and its episodes differ in length."""

    def __init__(self):
        self.prices = np.random.rand(21)

    def step(self, action):
        reward = self.prices[self.day] + random.random() + np.random.rand() + action
        obs = self.np_random.random(1, np.float32)
        return obs, reward, self.np_random.random() < 0.2, False, {}


class Licensed(Days):
    """It can be opened only once."""

    was_opened = False

    def __init__(self):
        if Licensed.was_opened:
            raise RuntimeError("The licence is used up.")
        Licensed.was_opened = True


class Motor(Days):
    def __init__(self, limit: float = 1.0):
        self.action_space = spaces.Box(-limit, limit, (1,))

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action)


SHORT = ("train.total_steps=256", "algo.epochs=1", "log.quiet=true")


@pytest.mark.parametrize("num_envs", [1, 8, 32])
def test_episode_k_is_the_kth_reset(num_envs, tmp_path):
    result = train(make_config(*SHORT, f"env.num_envs={num_envs}", env=Days), tmp_path)["eval"]
    assert result["returns"] == [10 * day for day in range(1, 21)]
    assert result["mean"] == 105


@pytest.mark.parametrize(("task", "seed"), [(Chancy, 0), (Chancy, 1), ("CartPole-v1", 2)])
def test_returns_depend_neither_on_the_environments_nor_on_the_processes(task, seed):
    chosen, env = ([f"env={task}"], None) if isinstance(task, str) else ([], task)
    config = make_config(*chosen, f"seed={seed}", "eval.greedy=true", "eval.episodes=7", env=env)
    with open_trainer(config) as trainer:
        agent = trainer.agent
    splits = [(1, 1), (3, 1), (8, 2 if seed == 0 else 1)]
    envs = (config.env.changed(num_envs=n, processes=p) for n, p in splits)
    first, *others = (evaluate(agent, config.changed(env=env)).returns for env in envs)
    assert others == [first, first]
    assert len(set(first)) > 1


def test_a_simulator_that_opens_once_is_evaluated_in_itself(tmp_path, monkeypatch, call):
    monkeypatch.setattr(Licensed, "was_opened", False)
    result = train(make_config(*SHORT, "env.num_envs=1", env=Licensed), tmp_path)
    assert (result["status"], result["eval"]["mean"]) == ("finished", 105)
    Licensed.was_opened = False
    assert json.loads(call(tmp_path, "--json", main=evaluate_command)[1])["mean"] == 105


def test_the_command_plays_other_episodes_than_a_run_with_a_seed_for_them(tmp_path, call):
    config = make_config(*SHORT, "eval.seed=5", "eval.greedy=true", env=Chancy)
    own = train(config, tmp_path)["eval"]["returns"]
    fresh, again = (
        json.loads(call(tmp_path, "--json", *flags, main=evaluate_command)[1])
        for flags in ([], ["--seed=5"])
    )
    assert (fresh["seed"], set(fresh["returns"]) & set(own)) == (6, set())
    assert (again["seed"], again["returns"]) == (5, own)


def test_an_environment_gets_actions_within_its_own_bounds(tmp_path, call):
    train(make_config(*SHORT, "eval.greedy=false", env=Motor), tmp_path)
    assert call(tmp_path, "env.kwargs.limit=0.1", main=evaluate_command)[0] == 0
    agent = load_agent(tmp_path)
    env = agent.make_env(limit=0.1)
    obs, _ = env.reset()
    actions = [agent.act(obs) for _ in range(9)]
    assert np.abs(actions).max() > 0.1
    for action in actions:
        env.step(action)
