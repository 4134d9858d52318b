import shutil
import sys

import pytest

from rlgrad import InputError, load_agent, make_config, train
from tests.helpers import rewrite_checkpoint

MODULE = """
import gymnasium
from rlgrad.envs import make_gym
from rlgrad.nets import MLP
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(make_config("train.total_steps=16", "eval.episodes=0"), folder)
    return folder


@pytest.fixture
def run_with(original, tmp_path, monkeypatch):
    """A run whose config may name the module `senders_code`, which can be imported."""
    (tmp_path / "senders_code.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def change(section, key, value):
        run = shutil.copytree(original, tmp_path / "run")
        rewrite_checkpoint(run, lambda state: state["config"][section].update({key: value}))
        return run

    yield change
    sys.modules.pop("senders_code", None)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("env", "_target_", "senders_code.make_gym"),
        ("env", "id", "senders_code:CartPole-v1"),
        ("network", "_target_", "senders_code.MLP"),
    ],
)
def test_foreign_code_is_imported_only_with_trust(section, key, value, run_with):
    run = run_with(section, key, value)
    with pytest.raises(InputError, match=f"{section}.{key}={value}.*trust=True"):
        load_agent(run)
    assert "senders_code" not in sys.modules
    agent = load_agent(run, trust=True)
    assert agent.act(agent.make_env().reset()[0]) in (0, 1)
    assert "senders_code" in sys.modules


@pytest.mark.parametrize(
    ("section", "target"),
    [
        ("env", "rlgrad.envs.worker.os.getcwd"),
        ("env", "rlgrad.train"),
        ("network", "torch.nn.modules.module.torch.load"),
        ("network", "torch.nn.Parameter"),
    ],
)
def test_a_name_that_only_begins_like_a_trusted_one_is_foreign(section, target, run_with):
    with pytest.raises(InputError, match="trust=True"):
        load_agent(run_with(section, "_target_", target))


@pytest.mark.parametrize("section", ["algo", "optimizer"])
def test_the_algorithm_and_the_optimizer_are_never_imported(section, run_with):
    assert load_agent(run_with(section, "_target_", "senders_code.MLP")).act([0] * 4) in (0, 1)
    assert "senders_code" not in sys.modules


def test_torchs_layers_need_no_trust(tmp_path):
    network = ("network._target_=torch.nn.Identity", "~network.hidden", "~network.activation")
    train(make_config("train.total_steps=16", "eval.episodes=0", *network), tmp_path)
    assert load_agent(tmp_path).act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("kwargs", {"id": "senders_code:CartPole-v1"}),
        ("wrappers", ["senders_code.MLP"]),
        ("wrappers", [{"_target_": "gymnasium.wrappers.RecordVideo", "video_folder": "x"}]),
    ],
)
def test_arguments_and_wrappers_are_no_way_around_trust(key, value, run_with):
    with pytest.raises(InputError, match="trust=True"):
        load_agent(run_with("env", key, value))
    assert "senders_code" not in sys.modules


def test_a_plain_wrapper_needs_no_trust(run_with):
    agent = load_agent(run_with("env", "wrappers", ["gymnasium.wrappers.FlattenObservation"]))
    assert str(agent.make_env()).startswith("<FlattenObservation")
