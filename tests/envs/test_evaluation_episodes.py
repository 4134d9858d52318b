"""An evaluation's episodes are whole and distinct, however many environments play them."""

import random
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rlgrad import make_config
from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.episodes import EpisodeStats
from rlgrad.envs.make import build_envs
from rlgrad.envs.spec import EnvSpaces
from tests.simulators import Legs, Robot

SEED = 2**31 - 3  # so that the episodes' seeds wrap around


class Days(gym.Env):
    """Each reset takes the next day, which pays its number. `noise` adds a draw from every RNG."""

    def __init__(self, noise=0.0):
        self.observation_space, self.action_space = Box(0, 1, (1,)), Discrete(2)
        self.day, self.noise = 0, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day += 1
        self.hours_left = 1 + self.day % 3
        return np.zeros(1), {"day": self.day, "hook": lambda: 0}

    def step(self, action):
        self.hours_left -= 1
        draws = [self.np_random.random(), np.random.randn(), random.gauss(), torch.rand(()).item()]
        draws.append(self.observation_space.sample()[0])
        reward = self.day * (self.hours_left == 0) + self.noise * sum(draws)
        return np.zeros(1), reward, self.hours_left == 0, False, {"left": self.hours_left}


class Pair:
    """Two agents who each live the same `Days`."""

    possible_agents = ("a", "b")
    metadata = {}  # noqa: RUF012

    def __init__(self):
        self.days = Days(noise=0.01)

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def both(self, values):
        return [dict.fromkeys(self.possible_agents, value) for value in values]

    def reset(self, seed=None):
        self.agents = list(self.possible_agents)
        self.days.observation_space.seed(seed)
        return self.both(self.days.reset(seed=seed))

    def step(self, actions):
        return self.both(self.days.step(0))

    def close(self):
        pass


def opened(*settings, env=None, count=1, seeds=None):
    config = make_config(*settings, f"env.num_envs={count}", **{"env": env} if env else {})
    return closing(build_envs(config.env, seeds or [SEED] * count))


def first_actions(envs):
    if envs.is_batched:
        return torch.zeros(envs.num_envs, 1)
    return envs.mask.byte().argmax(1)


def returns(envs, episodes, cap=1000, statistics=None):
    left = torch.tensor(envs.begin_evaluation(SEED, episodes, cap, statistics))
    stats, scores = EpisodeStats(envs), [[] for _ in left]
    while left.any():
        step = envs.step(first_actions(envs), left > 0)
        ended = envs.by_env(step.episode_over)
        for index, episode in zip(ended.nonzero(), stats.add(step), strict=True):
            scores[index].append(episode.score)
        left -= ended.long()
    return [scores[k % envs.num_envs][k // envs.num_envs] for k in range(episodes)]


def test_each_of_twenty_days_is_played_once():
    with opened(env=Days, count=8) as envs:
        assert returns(envs, 20) == list(range(1, 21))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("settings", "env", "processes"),
    [
        ("", partial(Days, noise=0.01), 2),
        ("env=CartPole-v1", None, 1),
        ("env=pettingzoo", Pair, 1),
        ("env=pettingzoo env._target_=pettingzoo.classic.tictactoe_v3.env", None, 1),
    ],
)
def test_returns_depend_on_neither_the_environments_nor_the_processes(settings, env, processes):
    results = []
    for count, more in ((1, 1), (3, processes)):
        with opened(*settings.split(), f"env.processes={more}", env=env, count=count) as envs:
            results.append(returns(envs, 7, cap=40))
    assert results[0] == results[1]
    assert len(set(results[0])) > 1


def test_environments_that_have_trained_play_the_same_episodes_under_a_new_cap():
    with opened("env=CartPole-v1") as envs:
        expected = returns(envs, 12, cap=9)
    with opened("env=CartPole-v1", "env.processes=2", count=3, seeds=[5, 6, 7]) as envs:
        for _ in range(20):
            envs.step(first_actions(envs))
        assert returns(envs, 12, cap=9) == expected
    assert (min(expected), max(expected)) == (8, 9)


def test_statistics_are_frozen_in_every_process():
    wrapper = "env.wrappers=[gymnasium.wrappers.NormalizeObservation]"
    with opened("env=CartPole-v1", wrapper, "env.processes=2", count=2) as envs:
        returns(envs, 2, statistics={"NormalizeObservation.obs_rms.mean": np.full(4, 7.0)})
        assert [rms.mean.tolist() for rms in envs.call("obs_rms", (), {})] == [[7] * 4] * 2


def test_staggered_clocks_cut_no_episode_short():
    with opened(env=lambda num_envs: Robot(num_envs), count=8) as envs:
        stats = EpisodeStats(envs)
        logged = [e for _ in range(20) for e in stats.add(envs.step(first_actions(envs)))]
        assert {episode.score for episode in logged} == {10}
        assert returns(envs, 24) == [10] * 24
    with opened(env=lambda num_envs: Robot(num_envs), count=8) as envs:
        envs.restart(np.zeros((8, 1), int), np.ones(8, int))
        ends = [envs.step(first_actions(envs)).episode_over.sum() for _ in range(20)]
        assert ends == 2 * ([0] * 9 + [8])


def test_a_simulator_with_no_reset_is_evaluated_from_its_next_episodes():
    class Counted(Legs):
        def step(self, actions):
            obs, rewards, dones, extras = super().step(actions)
            return obs, torch.ones_like(rewards), dones, extras

    with opened(env=Counted, count=4) as envs:
        envs.step(first_actions(envs))
        assert returns(envs, 6) == [4] * 6


def test_infos_come_with_the_observations_from_every_process():
    with opened("env.processes=2", env=Days, count=2) as envs:
        assert [info["day"] for info in envs.infos()] == [1, 1]
        envs.step(first_actions(envs))
        assert envs.infos() == [{"left": 1}] * 2
        envs.send(first_actions(envs), torch.tensor([False, True]))
        assert envs.receive().episode_over.tolist() == [False, True]
        assert [info.get("day") for info in envs.infos()] == [None, 2]


@pytest.mark.parametrize("seed", range(5))
def test_actions_lie_within_the_environments_bounds_and_then_the_agents(seed):
    rng = np.random.default_rng(seed)
    trained, played = (Box(*np.sort(rng.normal(size=(2, 20)), 0), dtype=float) for _ in range(2))
    converter = SpaceConverter(EnvSpaces(Box(0, 1), trained))
    actions = torch.from_numpy(rng.normal(size=(50, 20)))
    expected = np.clip(converter.env_actions(actions), played.low, played.high)
    np.testing.assert_array_equal(converter.within(played).env_actions(actions), expected)
    assert converter.within(trained) is converter
