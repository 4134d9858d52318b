"""An override means the same in training, on resuming and in an evaluation."""

import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlgrad import InputError, make_config, resume, train
from rlgrad.cli.eval import main as evaluate
from rlgrad.cli.train import main
from rlgrad.config.keys import by_declared_key, flatten, for_evaluation, role_of, unflatten
from rlgrad.config.parsing import parse_config
from rlgrad.config.types import LEARNING
from rlgrad.frontend.api import as_overrides
from rlgrad.frontend.arguments import parse_overrides, read_command
from rlgrad.frontend.coercion import coerce_values


class Market(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, market=None, **options):
        self.pay = market["price"] - market["fee"] if market else 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps / 5]), self.pay, self.steps == 5, False, {"cold": 1}


def scaled(env, factor: int = 1, is_on: bool = True):
    return env


gym.register("Unversioned", Market)
MARKET = ("env=gym", f"env._target_={__name__}.Market")
PRICES = ("env.kwargs.market.price=3", "env.kwargs.market.fee=1")


def test_an_evaluation_changes_one_value_inside_an_argument(tmp_path, call):
    assert train(make_config(*MARKET, *PRICES, "policy=random"), tmp_path)["eval"]["mean"] == 10
    output = call(tmp_path, "env.kwargs.market.fee=2", "--json", main=evaluate)[1]
    assert json.loads(output)["mean"] == 5
    assert resume(tmp_path, "eval.env.kwargs.market.fee=3")["eval"]["mean"] == 0


def test_the_evaluations_arguments_are_merged_at_every_depth_but_not_across_targets():
    own = ("env.kwargs.data={_target_:dict,a:1}", "eval.env.kwargs.data={_target_:list}")
    config = make_config(*MARKET, *PRICES, *own, "eval.env.kwargs.market.fee=2")
    expected = {"market": {"price": 3, "fee": 2}, "data": {"_target_": "list"}}
    assert for_evaluation(config).env.kwargs == expected


OVERRIDES = [
    "env.kwargs.market.fee=2",
    "env.kwargs.market={tax:5}",
    "env.kwargs.market.hours.open=yes",
    "env.kwargs={market:{hours:{close:17}}}",
    "env.kwargs.sizes.1=7",
    "env.kwargs.flag=off",
    "env.reset_options.level.name=no",
    "env.log_info.parts.wear=sum",
    "env.wrappers.0.factor=2k",
    "env.wrappers.0.is_on=no",
    "eval.env.kwargs.market.fee=4",
    "network.hidden.0=8",
    "constraints.parts.wear=10k",
    "constraints={cold:2}",
]
WITH_VARIABLES = [
    "env.kwargs.a='https://host/?token=${oc.env:SET}&b=1'",
    "env.kwargs.b=[${oc.env:SET,other},${oc.env:UNSET,other}]",
    "env.kwargs.c='${oc.decode:${oc.env:SET}}'",
    r"env.kwargs.d='\${oc.env:SET}'",
    {"env.kwargs.e": "${oc.env:SET} ${seed}"},
]
BASE = (
    *MARKET,
    *PRICES,
    "env.kwargs.sizes=[1,2]",
    f"env.wrappers=[{{_target_:{__name__}.scaled,factor:1,is_on:true}}]",
    "network.hidden=[4,4]",
    "constraints.speed=1",  # a first limit would change the preset, and a saved config has none
)


@settings(max_examples=6)
@given(st.permutations(OVERRIDES), st.integers(4, len(OVERRIDES)))
def test_overrides_of_a_saved_config_give_what_training_would(overrides, count):
    overrides = overrides[:count]
    saved = flatten(make_config(*BASE))
    changes = by_declared_key(coerce_values(parse_overrides(overrides), saved), saved)
    assert flatten(parse_config(unflatten(saved | changes))) == flatten(
        make_config(*BASE, *overrides)
    )


def test_a_saved_config_takes_references_as_training_does(monkeypatch):
    monkeypatch.setenv("SET", "12")
    overrides = parse_overrides(as_overrides(tuple(WITH_VARIABLES), for_hydra=False))
    expected = flatten(make_config(*MARKET, *WITH_VARIABLES))["env.kwargs"]
    assert by_declared_key(overrides, {}) == {"env.kwargs": expected}
    with pytest.raises(InputError, match=r"env\.kwargs\.a: a saved run takes no other"):
        parse_overrides(["env.kwargs.a=${seed}"])


def test_an_item_that_a_list_lacks_is_named():
    with pytest.raises(InputError, match=r"env\.kwargs\.sizes\.2: the list has no item '2'"):
        by_declared_key({"env.kwargs.sizes.2": 1}, {"env.kwargs": {"sizes": [1, 2]}})


def test_each_limit_is_a_key_of_its_own(tmp_path, call):
    limits = ("constraints.cold=1", "constraints.parts.wear=2")
    values = flatten(make_config(*MARKET, *limits))
    assert (values["constraints.cold"], values["constraints.parts.wear"]) == (1, 2)
    assert unflatten(values)["constraints"] == {"cold": 1, "parts.wear": 2}
    assert role_of("constraints.parts.wear") == LEARNING
    explained = [line.split() for line in call(*limits, "--explain", main=main)[1].splitlines()]
    assert ["constraints.parts.wear", "2.0", "constraints.parts.wear=2"] in explained

    train(make_config(*MARKET, limits[0], "train.total_steps=16", "eval.episodes=0"), tmp_path)
    assert resume(tmp_path, limits[0], "train.total_steps=32")["steps"] == 32
    with pytest.raises(InputError, match=r"keeps its constraints\.cold=1"):
        resume(tmp_path, "constraints.cold=2")


def test_an_id_with_a_module_needs_no_version():
    short = make_config(f"env={__name__}:Unversioned")
    assert short == make_config("env=gym", f"env.id={__name__}:Unversioned")
    with pytest.raises(InputError, match=r"env=gym env\.id=Unversioned"):
        make_config("env=Unversioned")


def test_a_stack_of_frames_has_a_limit():
    with pytest.raises(InputError, match=r"env\.frame_stack=1,000,000,000,000 is over the limit"):
        make_config("env.frame_stack=1e12")


@pytest.mark.parametrize("section", ["optimizer", "env", "constraints"])
def test_the_value_of_a_flag_is_no_override(section):
    assert read_command(["--cfg", "job", "-p", section]).arguments[-1] == section
