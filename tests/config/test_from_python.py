"""The Python API, as a script uses it."""

import shutil
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlgrad import InputError, load_agent, make_config, train
from rlgrad.frontend.api import as_overrides
from rlgrad.frontend.arguments import parse_overrides
from tests.research_envs import Aim, Levels

SHORT = {"train.total_steps": 64, "eval.episodes": 0, "env.num_envs": 2}


def test_a_dict_gives_the_config_of_the_same_overrides(tmp_path):
    (tmp_path / "algo").mkdir()
    (tmp_path / "algo" / "mine.yaml").write_text("defaults: [ppo]\nclip: 0.3")
    found = make_config(
        {"algo": "mine", "env": "CartPole-v1", "optimizer": {"lr": np.float64(1e-5)}},
        {"network.hidden": (8, 8), "eval": {"env": {"kwargs": {"sutton_barto_reward": True}}}},
        config_dir=tmp_path,
    )
    typed = ("algo=mine", "env=CartPole-v1", "optimizer.lr=1e-5", "network.hidden=[8,8]")
    more = ("eval.env.kwargs.sutton_barto_reward=yes", f"--config-dir={tmp_path}")
    assert found == make_config(*typed, *more)
    assert found.algo.options["clip"] == 0.3


@settings(max_examples=40)
@given(st.text("a1 ,'\"\\[{:=é$"))
def test_any_text_arrives_as_it_was(text):
    assert parse_overrides(as_overrides(({"key": [text]},), for_hydra=False)) == {"key": [text]}


def test_a_path_and_a_dollar_stay_text():
    options = {"a": Path("x y/z"), "b": "${seed}", "c": "1", "d": {"e": None}}
    assert make_config({"env.reset_options": options}).env.reset_options == options | {"a": "x y/z"}


def test_errors_suggest_python(tmp_path, as_another_user):
    train(make_config(SHORT, env=Levels), tmp_path)
    as_another_user()
    mistakes = {
        lambda: train(make_config(), tmp_path): r"another folder, .*: rlgrad.resume\('",
        lambda: load_agent(tmp_path): "add trust=True",
        lambda: make_config("seed=1,2"): "Make one config for each",
        lambda: make_config(config_dir=tmp_path / "no"): "config_dir=",
        lambda: make_config({"algo.gama": 1}): "Did you mean 'gamma'",
        lambda: make_config({"env.kwargs.f": lambda: 0}): "cannot be saved",
    }
    for mistake, message in mistakes.items():
        with pytest.raises(InputError, match=message) as caught:
            mistake()
        assert not any(word in str(caught.value) for word in (" --", "hydra.", "rlgrad-"))


def test_loading_builds_no_environment_until_one_is_asked_for(tmp_path):
    train(make_config(SHORT, "eval.env.kwargs.level=4", env=Levels), tmp_path / "run")
    best = shutil.copy(tmp_path / "run" / "checkpoints" / "best.pt", tmp_path)
    with mock.patch.object(Levels, "__init__", side_effect=AssertionError):
        agent = load_agent(best, trust=True)
        assert agent.act([0.1]) in (0, 1)
    assert agent.make_env().unwrapped.level == 4
    with pytest.raises(InputError, match="do not fit"):
        load_agent(best, trust=True, env=lambda: Levels(width=2)).make_env()


def test_a_batch_gets_what_each_observation_would_get_alone(tmp_path):
    train(make_config(SHORT, "network=gru", env=Aim), tmp_path)
    together, *alone = (load_agent(tmp_path, trust=True) for _ in range(4))
    envs = gym.vector.SyncVectorEnv([Aim] * 3)
    obs, mask = envs.reset(seed=0)[0], {"action_mask": {"tool": [1, 1, 0]}}
    for step in range(3):
        if step == 2:
            together.reset([False, True, False])
            alone[1].reset()
        actions = together.act(obs, [mask] * 3, greedy=True)
        singles = [agent.act(o, mask, greedy=True) for agent, o in zip(alone, obs, strict=True)]
        forces = np.stack([single["arm"][0] for single in singles])
        np.testing.assert_allclose(actions["arm"][0], forces, atol=2e-6)
        obs = envs.step(actions)[0]
    with pytest.raises(InputError, match="another size"):
        together.act(obs[0], mask)
    many = gym.vector.SyncVectorEnv([Aim] * 30)
    together.reset()
    assert set(together.act(*many.reset(seed=0))["tool"]) == {1, 2}
