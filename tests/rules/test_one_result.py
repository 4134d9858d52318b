"""One task gives one result, however it is wrapped."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv

from rlgrad import make_config
from rlgrad.envs.episodes import EpisodeStats
from rlgrad.envs.make import build_envs


class Scripted(gym.Env):
    """Plays a script of episodes, each a list of rewards and whether a time limit ends it."""

    observation_space = Dict(episode=Discrete(99), time=Box(0, 99, (1,)))
    action_space = Discrete(3, start=1)

    def __init__(self, script):
        self.script, self.episode = script, -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.observe()

    def observe(self):
        obs = {"episode": self.episode, "time": np.float32([self.time])}
        return obs, {"action_mask": np.arange(3) != self.time % 3}

    def step(self, action):
        rewards, is_cut = self.script[self.episode % len(self.script)]
        reward = float(rewards[self.time] * action)
        self.time += 1
        is_over = self.time == len(rewards)
        obs, info = self.observe()
        info |= {"cost": reward} if reward > 0 else {}
        return obs, reward, is_over and not is_cut, is_over and is_cut, info


class Tensors(VectorWrapper):
    def reset(self, **arguments):
        obs, info = self.env.reset(**arguments)
        return {key: torch.as_tensor(value) for key, value in obs.items()}, info

    def step(self, actions):
        obs, *outcome, info = self.env.step(actions.numpy())
        obs = {key: torch.as_tensor(value) for key, value in obs.items()}
        return obs, *map(torch.as_tensor, outcome), info


class OneAgent(ParallelEnv):
    possible_agents = ("solo",)

    def __init__(self, env):
        self.env = env()

    def observation_space(self, agent):
        return self.env.observation_space

    def action_space(self, agent):
        return self.env.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["solo"]
        return tuple({"solo": value} for value in self.env.reset())

    def step(self, actions):
        result = self.env.step(actions["solo"])
        self.agents = [] if any(result[2:4]) else ["solo"]
        return tuple({"solo": value} for value in result)


def played(env, *overrides):
    """The second environment's first 12 steps, and the first episodes of both."""
    config = make_config("env.log_info.cost=mean", *overrides, env=env)
    transitions, episodes = [], []
    with closing(build_envs(config.env, [0, 1])) as envs:
        stats = EpisodeStats(envs)
        while len(transitions) < 12:
            obs, mask = envs.observe(), envs.mask.clone()
            step = envs.step(mask.byte().argmax(1))
            episodes += stats.add(step)
            if step.valid[1]:
                last = (
                    envs.converter.pack(envs.final_obs)[1].tolist() if step.truncated[1] else None
                )
                outcome = (step.reward, step.terminated, step.truncated, step.return_ends)
                transitions.append([*(x[1].tolist() for x in (obs, mask, *outcome)), last])
    return transitions, [(e.score, e.length, str(e.info["cost"])) for e in episodes]


episode = st.tuples(st.lists(st.integers(-3, 3), min_size=1, max_size=4), st.booleans())


@settings(max_examples=6)
@given(st.lists(episode, min_size=1, max_size=4))
def test_every_kind_of_environment_gives_the_same_transitions_and_scores(script):
    env = partial(Scripted, script)
    expected = played(env)
    rewards, _ = script[0]
    assert expected[1][0][:2] == (
        sum(r * (1 + (t % 3 == 0)) for t, r in enumerate(rewards)),
        len(rewards),
    )

    assert played(env, "env.processes=2") == expected
    assert played(partial(OneAgent, env)) == expected
    for mode in AutoresetMode:
        assert played(lambda m=mode: SyncVectorEnv([env] * 2, autoreset_mode=m)) == expected
        assert (
            played(lambda m=mode: Tensors(SyncVectorEnv([env] * 2, autoreset_mode=m))) == expected
        )
