"""The one test that learns from the real game, through the preset that newcomers get."""

import pytest

from rlgrad import make_config, train

pytestmark = pytest.mark.slow


def test_ppo_starts_to_win_points(tmp_path):
    """Random play scores about -20.4, with a deviation of 0.8 for one game."""
    short = ("train.total_steps=36_000", "eval.episodes=4", "train.torch_threads=1")
    assert train(make_config("algo=ppo", "env=pong", *short), tmp_path)["eval"]["mean"] > -18.5
