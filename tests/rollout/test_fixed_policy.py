"""A user's rule: what it is given, what it may return, and what it remembers."""

import collections
import io
import pickle
import random
import threading
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlgrad import InputError, make_config, resume, train
from rlgrad.envs.make import build_envs
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.runs.checkpoints import encode
from tests.helpers import assert_same_run
from tests.training.test_resume import stop_after

HERE = __name__
RNG = np.random.default_rng(0)


class Dial(gym.Env):
    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Box(-1000, 1000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), 0.0, self.steps == 7, False, {}


def global_draws(obs):
    return np.random.random() + random.random() + torch.rand(()).item()


def _draw():
    return RNG.random()


def module_generator(obs):
    return _draw()


def _counter():
    count = 0

    def rule(obs):
        nonlocal count
        count += 1
        return count

    return rule


closure = _counter()


@dataclass
class Tally:
    total: float = 0.0


class Remembers:
    def __init__(self):
        self.generators = [np.random.default_rng(1), random.Random(1), np.random.RandomState(1)]
        self.tally = Tally()
        self.hidden = torch.zeros(1)
        self.model = torch.nn.Linear(1, 1)  # which never changes, and so need not be stored

    def reset(self):
        self.recent = collections.deque(maxlen=3)

    def __call__(self, obs):
        self.recent.append(obs)
        self.tally.total += sum(generator.random() for generator in self.generators)
        self.hidden = self.hidden + 1
        return self.tally.total + sum(self.recent)[0] + self.hidden.item()


class Opaque:
    def reset(self):
        self.lock = threading.Lock()
        self.count = 0

    def __call__(self, obs):
        self.count += 1
        return self.count


class SavesItself(Opaque):
    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def play(policy, envs, steps):
    taken = []
    for _ in range(steps):
        actions = policy.act()["actions"]
        policy.follow(envs.step(actions))
        taken.append(actions.flatten().tolist())
    return taken


def stored(state):
    return torch.load(io.BytesIO(encode({"state": state})), weights_only=True)["state"]


@cache
def env_config(env):
    return make_config(env=env).env


@pytest.fixture
def envs():
    with closing(build_envs(env_config(Dial), [0, 1])) as envs:
        yield envs


@pytest.mark.parametrize(
    "rule", ["random", "global_draws", "module_generator", "closure", "Remembers", "SavesItself"]
)
def test_a_restored_rule_goes_on_as_it_would_have(rule, envs):
    name = rule if rule == "random" else f"{HERE}.{rule}"
    policy = FixedPolicy("imitate.policy", name, envs, seed=3)
    play(policy, envs, 10)
    state = stored(policy.state_dict())
    expected = play(
        policy, envs, 7
    )  # a whole episode, so the environments are back where they were

    restored = FixedPolicy("imitate.policy", name, envs, seed=3)
    assert restored.load_state_dict(state) is True
    assert play(restored, envs, 7) == expected


def test_a_memory_that_cannot_be_saved_is_reported(envs):
    policy = FixedPolicy("imitate.policy", f"{HERE}.Opaque", envs, seed=3)
    play(policy, envs, 2)
    assert policy.load_state_dict(stored(policy.state_dict())) is False


def test_a_stored_memory_can_name_no_function(envs):
    policy = FixedPolicy("imitate.policy", f"{HERE}.Remembers", envs, seed=3)
    state = policy.state_dict()
    state["memory"]["variables"] = pickle.dumps({"0.tally": print})
    assert policy.load_state_dict(state) is False


class FreeMachines(gym.Env):
    """Two of four machines are free, and `info` says which."""

    observation_space = gym.spaces.Box(0, 1, (4,))
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw()

    def draw(self):
        self.yields = self.np_random.random(4).astype(np.float32)
        self.free = self.np_random.permutation([True, True, False, False])
        return self.yields, {"action_mask": self.free}

    def step(self, action):
        self.steps += 1
        reward = float(self.yields[action]) if self.free[action] else -1.0
        obs, info = self.draw()
        return obs, reward, self.steps == 10, False, info


