"""A default never changes which policy is best."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv

from rlgrad import InputError, TrainingError, make_config, train
from rlgrad.algos import Horizon
from rlgrad.functional.baselines import without_constant
from rlgrad.functional.returns import discounted_returns
from rlgrad.rollout import storage
from tests.envs.test_conventions import MaskFromMethod
from tests.helpers import PLAIN, collect, open_trainer, update_gradient
from tests.rules import tasks
from tests.toy_envs import Counter

MAX_AGE = 5


class Exits(gym.Env):
    """Each step pays about `constant`. Action 1 adds `bonus` times that, and may end the episode.

    Action 0 ends it at the age `usual_end`, and action 1 at each age in `exits`.
    """

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, constant, bonus, usual_end, exits, is_time_limit):
        self.constant, self.bonus = constant, bonus
        self.ends, self.is_time_limit = ({usual_end}, exits), is_time_limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1), {}

    def step(self, action):
        self.age += 1
        reward = self.constant * (1 + self.bonus * action + self.np_random.normal(0, 1e-4))
        is_cut = self.age == MAX_AGE and self.is_time_limit
        has_ended = not is_cut and self.age in {*self.ends[action], MAX_AGE}
        return np.zeros(1), reward, has_ended, is_cut, {}

    def expected_score(self, p):
        """Of the policy that takes action 1 with probability p, in units of the constant."""
        score = 0
        for age in range(MAX_AGE, 0, -1):
            goes_on = (1 - p) * (age not in self.ends[0]) + p * (age not in self.ends[1])
            score = 1 + p * self.bonus + goes_on * score
        return score


@pytest.mark.parametrize("algo", ["ppo", "a2c", "reinforce", "gradient_scaling"])
@settings(max_examples=5)
@given(
    st.sampled_from([-1e6, -1.0, 1.0, 1e6]),
    st.sampled_from([-2, -0.3, 0.3, 2]),
    st.integers(1, MAX_AGE),
    st.sets(st.integers(1, MAX_AGE)),
    st.booleans(),
)
@example(1.0, 0.3, 5, {1, 2, 3, 4}, True)  # a bribe to give up the pay for staying alive
@example(-1.0, 0.3, 5, {1, 2, 3, 4}, False)  # a fee to end the step cost early
@example(1e6, -0.1, 1, set(), False)  # a fee to go on past the usual end
def test_the_gradient_has_the_sign_of_the_true_one(algo, constant, bonus, end, exits, limit):
    env = partial(Exits, constant, bonus, end, exits, limit)
    slope = (env().expected_score(0.501) - env().expected_score(0.499)) / 0.002
    assume(abs(slope) > 1.2)
    sizes = ["algo.horizon=200"] if algo in ("ppo", "a2c") else ["algo.episodes_per_update=500"]
    sizes += ["algo.minibatch_size=null", "algo.epochs=1"] if algo == "ppo" else []
    with open_trainer(make_config(f"algo={algo}", "env.num_envs=8", *sizes, env=env)) as trainer:
        # At first every episode has the usual length, as if the constant were no part of the task.
        bias = trainer.agent.policy_head.logits.bias
        bias.data[0] = 50
        trainer.collector.collect(Horizon(2 * MAX_AGE), 999, trainer.stopwatch)
        bias.data[0] = 0
        gradient = update_gradient(trainer, collect(trainer)[0])[0]
        sizes = [p.numel() for p in trainer.agent.parameters()]
        pieces = zip(trainer.agent.parameters(), gradient.split(sizes), strict=True)
        descent = next(-piece[1] for parameter, piece in pieces if parameter is bias)
    assert descent.sign() == np.sign(slope * constant)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.sampled_from([0.5, 0.99, 1]))
def test_the_baseline_for_a_constant_depends_on_age_alone(lengths, gamma):
    ages = torch.cat([torch.arange(1.0, length + 1) for length in lengths]).double()[:, None]
    ends = ages.roll(-1) == 1
    rewards = 7 + ages.sin()
    shifted = without_constant(rewards, ends, 6 - ages, 7, gamma)
    baseline = discounted_returns(rewards - shifted, ends, gamma).flatten()
    expected = [sum(7 * gamma**k for k in range(7 - int(age))) for age in ages]
    assert baseline.tolist() == pytest.approx(expected)


def score(env, steps, folder, *overrides):
    config = make_config(f"train.total_steps={steps}", "eval.episodes=50", *overrides, env=env)
    return train(config, folder)["eval"]


@pytest.mark.parametrize("seed", range(3))
def test_a_step_cost_leads_to_the_goal(seed, tmp_path):
    assert score(tasks.LongWalk, "12k", tmp_path, f"seed={seed}")["mean"] > -28.5


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("constant", [-1e6, 1e3])
def test_a_constant_that_dwarfs_the_rest_still_trains(constant, cut, tmp_path):
    env = partial(tasks.Cue, constant=constant, cut=cut)
    assert score(env, "8k", tmp_path)["mean"] - 10 * constant > 9


def test_choices_that_start_far_from_zero_are_told_apart(tmp_path):
    assert score(tasks.FarCue, "4k", tmp_path, "eval.greedy=true")["mean"] == 10


def test_what_is_paid_after_leaving_is_learned(tmp_path):
    result = score(
        tasks.PaidLast, "6k", tmp_path, "env=pettingzoo", "algo.horizon=32", "eval.greedy=on"
    )
    assert result["info"] == pytest.approx({f"return/{agent}": 0.9 for agent in range(3)})


def test_a_pause_does_not_end_a_return(tmp_path):
    result = score(
        tasks.Rest, "12k", tmp_path, "env=pettingzoo", "algo.horizon=32", "eval.greedy=on"
    )
    assert result["mean"] == pytest.approx(6.8)


class Rota(tasks.Spaced, ParallelEnv):
    """`rota` names who acts and who is paid 100 at each time. Acting pays (1 + action) / 2^t."""

    possible_agents = (0, 1, 2)
    observations, actions = Box(0, 99, (1,)), Discrete(3)

    def __init__(self, rota, terminates):
        self.rota, self.terminates = rota, terminates

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.agents = sorted(self.rota[self.time][0]) if self.time < len(self.rota) else []
        return dict.fromkeys(self.agents, np.array([self.time]))

    def step(self, actions):
        has_acted = {agent for acting, _ in self.rota for agent in acting}
        rewards = dict.fromkeys(self.rota[self.time][1] & has_acted, 100)
        for agent, action in actions.items():
            rewards[agent] = rewards.get(agent, 0) + (1 + action) / 2**self.time
        self.time += 1
        obs = self.observe()
        return obs, rewards, {a: self.terminates and a not in obs for a in actions}, {}, {}


agents = partial(st.sets, st.integers(0, 2))


@settings(max_examples=25)
@given(
    st.lists(st.tuples(agents(min_size=1), agents()), min_size=1, max_size=6),
    st.booleans(),
    st.integers(1, 4),
)
def test_the_rewards_that_are_learned_from_add_up_to_those_that_are_scored(rota, ends, horizon):
    config = make_config(*PLAIN, "env.num_envs=1", env=partial(Rota, rota, ends))
    learned, return_ends, episodes = torch.zeros(3), torch.zeros(3), []
    with open_trainer(config) as trainer:
        for _ in rota:  # as many rollouts as a game has steps, so that the last game is whole
            rollout, ended = trainer.collector.collect(Horizon(horizon), 999, trainer.stopwatch)
            episodes += ended
            learned += rollout.rewards.where(rollout.valid, 0).sum(0)
            return_ends += (rollout.ends & rollout.valid).sum(0)
            # However late its outcome is known, a step keeps its observation and its action.
            own_pay = (1 + rollout.actions) / 2 ** rollout.obs[..., 0]
            assert torch.equal((rollout.rewards % 100)[rollout.valid], own_pay[rollout.valid])
    scored = np.nansum([[e.info[f"return/{agent}"] for agent in range(3)] for e in episodes], 0)
    assert len(episodes) == horizon
    assert learned.tolist() == scored.tolist()
    assert return_ends.tolist() == (horizon * (scored > 0)).tolist()


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_mask_method_inside_a_vector_environment_is_obeyed(kind):
    config = make_config("algo.horizon=9", env=lambda: kind([MaskFromMethod] * 2))
    with open_trainer(config) as trainer:
        rollout = collect(trainer)[0]
    assert torch.equal(rollout.actions[rollout.valid], rollout.obs[rollout.valid, 0].long() % 3)


@pytest.fixture(scope="module")
def cold_parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    assert score(tasks.Cue, "8k", folder, "train.final_temperature=0.25")["mean"] == 10
    return folder


@pytest.mark.parametrize(
    ("change", "lowest"),
    [({"flip": True}, 8), ({"offset": 100}, 9), ({"offset": 1e9}, 9), ({"unit": 1e-3}, 9)],
)
def test_init_from_gives_an_agent_that_can_explore_and_see(change, lowest, cold_parent, tmp_path):
    result = score(partial(tasks.Cue, **change), "8k", tmp_path, {"init_from": cold_parent})
    assert result["mean"] > lowest


def test_init_from_keeps_the_statistics_of_the_same_task(cold_parent, tmp_path):
    config = make_config({"init_from": cold_parent}, "train.total_steps=1024", env=tasks.Cue)
    metrics = []
    train(config, tmp_path, [lambda row, run: metrics.append(row)])
    assert any("loss/total" in row for row in metrics)  # the first rollout was learned from


def test_very_many_agents_are_refused_at_once(tmp_path):
    class Crowd(tasks.PaidLast):
        possible_agents = range(20_000)
        observations = Box(0, 1, (1000,))

    with pytest.raises(InputError, match="of it for the rollout"):
        train(make_config("algo.horizon=512", "train.total_steps=1e9", env=Crowd), tmp_path)


def test_steps_that_wait_for_a_return_stop_before_they_fill_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "usable_memory", lambda: 3 * 8 * 1000)
    settings = ("algo=reinforce", "algo.episodes_per_update=null", "env.num_envs=1")
    with pytest.raises(TrainingError, match=r"over 1,024 steps long.*train\.max_episode_steps"):
        train(make_config(*settings, env=partial(Counter, length=-1)), tmp_path)
