"""Every released format must keep opening. Never regenerate or edit a sample: add a new one."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

from rlgrad import load_agent, resume
from rlgrad.config.keys import flatten
from rlgrad.runs.migrate import stored_config
from tests.helpers import checkpoint, open_trainer, rows, summary

SAMPLES = Path(__file__).parent / "samples"
# The values in a rollout of four more steps, as the release that wrote each sample computed them.
EXPECTED_VALUES = {
    "cartpole": [0.08585, 0.11047, 0.12776, 0.13963],
    "pong": [0.34041, 0.33969, 0.33974, 0.33999],
    "carry_over": [0.00044, 0.03696, 0.06884, 0.08944, 0.10295, 0.1118],
    "recurrent": [-0.07032, -0.05605, -0.05313, -0.04842],  # with normalisers and a wrapper
    "revision_2": [-0.14048, 0.03448, 0.09638, 0.12408],  # with a wrapper's statistics
}
# Stopped by a signal, with evaluation during training, previous.pt and an event file.
INTERRUPTED = "interrupted"


@pytest.mark.parametrize("name", EXPECTED_VALUES)
def test_a_format_1_run_opens_whole(name):
    folder = SAMPLES / "format_1" / name
    last, best = checkpoint(folder), checkpoint(folder, "best")
    assert summary(folder)["format"] == last["format"] == best["format"] == 1
    assert rows(folder)[-1]["step"] == summary(folder)["steps"] == 64

    config = stored_config(yaml.safe_load((folder / "config.yaml").read_text()))
    assert stored_config(last["config"]) == config
    with open_trainer(config) as trainer:
        trainer.agent.load_state_dict(best["agent"])
        trainer.load_state_dict(last)
        assert trainer.steps == 64
        rollout, _ = trainer.collector.collect(trainer.algorithm.wish, 4, trainer.stopwatch)
    expected = torch.tensor(EXPECTED_VALUES[name])
    torch.testing.assert_close(rollout.values.flatten(), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", [*EXPECTED_VALUES, INTERRUPTED])
def test_a_format_1_run_goes_on_and_its_agent_acts(name, tmp_path, capsys):
    sample = SAMPLES / "format_1" / name
    folder = shutil.copytree(sample, tmp_path / name)
    assert resume(folder, "train.total_steps=128")["steps"] == 128
    assert capsys.readouterr().err == ""
    assert rows(folder)[: len(rows(sample))] == rows(sample)
    for which in ("last", "best"):
        agent = load_agent(sample, checkpoint=which)
        env = agent.make_env()
        assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))


def test_what_the_earliest_runs_imply_does_not_follow_the_defaults():
    """If this fails because a default has changed, enter the old one in `formats.py`."""
    values = checkpoint(SAMPLES / "format_1" / "cartpole")["config"]
    found = flatten(stored_config(values))
    assert {key: found[key] for key in found.keys() - flatten(values).keys()} == {
        "init_from": None,
        "env.kwargs": {},
        "env.wrappers": [],
        "env.reset_options": {},
        "env.vectorized": False,
        "env.self_play": False,
        "env.pool_size": 8,
        "env.pool_every_steps": 20_000,
        "eval.opponent": "random",
        "env.log_info": {},
        "env.action_mask": False,
        "env.scale_actions": False,
        "env.normalize_observations": False,
        "env.normalize_rewards": False,
        "env.revision": 1,
        "network.action_std": 1.0,
        "network.memory": None,
        "network.memory_size": 64,
        "network.sequence_length": 32,
        "network.policy_keys": None,
        "network.critic_keys": None,
        "optimizer.target_kl": 0.01,
        "device.deterministic": False,
        "train.callbacks": [],
        "train.python_callbacks": [],
        "eval.env.kwargs": {},
        "eval.env.wrappers": None,
        "eval.env.reset_options": None,
        "log.to": [],
        "log.quiet": False,
        "train.stop_is_default": False,
        "train.stop_patience": None,
        "train.stop_below": [],
        "train.final_temperature": 1.0,
        "train.ranks": 1,
        "eval.every_steps": None,
        "eval.episodes_in_training": 10,
        "eval.video": False,
        "eval.video_steps": 3000,
        "checkpoint.every_seconds": 120,
    }


def test_a_confirmed_run_keeps_its_verdict(tmp_path):
    folder = shutil.copytree(SAMPLES / "format_1" / "confirmed", tmp_path / "run")
    stored = summary(folder)
    assert resume(folder) == stored
    longer = resume(folder, "train.stop_when_solved=false", "train.total_steps=512")
    assert (longer["steps"], longer["solved"]) == (512, stored["solved"])
    assert stored["solved"]["confirmation_steps"] > 0


@pytest.mark.parametrize("name", ["batched", "self_play"])
def test_a_run_of_another_kind_of_environment_goes_on_exactly(name, tmp_path, capsys):
    sample = SAMPLES / "format_1" / name
    folder = shutil.copytree(sample, tmp_path / name)
    assert resume(folder, "train.total_steps=128")["steps"] >= 128
    assert capsys.readouterr().err == ""  # or it would say that episodes restart
    agent = load_agent(sample, trust=True)
    env = agent.make_env()
    assert env.action_space.contains(agent.act(*env.reset(seed=0)))
