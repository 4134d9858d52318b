"""Every released format must keep opening. Never regenerate or edit a sample: add a new one."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from rlgrad import load_agent, make_config, read_metrics, resume, train
from rlgrad.cli.eval import main as evaluate
from rlgrad.cli.report import main as report
from rlgrad.config.keys import flatten
from rlgrad.config.parsing import parse_config
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from rlgrad.runs.checkpoints import find_checkpoint, find_resumable, spaces_of
from rlgrad.runs.migrate.settings import upgrade_config
from rlgrad.runs.reading import read_config
from tests.helpers import checkpoint, open_trainer, rows, summary
from tests.runs.pins import policy_outputs

SAMPLES = Path(__file__).parent / "samples" / "format_1"
# What each sample's agents did, as computed by a release that wrote format 1.
POLICIES = json.loads((SAMPLES.parent / "format_1_policies.json").read_text())
LATER_POLICIES = {
    f"format_{number}/{name}": outputs
    for number in (2, 3)
    for name, outputs in json.loads(
        (SAMPLES.parent / f"format_{number}_policies.json").read_text()
    ).items()
}
# The values in a rollout of four more steps, as the release that wrote each sample computed them.
EXPECTED_VALUES = {
    "cartpole": [0.08585, 0.11047, 0.12776, 0.13963],
    "pong": [0.34041, 0.33969, 0.33974, 0.33999],
    "carry_over": [0.00044, 0.03696, 0.06884, 0.08944, 0.10295, 0.1118],
    "recurrent": [-0.07032, -0.05605, -0.05313, -0.04842],  # with normalisers and a wrapper
    "revision_2": [0.1171, 0.12326, 0.12628, 0.12709],  # with a wrapper's statistics
}
each_sample = pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.iterdir()))


def trusted_spaces(config):
    return spaces_of(config, trust=True)


@each_sample
def test_a_stored_agent_acts_as_it_did(name):
    for which, expected in POLICIES[name].items():
        np.testing.assert_allclose(policy_outputs(SAMPLES / name, which), expected, 0, 2e-6)


@pytest.mark.parametrize("name", LATER_POLICIES)
def test_a_run_of_a_later_format_acts_as_it_did_and_goes_on(name, tmp_path, capsys):
    sample = SAMPLES.parent / name
    for which, expected in LATER_POLICIES[name].items():
        np.testing.assert_allclose(policy_outputs(sample, which), expected, 0, 2e-6)
    folder = shutil.copytree(sample, tmp_path / name)
    assert resume(folder, "train.total_steps=192", "eval.episodes=0", trust=True)["steps"] >= 192
    assert "could not be restored" not in capsys.readouterr().err


@pytest.mark.parametrize("name", EXPECTED_VALUES)
def test_a_stored_run_goes_on_from_where_it_was(name):
    state = find_resumable(SAMPLES / name, trusted_spaces)[1]
    with open_trainer(parse_config(state["config"])) as trainer:
        assert trainer.load_state_dict(state) == 0
        assert trainer.steps == 64
        rollout, _ = trainer.collector.collect(trainer.algorithm.wish, 4, trainer.stopwatch)
    expected = torch.tensor(EXPECTED_VALUES[name])
    torch.testing.assert_close(rollout.values.flatten(), expected, atol=2e-5, rtol=0)


@each_sample
def test_a_stored_run_evaluates_and_resumes_into_todays_format(name, tmp_path, capsys, call):
    sample = SAMPLES / name
    assert (
        call(sample, "--trust", "--episodes=1", "eval.max_episode_steps=9", main=evaluate)[0] == 0
    )
    folder = shutil.copytree(sample, tmp_path / name)
    longer = ["train.total_steps=192", "train.stop_when_solved=false", "eval.episodes=0"]
    assert resume(folder, *longer, trust=True)["steps"] >= 192
    # A game with several agents that was under way restarts. Nothing else is lost.
    assert ("could not be restored" in capsys.readouterr().err) == (name == "agents")
    trained = [row for row in rows(sample) if "eval/mean" not in row]
    assert [row for row in rows(folder) if "eval/mean" not in row][: len(trained)] == trained
    assert (summary(sample)["format"], summary(folder)["format"]) == (1, 4)
    assert checkpoint(folder)["format"] == 4


@pytest.mark.parametrize("name", ["cartpole", "batched", "carry_over"])
def test_an_episode_under_way_keeps_its_score(name, tmp_path):
    """CartPole pays 1 in each step, so each score is its episode's length."""
    folder = shutil.copytree(SAMPLES / name, tmp_path / name)
    resume(folder, "train.total_steps=256", "eval.episodes=0")
    episodes = rows(folder, "episode/return")
    assert len(episodes) > len(rows(SAMPLES / name, "episode/return"))
    assert all(row["episode/return"] == row["episode/length"] for row in episodes)
    if name != "batched":  # which has two environments
        assert [row["step"] for row in episodes] == np.cumsum(
            [row["episode/length"] for row in episodes]
        ).tolist()


