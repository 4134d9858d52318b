import sys
from contextlib import closing
from functools import partial

import pygame
import pytest
import torch

from rlgrad import InputError, make_config, train
from rlgrad.envs import Atari, make_gym
from rlgrad.envs.render import Window
from tests.helpers import checkpoint, plain_envs, same_weights, toy_config

SHORT = "train.total_steps=16"


@pytest.fixture(autouse=True)
def offscreen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


@pytest.mark.parametrize("make", [partial(Atari, "pong"), partial(make_gym, "CartPole-v1")])
def test_the_window_shows_the_game_until_it_is_closed(make):
    with closing(plain_envs(make, [0, 1], viewers=[Window("test")])) as envs:
        pictures = []
        for step in range(20):
            envs.step(torch.full([2], step % 2))
            pictures.append(pygame.surfarray.array3d(pygame.display.get_surface()))
        assert (pictures[-1] != pictures[1]).any()
        assert (pictures[-1][..., 0] != pictures[-1][..., 2]).any()  # in colour
        pygame.event.post(pygame.event.Event(pygame.QUIT))
        envs.step(torch.zeros(2).long())
        assert envs.step(torch.ones(2).long()).valid.all()
        assert pygame.display.get_surface() is None


def test_watching_does_not_change_training(tmp_path):
    for render in ("true", "false"):
        config = make_config("train.total_steps=100", "eval.episodes=0", f"env.render={render}")
        train(config, tmp_path / render)
    assert same_weights(*(checkpoint(tmp_path / render)["agent"] for render in ("true", "false")))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_no_display(monkeypatch, tmp_path):
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="needs a display"):
        train(make_config("env.render=true"), tmp_path)


@pytest.mark.parametrize("key", ["env.render", "eval.video"])
def test_an_environment_that_cannot_render_is_refused_before_training(key, tmp_path):
    with pytest.raises(InputError, match=f"{key}=true.*render_mode"):
        train(toy_config("Counter", f"{key}=true"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_window_survives_the_filming_of_an_evaluation(tmp_path):
    filming = ("eval.every_steps=8", "eval.video=true", "eval.video_steps=2", "eval.episodes=0")
    config = make_config("env.render=true", "env.num_envs=1", "algo.horizon=8", *filming, SHORT)
    assert train(config, tmp_path)["steps"] == 16
