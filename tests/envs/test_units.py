"""Observations, rewards and actions in any unit, and at any distance from zero."""

import tempfile
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlgrad import load_agent, make_config, resume, train
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.nets.heads import GaussianHead
from tests.helpers import assert_same_run, collect, open_trainer
from tests.toy_envs import ShortOrLong

QUICK = ("algo.horizon=32", "algo.epochs=4", "optimizer.lr=1e-2", "eval.greedy=true")


class Echo(gym.Env):
    """Shows a bit. An action in the same half of its bounds pays. Each unit is (offset, scale)."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, seen=(0, 1), paid=(0, 1), acted=(0, 1)):
        self.seen, self.paid = seen, paid
        self.action_space = Box(acted[0], acted[0] + acted[1], (1,), np.float64)

    def observe(self):
        self.bit = int(self.np_random.integers(2))
        return np.array([self.seen[0] + self.seen[1] * self.bit], np.float64)

    def is_right(self, action):
        return (action[0] > (self.action_space.low[0] + self.action_space.high[0]) / 2) == self.bit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        right, self.steps = self.is_right(action), self.steps + 1
        reward = self.paid[0] + self.paid[1] * right
        return self.observe(), reward, self.steps == 3, False, {"right": right}


units = st.builds(
    lambda scale, distance, sign: (sign * 10.0 ** (scale + distance), 10.0**scale),
    st.integers(-12, 12),
    st.integers(0, 12),
    st.sampled_from([-1, 0, 1]),
)


@settings(max_examples=4)
@given(units, units, units)
@example((0, 1e20), (0, 1e-12), (0, 2e6))
@example((1.7e9, 1), (1e12, 1), (1e12, 1))
def test_a_task_is_learned_in_any_units(seen, paid, acted):
    env = partial(Echo, seen, paid, acted)
    config = make_config(*QUICK, "train.total_steps=1024", "env.log_info.right=mean", env=env)
    with tempfile.TemporaryDirectory() as folder:
        assert train(config, folder)["eval"]["info"]["right"] == 1
        agent, game = load_agent(folder, env=env), env()
    assert all(game.is_right(agent.act(game.reset(seed=s)[0], greedy=True)) for s in range(8))


def test_far_offsets_survive_resuming_and_export(tmp_path):
    env = partial(Echo, (1.7e9, 1), (1e9, 1), (-1e10, 2))
    constant = (*QUICK, "optimizer.schedule=constant", "eval.episodes=2", "log.every_steps=256")
    train(make_config(*constant, "train.total_steps=768", env=env), tmp_path / "whole")
    train(
        make_config(*constant, "train.total_steps=256", "eval.episodes=0", env=env), tmp_path / "a"
    )
    resume(tmp_path / "a", "train.total_steps=768", "eval.episodes=2", env=env)
    assert_same_run(tmp_path / "whole", tmp_path / "a")

    model = to_onnx(load_trained(tmp_path / "a", None, trust=False, env=env))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    obs, agent = 1.7e9 + np.array([[0.0], [1.0]]), load_agent(tmp_path / "a", env=env)
    (actions,) = session.run(["action"], {"observation": obs})
    np.testing.assert_allclose(actions, [agent.act(o, greedy=True) for o in obs], rtol=0, atol=1e-4)
    assert actions[0] < -1e10 + 1 < actions[1]


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(0, 2e6, (1,)), (1e6, 1e6)),
        (Box(50, np.inf, (1,)), (50, 1)),
        (Box(-np.inf, -1e4, (1,)), (-1e4, 100)),
        (Box(2e6, 3e6, (1,)), (2.5e6, 5e5)),
        (Box(5000, 5002, (1,)), (5001, 1)),
        (Box(np.finfo("f4").min, np.finfo("f4").max, (1,)), (0, 1)),
        (Box(0, np.iinfo("i4").max, (1,), np.int32), (0, 1)),
    ],
)
def test_where_a_gaussian_starts(space, expected):
    head = GaussianHead(1, space, std=1, scaled=True)
    policy = head(torch.zeros(1, 1), None)
    start = policy.mean.item() + head.origin.item(), policy.log_std.exp().item()
    assert start == pytest.approx(expected, rel=1e-5)


class Survivor(ShortOrLong):
    def step(self, action):
        self.reward = 100 + self.np_random.random()
        return super().step(action)


def test_a_reward_for_staying_alive_is_not_taken_off():
    with open_trainer(make_config("algo.horizon=60", env=Survivor)) as trainer:
        assert collect(trainer)[0].rewards.min() > 0
