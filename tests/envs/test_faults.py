import os
import sys

import gymnasium as gym
import numpy as np
import pytest

from rlgrad import InputError, TrainingError, make_config, train
from rlgrad.rollout import storage
from rlgrad.training import memory
from tests.helpers import checkpoint, summary, toy_config
from tests.space_envs import Broken
from tests.toy_envs import Counter

SHORT = ("env.num_envs=2", "algo.horizon=16", "algo.epochs=1", "checkpoint.every_steps=32")


def observing(**parts):
    return lambda obs, *rest: (obs | parts, *rest)


def informing(**info):
    return lambda *result: (*result[:4], info)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (observing(speed=[0, np.nan]), "observation['speed'] is NaN or infinite"),
        (
            observing(speed=[0.5]),
            "observation['speed'] has shape (1,), but its space has shape (2,)",
        ),
        (observing(speed=None), "observation['speed'] is None"),
        (observing(cell=3), "observation['cell'] is 3, which is not in Discrete(3)"),
        (lambda obs, *rest: ({}, *rest), "observation['speed'] is missing"),
        (lambda obs, *_: (obs | {"speed": [np.inf, 0]}, 0, False, True, {}), "['speed'] is NaN"),
        (lambda obs, _, *rest: (obs, np.inf, *rest), "reward is NaN or infinite"),
        (lambda obs, _, *rest: (obs, [1, 2], *rest), "reward is [1, 2], but should be one number"),
        (lambda obs, *_: (obs, 0, False, {}), "old Gym API"),
        (informing(action_mask=[0, 0]), "allows no action"),
        (informing(action_mask=[1]), "should be 2 flags"),
        (informing(cost="high"), "info['cost'] is 'high'"),
    ],
)
def test_a_fault_is_named_and_the_checkpoint_stays(spoil, expected, tmp_path):
    config = make_config(*SHORT, "env.log_info.cost=sum", env=Broken(spoil))
    with pytest.raises(TrainingError, match="environment Broken failed after step 78") as caught:
        train(config, tmp_path)
    assert expected in str(caught.value)
    assert "checkpoint from step 64" in caught.value.__notes__[0]
    assert (summary(tmp_path)["status"], checkpoint(tmp_path)["steps"]) == ("failed", 64)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raise", RuntimeError, "(?s)own bug.*toy_envs.Faulty failed after step 78"),
        ("exit", TrainingError, "Faulty failed after step 78: its worker process died"),
    ],
)
def test_a_workers_fault_is_named(fault, error, message, tmp_path):
    config = toy_config("Faulty", *SHORT, "env.processes=2", fault=fault, spared_pid=os.getpid())
    with pytest.raises(error, match=message):
        train(config, tmp_path)
    assert checkpoint(tmp_path)["steps"] == 64


class OldReset(Counter):
    def reset(self):
        return self.buffer


class BareReset(Counter):
    def reset(self, **options):
        return self.buffer


class OldStep(Counter):
    def step(self, action):
        return self.buffer, 0.0, False, {}


@pytest.mark.parametrize("old", [OldReset, BareReset, OldStep])
def test_the_old_gym_api_is_named_behind_gymnasiums_wrappers_too(old, tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Old-v0", old, max_episode_steps=9)
    monkeypatch.setitem(gym.registry, "Old-v0", spec)
    with pytest.raises((InputError, TrainingError), match=r"Old-v0 failed.*old Gym API"):
        train(make_config("env=gym", "env.id=Old-v0"), tmp_path)


def test_weights_that_one_step_has_ruined_are_not_saved(tmp_path):
    ruinous = ("optimizer=sgd", "optimizer.lr=1e30", "algo.minibatch_size=null")
    with pytest.raises(TrainingError, match="diverged"):
        train(toy_config("Target", *SHORT, *ruinous), tmp_path)
    assert checkpoint(tmp_path)["steps"] == 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "env=pong env.num_envs=10000 algo.horizon=1000 train.total_steps=1e9",
            "48.4 GB of it.*horizon",
        ),
        ("env.num_envs=1e5 env.processes=1e3", "for the environments.*Lower env.num_envs"),
        ("network.hidden=[1e5,1e5]", "320.0 GB of it for the network.*Lower network.hidden"),
        ("network=gru network.memory_size=1e12", "network.memory_size"),
        (
            "network.hidden=[1e5] algo.horizon=4096 algo.minibatch_size=null",
            "for the batch.*Lower algo.minibatch_size",
        ),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(overrides, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 16e9)
    with pytest.raises(InputError, match=expected):
        train(make_config(*overrides.split(), "device=cpu"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_endless_episodes_stop_before_they_fill_the_memory(tmp_path, monkeypatch):
    env = Counter(length=-1)
    env.observation_space, env.buffer = gym.spaces.Box(0, 1e9, (20_000,)), np.zeros(20_000)
    monkeypatch.setattr(storage, "usable_memory", lambda: 1e8)
    config = make_config("algo=reinforce", "env.num_envs=1", "network.hidden=[1]", env=env)
    with pytest.raises(TrainingError, match=r"over 512 steps long.*train.max_episode_steps"):
        train(config, tmp_path)


@pytest.mark.parametrize(
    ("name", "extra"),
    [("LunarLander-v3", "box2d"), ("HalfCheetah-v5", "mujoco")],
)
def test_a_missing_extra_gets_its_install_command(name, extra, tmp_path, monkeypatch):
    for loaded in [key for key in sys.modules if key.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, loaded)
    for library in ("Box2D", "mujoco"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        train(make_config("env=gym", f"env.id={name}"), tmp_path)
