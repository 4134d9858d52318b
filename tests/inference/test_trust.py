import shutil
import sys

import pytest
import yaml

from rlgrad import InputError, load_agent, make_config, resume, train
from rlgrad.algos import PPO
from rlgrad.cli.eval import main as evaluate
from rlgrad.cli.export import main as export
from rlgrad.cli.train import main
from tests.helpers import rewrite_checkpoint
from tests.toy_envs import Counter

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
        ("env", "rlgrad.envs.host.worker.os.getcwd"),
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


def test_ones_own_run_needs_no_trust_wherever_it_is_moved(tmp_path, call, as_another_user):
    settings = ("train.total_steps=16", "eval.episodes=1", f"algo._target_={__name__}.Mine")
    train(make_config(*settings, env=Counter), tmp_path / "here")
    run = (tmp_path / "here").rename(tmp_path / "there")
    assert call(run, "env.kwargs.length=2", main=evaluate)[0] == 0
    assert resume(run, "train.total_steps=32")["steps"] == 32

    as_another_user()
    code, _, message = call(f"resume={run}", main=main)
    assert (code, "toy_envs.Counter" in message, "add --trust" in message) == (2, True, True)
    assert call(run, main=evaluate)[0] == 2
    assert call(run, "--onnx", tmp_path / "agent.onnx", main=export)[0] == 0
    assert call(f"resume={run}", "train.total_steps=48", "--trust", main=main)[0] == 0
    assert resume(run, "train.total_steps=64")["steps"] == 64


class Mine(PPO):
    pass


CALL = {"_target_": "senders_code.MLP"}


@pytest.mark.parametrize("in_checkpoint", [True, False], ids=["checkpoint", "config.yaml"])
@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        *((section, *CALL, *CALL.values()) for section in ("algo", "env", "network", "optimizer")),
        ("train", "callbacks", [CALL]),
        ("env", "reset_options", {"x": CALL}),
        ("eval", "env", {"kwargs": {"x": CALL}, "wrappers": None, "reset_options": None}),
    ],
)
def test_resuming_a_finished_run_imports_nothing(section, key, value, in_checkpoint, run_with):
    run = run_with(section, key, value) if in_checkpoint else run_with("log", "quiet", False)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config[section][key] = value
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match=r"trust=True|a resumed run keeps"):
        resume(run)
    assert "senders_code" not in sys.modules


def test_known_code_with_other_arguments_needs_trust(tmp_path):
    train(make_config("train.total_steps=16", "eval.episodes=0", env=Counter), tmp_path)
    rewrite_checkpoint(tmp_path, lambda state: state["config"]["env"]["kwargs"].update(length=9))
    with pytest.raises(InputError, match="trust=True"):
        load_agent(tmp_path)
