"""No unit, offset, sentinel, constant input or size of reward keeps a task from being learned."""

import json
import tempfile
from functools import cache, partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, Tuple
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from rlgrad import InputError, TrainingError, load_agent, make_config, train
from rlgrad.cli.eval import main as evaluate
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.system.device import is_convolutional
from tests.helpers import open_trainer, rows

LOG = ("env.log_info.right=mean", "log.quiet=true")


class Task(gym.Env):
    """Twenty rounds, in each of which `draw` gives an observation, and `pay` judges the action."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.draw(), {}

    def step(self, action):
        reward, is_right = self.pay(action)
        self.round += 1
        return self.draw(), reward, self.round == 20, False, {"right": is_right}


class Sonar(Task):
    """Choose the longer of two ranges. One that is out of the sensor's range reads `sentinel`."""

    action_space = Discrete(2)

    def __init__(self, units=(1, 1), offsets=(0, 0), sentinel=1.2, constants=(), pays=1, jitter=0):
        self.observation_space = Box(-np.inf, np.inf, (2 + len(constants),), np.float64)
        self.units, self.offsets, self.sentinel = np.array(units), np.array(offsets), sentinel
        self.constants, self.pays, self.jitter = np.array(constants), pays, jitter

    def draw(self):
        self.ranges = self.np_random.random(2)
        shown = self.ranges.copy()
        if self.np_random.random() < 0.1:
            side = self.np_random.integers(2)
            self.ranges[side] = shown[side] = self.sentinel
        noise = self.jitter * np.random.default_rng(self.round).normal(size=len(self.constants))
        return np.r_[(shown + self.offsets) * self.units, self.constants + noise]

    def pay(self, action):
        is_right = action == self.ranges.argmax()
        return self.pays * is_right, is_right


def gain(env):
    """Over random play, which is right in half of the rounds."""
    config = make_config(*LOG, "train.total_steps=20k", "eval.episodes=48", env=env)
    with tempfile.TemporaryDirectory() as folder:
        summary = train(config, folder)
    assert [f for f in summary["findings"] if f["level"] == "warning"] == []
    return summary["eval"]["info"]["right"] - 0.5


plain_gain = cache(partial(gain, Sonar))
sizes = st.integers(-12, 12).map(lambda exponent: 10.0**exponent)
signed = st.builds(lambda size, sign: size * sign, sizes, st.sampled_from([-1, 1]))


@pytest.mark.slow
@settings(max_examples=4, phases=[Phase.explicit, Phase.generate])
@given(
    st.tuples(signed, signed),
    st.tuples(signed, signed),
    st.sampled_from([-99999, 999, 1e20, np.inf, -np.inf]),
    st.lists(signed | st.just(0.0), max_size=8),
    sizes,
)
@example((1e-9, 1e12), (1.7e9, -5e3), np.inf, [0.0, 1e9, -0.1], 1e-8)
def test_a_disguised_task_keeps_nine_tenths_of_its_gain(units, offsets, sentinel, constants, pays):
    assert plain_gain() > 0.35
    disguised = partial(Sonar, units, offsets, sentinel, constants, pays)
    assert gain(disguised) >= 0.9 * plain_gain()


def test_an_input_that_never_varied_may_start_to(tmp_path, call):
    constants = f"env.kwargs.constants={[0] * 8}"
    train(make_config(*LOG, "train.total_steps=8k", constants, env=Sonar), tmp_path / "a")
    scores = [
        json.loads(call(tmp_path / "a", "--json", *more, main=evaluate)[1])["mean"]
        for more in ([], ["env.kwargs.jitter=0.001"])
    ]
    assert scores[0] == scores[1] > 16
    settings = (constants, "env.kwargs.jitter=0.001", {"init_from": tmp_path / "a"})
    train(make_config(*LOG, "train.total_steps=6k", *settings, env=Sonar), tmp_path / "b")
    later = [row["episode/return"] for row in rows(tmp_path / "b", "episode/return")]
    assert min(map(np.mean, np.array_split(later, 5))) > 16


def test_an_infinity_that_the_space_forbids_is_refused(tmp_path):
    def bounded():
        env = Sonar(sentinel=np.inf)
        env.observation_space = Box(0, 9, (2,))
        return env

    with pytest.raises((InputError, TrainingError), match="infinite, which its space forbids"):
        train(make_config("train.total_steps=1k", env=bounded), tmp_path)


class Mine(Task):
    """Repeating the cue pays 1, and the last action costs `cost`."""

    observation_space, action_space = Discrete(4), Discrete(5)

    def __init__(self, cost):
        self.cost = cost

    def draw(self):
        self.cue = int(self.np_random.integers(4))
        return self.cue

    def pay(self, action):
        return -self.cost if action == 4 else float(action == self.cue), action == self.cue


@pytest.mark.slow
@pytest.mark.parametrize("cost", [1e3, 1e6])
def test_a_huge_penalty_does_not_drown_the_rest(cost, tmp_path):
    config = make_config(*LOG, "train.total_steps=60k", env=partial(Mine, cost))
    assert train(config, tmp_path)["eval"]["info"]["right"] > 0.92