def best_free(obs, info):
    return int(np.argmax(np.where(info["action_mask"], obs, -1)))


def best_free_if_told(obs, info=None):
    return best_free(obs, info) if info else int(obs.argmax())


def best(obs, bonus=0.0):
    return int(np.argmax(obs + bonus))


class NoRule:
    pass


@pytest.mark.parametrize("rule", ["best_free", "best_free_if_told"])
def test_a_rule_with_a_second_parameter_gets_info(rule, tmp_path):
    """The better of two uniform numbers averages 2/3, in each of ten steps."""
    result = train(make_config(f"policy={HERE}.{rule}", env=FreeMachines), tmp_path)
    assert result["eval"]["mean"] == pytest.approx(6.67, abs=0.5)


@pytest.mark.parametrize("key", ["policy", "imitate.policy"])
def test_a_masked_action_is_refused(key, tmp_path):
    config = make_config(f"{key}={HERE}.best", "train.total_steps=64", env=FreeMachines)
    with pytest.raises(InputError, match=r"best chose \d as its action, which .* mask forbids"):
        train(config, tmp_path)


def test_a_rule_keeps_its_own_defaults_and_may_ignore_masks(tmp_path):
    config = make_config(f"policy={HERE}.best", "env.action_mask=false", env=FreeMachines)
    assert train(config, tmp_path)["eval"]["mean"] < 2


def test_a_class_that_cannot_be_called_is_named(envs):
    with pytest.raises(InputError, match="NoRule cannot be called"):
        FixedPolicy("policy", f"{HERE}.NoRule", envs, seed=0)


class Panel(Dial):
    action_space = gym.spaces.Dict(
        a=gym.spaces.Box(-1, 1, (1,)),
        b=gym.spaces.Discrete(3, start=5),
        c=gym.spaces.MultiDiscrete([2, 2]),
    )

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.array([1, 0, 1, 1, 1, 0, 1])}


CHOSEN = {}


def chosen(obs):
    return CHOSEN


@pytest.mark.parametrize("b", [5, 6, 7])
@pytest.mark.parametrize("c", [[0, 0], [0, 1], [1, 1]])
def test_each_part_of_an_action_is_held_to_its_own_flags(b, c):
    CHOSEN.update(a=0.5, b=b, c=c)
    is_allowed = b != 6 and c[1] == 1
    with closing(build_envs(env_config(Panel), [0])) as envs:
        policy = FixedPolicy("policy", f"{HERE}.chosen", envs, seed=0)
        with nullcontext() if is_allowed else pytest.raises(InputError, match="mask forbids"):
            policy.act()


class Queue(gym.Env):
    """Three jobs wait, and the one that is picked pays its size and leaves."""

    observation_space = gym.spaces.Sequence(gym.spaces.Box(0, 9, (1,)), stack=True)
    action_space = gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.jobs = np.float32([[4], [2], [7]])
        return self.jobs, {}

    def step(self, action):
        size = self.jobs[action, 0]
        self.jobs = np.delete(self.jobs, action, 0)
        return self.jobs, size, len(self.jobs) == 1, False, {}


def smallest(jobs):
    return jobs[:, 0].argmin()


def test_a_rule_sees_a_sequence_without_its_padding(tmp_path):
    assert train(make_config(f"policy={HERE}.smallest", env=Queue), tmp_path)["eval"]["mean"] == 6


@pytest.mark.parametrize("teacher", ["Remembers", "Opaque"])
def test_a_run_that_imitates_resumes_exactly_or_is_told(teacher, tmp_path, capsys):
    settings = (f"imitate.policy={HERE}.{teacher}", "train.total_steps=768", "eval.episodes=2")
    config = make_config(*settings, env=Dial)
    stop_after(1, config, tmp_path / "broken")
    resume(tmp_path / "broken")
    assert ("could not be restored" in capsys.readouterr().err) == (teacher == "Opaque")
    if teacher != "Opaque":
        train(config, tmp_path / "whole")
        assert_same_run(tmp_path / "whole", tmp_path / "broken")
