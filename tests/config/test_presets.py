import re
import subprocess
import sys

import pytest

from rlgrad import make_config, train
from rlgrad.algos import PPO, GradientScaling, Reinforce
from rlgrad.cli.train import main
from rlgrad.config.keys import choices
from rlgrad.frontend.presets import FACTS, bundled_presets
from tests.helpers import checkpoint, same_weights


class MyPPO(PPO):
    pass


class MyReinforce(Reinforce):
    pass


class MyGradientScaling(GradientScaling):
    pass


@pytest.fixture
def with_files(tmp_path):
    def config(files, *overrides):
        for name, text in files.items():
            (tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "conf" / f"{name}.yaml").write_text(text)
        return make_config("--config-dir", str(tmp_path / "conf"), *overrides)

    return config


def test_every_heading_names_real_choices():
    """A misspelt one would never apply, and nothing would say so."""
    for name, sections in bundled_presets().items():
        assert not sections or any(name.endswith(f"_{env}") for env in choices("env"))
        for _, conditions in sections:
            for group, names in conditions.items():
                assert set(names) <= ({"open", "set"} if group in FACTS else choices(group).keys())


def test_an_environment_without_a_preset_takes_its_familys():
    assert make_config("algo=reinforce", "env=acrobot").optimizer.lr == 3e-3


@pytest.mark.parametrize(
    ("settings", "horizon"),
    [
        ("train.total_steps=16k", 128),
        ("train.total_steps=409599", 128),
        ("train.total_steps=409600", 256),  # 200 updates of 8 environments
        ("train.total_steps=1M", 512),
        ("train.total_steps=1e9", 512),
        ("train.total_steps=1M env.num_envs=64", 128),
        ("train.total_episodes=100", 128),
        ("algo.episodes_per_update=4", 128),
        ("train.total_steps=1M algo.horizon=32", 32),
    ],
)
def test_the_general_horizon_follows_the_budget(settings, horizon):
    assert make_config("env=Acrobot-v1", *settings.split()).algo.horizon == horizon


def test_a_preset_can_be_chosen_by_name(with_files):
    assert make_config("preset=ppo_cartpole") == make_config()
    assert make_config("env=acrobot", "preset=ppo_cartpole").algo.horizon == 64
    files = {"experiment/mine": "defaults: [{override /preset: ppo_lunar_lander}]"}
    assert with_files(files, "experiment=mine").algo.gamma == 0.993


@pytest.mark.parametrize(
    ("algo", "name"),
    [("ppo", "MyPPO"), ("reinforce", "MyReinforce"), ("gradient_scaling", "MyGradientScaling")],
)
def test_an_unchanged_subclass_gives_its_parents_weights(algo, name, with_files, tmp_path):
    short = ("train.total_steps=2100", "eval.episodes=0")
    files = {"algo/mine": f"defaults: [{algo}]\n_target_: tests.config.test_presets.{name}"}
    train(with_files(files, "algo=mine", *short), tmp_path / "child")
    train(make_config(f"algo={algo}", *short), tmp_path / "parent")
    assert same_weights(*(checkpoint(tmp_path / run)["agent"] for run in ("child", "parent")))


@pytest.mark.parametrize(
    ("group", "parent", "key", "value"),
    [
        ("algo", "ppo", "epochs", 2),
        ("env", "pong", "frame_stack", 2),
        ("network", "sparse_mlp", "patches", [9]),
        ("optimizer", "adam", "lr", 0.5),
    ],
)
def test_a_variant_inherits_the_presets_but_keeps_its_own_values(
    group, parent, key, value, with_files
):
    files = {
        f"{group}/middle": f"defaults: [{parent}, _self_]\n{key}: {value}",
        f"{group}/mine": "defaults: [middle]",
    }
    found = with_files(files, *["env=pong"] * (group != "env"), f"{group}=mine")
    assert found == make_config("env=pong", f"{group}.{key}={value}")


@pytest.mark.parametrize("chosen", [(), ("preset=mine_cartpole",)])
def test_the_users_preset_may_build_on_a_bundled_one(chosen, with_files):
    files = {
        "algo/mine": "defaults: [ppo]",
        "preset/mine_cartpole": "defaults: [ppo_cartpole, _self_]\nalgo: {gamma: 0.5}",
    }
    assert with_files(files, "algo=mine", *chosen) == make_config("algo.gamma=0.5")


def test_the_user_may_add_to_a_bundled_preset_for_a_network_of_their_own(with_files):
    files = {
        "network/mine": "_target_: rlgrad.nets.MLP\nhidden: [3]\nactivation: relu",
        "preset/ppo_cartpole/mine": "algo: {epochs: 3}",
    }
    algo = with_files(files, "network=mine").algo
    assert (algo.epochs, algo.gamma) == (3, 0.98)


def test_explain_says_where_each_value_came_from(call, with_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with_files({"experiment/mine": "algo: {clip: 0.3}"})
    arguments = ("--config-dir", "conf", "experiment=mine", "seed=4", "env.kwargs.a=1")
    code, output, _ = call(*arguments, "--explain", main=main)
    rows = {key: rest for key, *rest in (re.split("  +", line) for line in output.splitlines())}
    assert (code, (tmp_path / "runs").exists()) == (0, False)
    assert rows["seed"] == ["4", "seed=4"]
    assert rows["env.kwargs"] == ['{"a": 1}', "env.kwargs.a=1"]
    assert rows["algo.clip"] == ["0.3", str(tmp_path / "conf" / "experiment" / "mine.yaml")]
    assert rows["algo.gamma"] == ["0.98", "conf/presets/ppo.yaml, env=cartpole"]
    assert rows["algo.gae_lambda"] == ["0.95", "conf/algo/ppo.yaml"]
    assert rows["eval.episodes"] == ["20", "rlgrad/config/schema.py"]


PROGRAM = """
from dataclasses import dataclass
import hydra, rlgrad
from hydra.core.config_store import ConfigStore

@dataclass
class Mine:
    seed: int = 0

ConfigStore.instance().store("config", Mine)
ConfigStore.instance().store("adam", Mine, group="optimizer")

@hydra.main(config_name="config", version_base="1.2")
def main(mine):
    config = rlgrad.make_config(f"seed={mine.seed}")
    after = hydra.compose("config", return_hydra_config=True).hydra
    print("got", config.seed, config.algo.gamma, after.job.name, after.runtime.version_base)
    assert not any("rlgrad" in source.schema for source in after.runtime.config_sources)

main()
"""


def test_make_config_inside_another_hydra_program_leaves_that_one_as_it_was(tmp_path):
    (tmp_path / "theirs.py").write_text(PROGRAM)
    command = [sys.executable, "theirs.py", "-m", "seed=3,4"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    found = [line for line in result.stdout.splitlines() if line.startswith("got")]
    assert found == ["got 3 0.98 theirs 1.2", "got 4 0.98 theirs 1.2"], result.stderr