class Climb(gym.Env):
    """Its one reward comes after 500 steps: the height, as a share of that."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def step(self, is_up):
        self.state = self.state + np.float32([1, 1 if is_up else -1])
        is_over = self.state[0] == 500
        return self.state, is_over * self.state[1] / 500, is_over, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_one_reward_after_500_steps_is_learned(seed, tmp_path):
    config = make_config("train.total_steps=30k", "eval.episodes=8", f"seed={seed}", env=Climb)
    assert train(config, tmp_path)["eval"]["mean"] > 0.9


def test_nothing_is_learned_before_the_first_reward_which_is_bounded():
    with open_trainer(make_config("train.total_steps=8k", env=Climb)) as trainer:
        for _ in range(3):
            assert trainer.advance()[1]["loss/policy"] == 0
        trainer.advance()
        assert 0 < trainer.rollout.rewards.abs().max() <= 9


class Aim(Task):
    """Match four numbers that lie within 1, with actions whose bounds are a stand-in."""

    observation_space, action_space = Box(-1, 1, (4,)), Box(-100, 100, (4,))

    def draw(self):
        self.goal = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.goal

    def pay(self, action):
        return np.exp(-np.mean((action - self.goal) ** 2)), 0


class Stock(gym.Env):
    """A unit costs 1, and fetches 0.7 at the time limit."""

    observation_space, action_space = Box(0, 10, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.week = self.units = 0
        return np.zeros(2, np.float32), {}

    def step(self, buys):
        self.week, self.units = self.week + 1, self.units + buys
        is_over = self.week == 10
        reward = 0.7 * self.units * is_over - buys
        return np.float32([self.week, self.units]), reward, False, is_over, {}


@pytest.mark.parametrize(
    ("env", "code", "advice", "right"),
    [
        (Aim, "bounds_too_wide", "env.scale_actions=false", 10.2),
        (Stock, "paid_at_truncation", "env.bootstrap_truncations=false", -0.2),
    ],
)
def test_what_cannot_be_known_is_named_and_its_advice_works(env, code, advice, right, tmp_path):
    short = ("train.total_steps=10k", "log.every_steps=1", "log.quiet=true")
    first = train(make_config(*short, env=env), tmp_path / "a")["findings"][0]
    assert (first["code"], first["level"]) == (code, "warning")
    assert first["message"].endswith(f"Try {advice}.")
    assert train(make_config(*short, advice, env=env), tmp_path / "b")["eval"]["mean"] > right


class Pair(Task):
    """Two players in one plain environment, with a reward for each."""

    observation_space = action_space = Tuple([Discrete(3), Discrete(3)])

    def draw(self):
        self.cues = tuple(self.np_random.integers(3, size=2).tolist())
        return self.cues

    def pay(self, actions):
        return [float(a == cue) for a, cue in zip(actions, self.cues, strict=True)], 0


def test_a_vector_of_rewards_is_asked_about_and_then_weighted(tmp_path):
    with pytest.raises(TrainingError, match=r"add env\.reward_weights=\[1,1\]"):
        train(make_config(env=Pair), tmp_path / "a")
    with pytest.raises(TrainingError, match=r"but env\.reward_weights=\[1.0\]"):
        train(make_config("env.reward_weights=[1]", env=Pair), tmp_path / "b")
    weighted = ("env.reward_weights=[1,0.5]", "train.total_steps=8k", "eval.greedy=true")
    assert train(make_config(*weighted, env=Pair), tmp_path / "c")["eval"]["mean"] == 30


class Picture(Task):
    """Say in which half of its numbers the one bright one lies."""

    action_space = Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def draw(self):
        picture = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        self.index = self.np_random.integers(picture.size)
        picture.flat[self.index] = 1
        return picture

    def pay(self, action):
        is_right = action == (self.index >= np.prod(self.observation_space.shape) / 2)
        return float(is_right), is_right


@pytest.mark.parametrize(
    ("space", "is_image"),
    [
        (Box(0, 255, (4, 16, 16, 3), np.uint8), True),
        (Box(0, 255, (2, 3, 16, 16), np.uint8), True),
        (Box(0, 1, (10, 10, 4), bool), True),
        (MultiBinary((4, 10, 10)), True),
        (Box(0, np.inf, (32, 32)), True),
        (Box(0, 1, (12, 12, 3), np.float64), True),
        (Box(0, 255, (7, 7, 3), np.uint8), False),
        (Box(0, 1, (20, 12)), False),
    ],
    ids=str,
)
def test_a_picture_gets_a_cnn_and_a_table_does_not(space, is_image, tmp_path):
    env = partial(Picture, space)
    train(
        make_config("train.total_steps=128", "algo.epochs=1", "eval.episodes=0", env=env), tmp_path
    )
    agent = load_agent(tmp_path, env=env)
    assert is_convolutional(agent._agent) == is_image
    assert agent.act(env().reset(seed=0)[0]) in (0, 1)
    if len(space.shape) == 4 or space.dtype == bool:
        small = ("network=small_cnn", "network.convolutions=[[4,3,1]]", "eval.episodes=0")
        config = make_config(*small, "train.total_steps=64", env=env)
        assert train(config, tmp_path / "small")["steps"] == 64


@pytest.mark.parametrize(("id", "kind"), [("Acrobot-v1", "float"), ("Swimmer-v5", "double")])
def test_an_exports_input_has_the_type_of_the_space(id, kind, tmp_path):
    short = ("env.num_envs=2", "train.total_steps=64", "eval.episodes=0", "eval.greedy=true")
    train(make_config(f"env={id}", *short), tmp_path)
    model = to_onnx(load_trained(tmp_path, None, trust=False))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert session.get_inputs()[0].type == f"tensor({kind})"
    agent = load_agent(tmp_path)
    obs = agent.make_env().reset(seed=0)[0]
    (action,) = session.run(["action"], {"observation": obs[None]})[0]
    np.testing.assert_allclose(action, agent.act(obs, greedy=True), atol=1e-5)


def test_an_id_of_an_installed_package_is_told_its_prefix(tmp_path, monkeypatch):
    (tmp_path / "minimaze.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"write env\.id=minimaze:MiniMaze-Key-v0"):
        train(make_config("env=MiniMaze-Key-v0"), tmp_path / "run")
