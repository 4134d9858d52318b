import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from rlgrad import InputError, TrainingError, make_config
from rlgrad.cli.train import main
from rlgrad.config.keys import (
    _ATARI_ROLES,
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
from rlgrad.frontend.source import atari_fields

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


# Stored configs hold the names of targets, and programs call the rest with these parameters.
PUBLIC = {
    "rlgrad.make_config": "settings env config_dir",
    "rlgrad.train": "config folder callbacks",
    "rlgrad.resume": "run settings env callbacks trust",
    "rlgrad.load_agent": "run checkpoint seed trust env",
    "rlgrad.read_metrics": "folders",
    "rlgrad.algos.PPO": "horizon epochs minibatch_size gamma gae_lambda clip max_kl",
    "rlgrad.algos.A2C": "horizon gamma gae_lambda value_weight",
    "rlgrad.algos.Reinforce": "episodes_per_update returns baseline",
    "rlgrad.algos.GradientScaling": "episodes_per_update loss signal",
    "rlgrad.algos.Horizon": "steps",
    "rlgrad.algos.FinishedReturns": "steps",
    "rlgrad.algos.discounted_returns": "rewards ends discount",
    "rlgrad.nets.MLP": "space hidden activation",
    "rlgrad.nets.Auto": "space hidden activation",
    "rlgrad.nets.CNN": "space convolutions hidden",
    "rlgrad.nets.SparseMLP": "space embedding hidden",
    "rlgrad.envs.Atari": "game frame_skip sticky_actions",
    "rlgrad.envs.atari.Atari": "game",
    "rlgrad.envs.make_gym": "id",
    "rlgrad.envs.from_python": "name",
    **dict.fromkeys(("rlgrad.algos.Algorithm", "rlgrad.algos.WholeEpisodes"), ""),
    **{f"rlgrad.cli.{command}.main": "" for command in ("train", "eval", "report", "export")},
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_names_that_stored_configs_and_programs_hold(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters
    assert parameters.keys() >= set(PUBLIC[name].split())


def test_the_errors_keep_the_types_that_programs_catch():
    assert issubclass(InputError, ValueError)
    assert issubclass(TrainingError, RuntimeError)


def test_every_key_that_the_roles_name_for_atari_is_an_option_of_it():
    assert _ATARI_ROLES.keys() <= atari_fields().keys()


def test_the_manual_shows_what_explain_prints(call):
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    found = re.search(r"    rlgrad-train (.*--explain)\n\n((?:    .*\n)+)", page)
    shown = [line.split() for line in found[2].splitlines()]
    printed = [line.split() for line in call(*found[1].split(), main=main)[1].splitlines()]
    assert len(shown) > 3
    assert [row for row in shown if row not in printed] == []
