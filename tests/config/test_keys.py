import inspect
from importlib import import_module

import pytest

from rlgrad import make_config
from rlgrad.config.keys import (
    SCHEMA_FIELDS,
    choices,
    default_of,
    differences,
    flatten,
    role_of,
    unflatten,
)
from rlgrad.config.parsing import parse_config
from rlgrad.config.types import EVALUATION, INTERNAL, LEARNING, MACHINE, RECORD, SCORE, Role

MAIN_ROLES = LEARNING | SCORE | EVALUATION | MACHINE | RECORD | INTERNAL


def test_every_declared_key_names_one_main_role():
    for key, field in SCHEMA_FIELDS.items():
        if not key.endswith(".target"):
            (role,) = (mark for mark in field.metadata if isinstance(mark, Role))
            assert len(role & MAIN_ROLES) == 1, key


@pytest.mark.parametrize(
    ("key", "role"),
    [
        ("env.sticky_actions", SCORE),
        ("env.frame_size", LEARNING),
        ("env.an_option_of_the_users", SCORE),
        ("algo.an_option_of_the_users", LEARNING),
    ],
)
def test_an_option_has_its_annotations_role_or_its_sections(key, role):
    assert role_of(key) & MAIN_ROLES == role


def test_a_key_that_one_config_lacks_is_a_difference():
    values = flatten(make_config("env=pong", "preset=none"))
    whole = parse_config(unflatten(values))
    patches = values.pop("network.patches")
    lacking = parse_config(unflatten(values))
    assert differences(whole, whole) == {}
    assert differences(lacking, whole) == {"network.patches": (None, patches)}


@pytest.mark.parametrize(("algo", "horizon"), [("a2c", 5), ("ppo", 128)])
def test_an_options_default_is_that_of_its_own_algorithm(algo, horizon):
    settings = flatten(make_config(f"algo={algo}", "algo.horizon=7"))
    assert default_of("algo.horizon", settings) == horizon


@pytest.mark.parametrize(
    "choice", [f"{group}={name}" for group in ("algo", "network") for name in choices(group)]
)
def test_where_a_class_has_a_default_its_file_has_the_same(choice):
    """An older run gets the class's, and a report takes that to be the file's."""
    section = getattr(make_config(choice, "preset=none"), choice.partition("=")[0])
    for name, parameter in inspect.signature(section.locate()).parameters.items():
        if parameter.default is not parameter.empty:
            assert section.options[name] == parameter.default, name


PUBLIC = {
    "rlgrad": "make_config train resume load_agent InputError TrainingError",
    "rlgrad.algos": "PPO Reinforce GradientScaling Algorithm Horizon FinishedReturns "
    "WholeEpisodes discounted_returns",
    "rlgrad.nets": "MLP Auto CNN SparseMLP",
    "rlgrad.envs": "Atari make_gym from_python",
    "rlgrad.envs.atari": "Atari",
    **{f"rlgrad.cli.{command}": "main" for command in ("train", "eval", "report", "export")},
}


@pytest.mark.parametrize("module", PUBLIC)
def test_the_names_that_stored_configs_and_programs_hold(module):
    assert all(callable(getattr(import_module(module), name)) for name in PUBLIC[module].split())
