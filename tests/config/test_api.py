import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from rlgrad import InputError, make_config, train
from rlgrad.config.keys import choices, flatten
from rlgrad.frontend.presets import FACTS, bundled_presets
from tests.helpers import checkpoint


def test_a_preset_beats_the_group_and_the_command_line_beats_the_preset():
    def gamma(*overrides):
        return make_config("env=cartpole", *overrides).algo.gamma

    assert (gamma("preset=none"), gamma(), gamma("algo.gamma=0.5")) == (0.99, 0.98, 0.5)


def test_a_presets_values_stay_with_the_choice_they_were_tuned_for():
    plain = make_config("env=pong", "optimizer=sgd", "preset=none")
    assert make_config("env=pong", "optimizer=sgd").optimizer == plain.optimizer
    plain = make_config("env=pong", "network=mlp", "preset=none")
    assert make_config("env=pong", "network=mlp").optimizer == plain.optimizer


@pytest.mark.parametrize("env", ["pong", "atari"])
def test_the_nature_cnn_gives_the_classic_set_up(env):
    config = make_config(f"env={env}", "network=nature_cnn")
    frames = (config.env.frame_size, config.env.frame_stack, config.env.crop_rows)
    assert frames == ((84, 84), 4, None)
    assert (config.env.num_envs, config.algo.horizon, config.optimizer.lr) == (8, 128, 2.5e-4)


def test_pong_follows_the_published_protocol():
    env = make_config("env=pong").env
    assert (env.game, env.frame_skip, env.noop_max, env.sticky_actions) == ("pong", 4, 30, 0)


@pytest.mark.parametrize(
    ("env", "network"), [("cartpole", "MLP"), ("pong", "SparseMLP"), ("atari", "CNN")]
)
def test_the_default_network_suits_the_environment(env, network):
    assert make_config(f"env={env}").network.target == f"rlgrad.nets.{network}"


@pytest.mark.parametrize("spelling", ["1e6", "1_000_000", "1000000", "1.0e+6"])
def test_spellings_of_a_million(spelling):
    assert make_config(f"train.total_steps={spelling}").train.total_steps == 1_000_000


def test_case_and_hyphens_in_a_choice_do_not_matter():
    assert make_config("algo=Gradient-Scaling") == make_config("algo=gradient_scaling")


def test_an_experiment_takes_no_preset_and_yields_to_the_command_line():
    config = make_config("experiment=episodic_ppo", "network=sparse_mlp", "algo.epochs=2")
    assert (config.algo.gamma, config.env.actions, config.algo.epochs) == (0.99, None, 2)
    assert config.network.target == "rlgrad.nets.SparseMLP"


def test_the_config_is_frozen():
    with pytest.raises(ValidationError):
        make_config().algo.gamma = 0.5


@settings(max_examples=12)
@given(
    st.sampled_from(["algo.gamma", "algo.gae_lambda", "env.sticky_actions"]),
    st.floats(-2, 2) | st.sampled_from([float("nan"), float("inf")]),
)
def test_a_fraction_is_taken_or_refused_by_name(key, value):
    if 0 <= value <= 1:
        section, name = key.split(".")
        assert getattr(getattr(make_config("env=pong", f"{key}={value}"), section), name) == value
    else:
        with pytest.raises(InputError, match=key):
            make_config("env=pong", f"{key}={value}")


@pytest.mark.parametrize(
    ("algo", "env", "network", "optimizer"),
    [
        (algo, env, network, optimizer)
        for (env, network), algo, optimizer in zip(
            itertools.product(("gym", "pong", "atari"), choices("network")),
            itertools.cycle(choices("algo")),
            itertools.cycle([*choices("optimizer"), "adam"]),
        )
    ],
)
def test_each_network_on_each_kind_of_environment_trains_or_is_refused(
    algo, env, network, optimizer, tmp_path
):
    overrides = [f"algo={algo}", f"env={env}", f"network={network}", f"optimizer={optimizer}"]
    overrides += ["train.max_episode_steps=5"]  # so that every algorithm has returns to learn from
    overrides += ["algo.entropy_weight=0.1"]  # which moves the weights even with no reward
    overrides += ["env.id=Pendulum-v1"] * (env == "gym")
    short = ("env.num_envs=2", "env.processes=1", "train.total_steps=40", "eval.episodes=1")
    config = make_config(*overrides, *short, "eval.max_episode_steps=5")
    if network == "set" or (env == "gym" and network.endswith(("_cnn", "_mlp"))):
        with pytest.raises(InputError, match=r"[Uu]se network=auto"):
            train(config, tmp_path)
    else:
        assert train(config, tmp_path)["steps"] == 40
        first, last = (checkpoint(tmp_path, name)["agent"] for name in ("previous", "last"))
        layers = [
            k for k in last if k.endswith("weight") and last[k].dim() > 1 and "value" not in k
        ]
        assert [key for key in layers if first[key].equal(last[key])] == []


@pytest.mark.parametrize(
    "preset", [name for name, sections in bundled_presets().items() if sections]
)
def test_every_value_of_a_preset_reaches_its_run(preset):
    algo, env = next((a, preset[len(a) + 1 :]) for a in choices("algo") if preset.startswith(a))
    for (origin, values), conditions in bundled_presets()[preset]:
        chosen = [
            f"{group}={names[0]}" for group, names in conditions.items() if group not in FACTS
        ]
        chosen += ["constraints.cold=1"] * ("constraints" in conditions)
        chosen += ["env.id=Any-v0"] * (env == "gym")
        chosen += ["env._target_=tests.toy_envs.Counter"] * (env == "pettingzoo")
        chosen += ["train.total_episodes=9"] * ("budget" not in conditions)
        found = flatten(make_config(f"algo={algo}", f"env={env}", *chosen))
        expected = {**flatten(values)}
        for key, rule, value in (("horizon", "by_budget", 128), ("minibatch_size", "auto", 256)):
            if expected.get(f"algo.{key}") == rule:
                expected[f"algo.{key}"] = value
        assert {key: found[key] for key in expected} == expected, origin