def test_a_stored_reward_offset_goes_on_as_a_baseline():
    state = find_resumable(SAMPLES / "offsets", trusted_spaces)[1]
    with open_trainer(parse_config(state["config"])) as trainer:
        trainer.load_state_dict(state)
        rollout, episodes = trainer.collector.collect(trainer.algorithm.wish, 32, trainer.stopwatch)
    assert rollout.rewards.abs().max() < 3
    assert rollout.rewards.std() > 0.05
    assert all(e.score + 5 * e.info["error"] == pytest.approx(5e5, abs=1e-6) for e in episodes)


@pytest.mark.parametrize("name", ["cold", "offsets", "picture_as_floats"])
def test_a_stored_agent_exports(name):
    model = to_onnx(load_trained(SAMPLES / name, None, trust=True, builds_env=False))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    agent = load_agent(SAMPLES / name, trust=True)
    obs = agent.make_env().reset(seed=0)[0]
    named = {f"observation.{k}": v for k, v in obs.items()} if type(obs) is dict else {}
    inputs = {key: np.array([value]) for key, value in (named or {"observation": obs}).items()}
    (action,) = session.run(["action"], inputs)[0]
    np.testing.assert_allclose(action, agent.act(obs, greedy=True), 0, 1e-5)


def test_all_samples_are_reported_and_an_old_run_joins_its_new_seeds(tmp_path, call):
    folder = shutil.copytree(SAMPLES, tmp_path / "runs")
    assert len({row["run"] for row in read_metrics(folder)}) == len(POLICIES)
    config = parse_config(read_config(SAMPLES / "cartpole") | {"seed": 9})
    train(config, folder / "another_seed")
    code, output, _ = call(folder, "--json", main=report)
    assert code == 0
    assert any(9 in group["seeds"] and group["runs"] > 1 for group in json.loads(output)["groups"])


def test_a_cold_checkpoint_is_known_as_such():
    for which in ("last", "best"):
        assert find_checkpoint(SAMPLES / "cold", which)[1]["temperature"] == 0.25


@each_sample
def test_an_upgraded_config_has_every_key(name):
    """For a new key, enter the value that old runs imply in `migrate/settings.py`."""
    upgraded = read_config(SAMPLES / name)
    assert flatten(parse_config(upgraded)).keys() == flatten(upgraded).keys()
    if name == "cartpole":
        assert flatten(upgraded).keys() == flatten(make_config()).keys()


def test_a_confirmed_run_keeps_its_verdict(tmp_path):
    folder = shutil.copytree(SAMPLES / "confirmed", tmp_path / "run")
    stored = summary(folder)
    stored["eval"]["greedy"] = False
    assert stored.items() <= resume(folder).items()
    longer = resume(folder, "train.stop_when_solved=false", "train.total_steps=512")
    assert (longer["steps"], longer["solved"]) == (512, stored["solved"])
    assert stored["solved"]["confirmation_steps"] > 0


RELEASED = json.loads((SAMPLES.parent / "release_0.1.0.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_a_run_of_0_1_0_acts_exports_evaluates_reports_and_resumes(name, tmp_path, call):
    folder = shutil.copytree(SAMPLES.parent / "format_3" / name, tmp_path / name)
    for which, expected in RELEASED[name]["policies"].items():
        np.testing.assert_allclose(policy_outputs(folder, which), expected, 0, 2e-6)
    # Whatever its evaluation did, its `act` drew the actions, and its export did not.
    agent = load_agent(folder)
    obs, _ = agent.make_env().reset(seed=0)
    drawn = [np.ravel(agent.act(obs)) for _ in range(8)]
    np.testing.assert_allclose(drawn, RELEASED[name]["actions"], 0, 1e-5)
    model = to_onnx(load_trained(folder, None, trust=False, builds_env=False))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (actions,) = session.run(["action"], {"observation": np.stack([obs] * 8)})
    np.testing.assert_allclose(actions, [agent.act(obs, greedy=True)] * 8, 0, 1e-5)

    result = json.loads(call(folder, "--json", "--seed=3", main=evaluate)[1])
    assert result["greedy"] == (name == "greedy")
    if name == "greedy":  # which has `eval.seed`, and so plays the same episodes in every release
        assert result["returns"] == pytest.approx(summary(folder)["eval"]["returns"], abs=1e-4)
    assert json.loads(call(folder, "--json", main=report)[1])["groups"][0]["runs"] == 1
    assert resume(folder, "train.total_steps=96")["steps"] == 96


def test_a_stored_simulator_that_clipped_its_scores_goes_on_with_raw_ones():
    kwargs = {"task_id": "Pong-v5", "reward_clip": True, "episodic_life": True}
    env = upgrade_config({"env": {"_target_": "envpool.make_gymnasium", "kwargs": kwargs}})["env"]
    assert (env["kwargs"], env["clip_rewards"]) == ({"task_id": "Pong-v5"}, True)
