"""Values and files as people type them."""

from pathlib import Path

import gymnasium as gym
import pytest

from rlgrad import InputError, make_config, resume, train
from rlgrad.cli.train import main
from rlgrad.config.keys import flatten
from rlgrad.config.scalars import parse_scalar
from rlgrad.frontend.arguments import parse_overrides
from rlgrad.frontend.coercion import coerce_values

HOME = str(Path.home())


def shop(open=True, mode="on", period="1h", stock=5, limit=3.0, owner=None, **others):
    """Only its signature counts."""


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("train.total_steps", "10k", 10_000),
        ("train.total_steps", "1.5M", 1_500_000),
        ("optimizer.lr", "1m", "1m"),
        ("network.memory", "none", None),
        ("init_from", "None", None),
        ("init_from", "10k", "10k"),
        ("train.stop_when_solved", "Off", False),
        ("env.kwargs.open", "no", False),
        ("env.kwargs.unnamed", "yes", True),
        ("env.kwargs.mode", "off", "off"),
        ("env.kwargs.period", "1m", "1m"),
        ("env.kwargs.unnamed", "5k", "5k"),
        ("env.kwargs.stock", ["2k", 3], [2000, 3]),
        ("env.kwargs.limit", "None", None),
        ("env.kwargs.owner", "none", "none"),
        ("env.kwargs.owner", "~/me.csv", f"{HOME}/me.csv"),
    ],
)
def test_a_word_is_read_by_what_its_key_can_hold(key, typed, meant):
    config = {"env._target_": f"{__name__}.shop"}
    assert repr(coerce_values({key: typed}, config)) == repr({key: meant})


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (
            "env=FrozenLake-v1 env.kwargs.is_slippery=no network.hidden=[32, 32] algo.max_kl=None",
            "env=gym env.id=FrozenLake-v1 env.kwargs.is_slippery=false network.hidden=[32,32]",
        ),
        ("env=ALE/Pong-v5 algo.horizon=1k", "env=gym env.id=ALE/Pong-v5 algo.horizon=1000"),
        ("env=Space-Invaders env.max_pool=off", "env=atari env.game=space_invaders env.max_pool=0"),
    ],
)
def test_a_command_as_typed_gives_the_clean_ones_config(typed, clean):
    assert flatten(make_config(*typed.split())) == flatten(make_config(*clean.split()))


def test_a_tilde_is_the_home_folder_and_a_resumed_run_reads_words_too(call, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert call("train.total_steps=16", "eval.episodes=0", "hydra.run.dir=~/a", main=main)[0] == 0
    train(make_config("train.total_steps=16", "eval.episodes=0"), "~/b")
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["a", "b"]
    assert resume("~/a", "train.total_steps=0.032k", "eval.every_steps=None")["steps"] == 32


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("defaults: [loop]", "includes itself"),
        ("defaults: [/experiment/other]", "includes itself"),
        ("env: &a {kwargs: *a}", "contains itself"),
        (f"env: {'[' * 40}{']' * 40}", "nests over 30 levels"),
        (f"env: {'[' * 600}{']' * 600}", "nests over 30 levels"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "over 100,000 values",
        ),
    ],
    ids=["itself", "each other", "alias", "deep", "deeper", "wide"],
)
def test_a_file_without_an_end_is_named(text, expected, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "loop.yaml").write_text(text)
    (tmp_path / "experiment" / "other.yaml").write_text("defaults: [loop]")
    with pytest.raises(InputError, match=rf"loop\.yaml.*{expected}"):
        make_config("--config-dir", str(tmp_path), "experiment=loop")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("10k", 10_000),
        ("1.5M", 1_500_000),
        ("None", None),
        ("off", False),
        ("1e-3", 0.001),
        ("1_000", 1000),
        ("-.5", -0.5),
        ("Pong", "Pong"),
        ("nan", "nan"),
        ("3e", "3e"),
        ("", ""),
    ],
)
def test_a_scalar_is_read_as_people_type_it(text, value):
    assert repr(parse_scalar(text)) == repr(value)


def labelled(how: str = "", size: int | str = 1, mode="on"):
    return gym.make("CartPole-v1")


@pytest.mark.parametrize("text", ["nan", "inf", "true", "1e3", "007", "1.10", "1_000", "10k"])
def test_an_argument_that_holds_only_text_gets_what_was_typed(text):
    config = make_config(f"env.kwargs.how={text}", "env.kwargs.size=3", env=labelled)
    assert config.env.kwargs == {"how": text, "size": 3}
    overrides = parse_overrides([f"env.kwargs.how={text}", "env.kwargs.mode=3"])
    assert coerce_values(overrides, flatten(config)) == {
        "env.kwargs.how": text,
        "env.kwargs.mode": 3,
    }


def test_a_run_may_be_named_like_a_number():
    assert make_config("init_from=1e3").init_from == "1e3"
