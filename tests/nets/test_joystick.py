"""`network.joystick`: Atari's actions share weights where they move or fire alike."""

import gymnasium as gym
import pytest
import torch
from ale_py import Action
from hypothesis import given
from hypothesis import strategies as st

import rlgrad
from rlgrad import make_config
from rlgrad.envs import Atari
from rlgrad.envs.factory import describe
from rlgrad.nets.heads import apply_temperature, policy_head
from rlgrad.nets.logits import JoystickLogits

NAMES = list(Action.__members__)
SHORT = ("env=atari", "env.game=assault", "env.num_envs=2", "env.processes=1", "eval.episodes=0")
SHORT += ("train.total_steps=128", "network.calibration_steps=8")


def test_learning_one_action_moves_another_by_the_parts_that_they_share():
    layer = JoystickLogits(1, ["NOOP", "FIRE", "UP", "DOWNLEFT", "UPFIRE", "UPRIGHTFIRE"])
    features = torch.zeros(1, 1)
    layer(features)[0, 4].backward()
    layer.terms.bias.data = layer.terms.bias.grad
    # UPFIRE is up, neither left nor right, and fire. It also has a term of its own, of 0.3 * 0.3.
    assert layer(features)[0].tolist() == pytest.approx([1, 2, 2, 0, 3.09, 2])


@given(st.lists(st.sampled_from(NAMES), min_size=1, max_size=20))
def test_any_policy_can_still_be_expressed(names):
    assert torch.linalg.matrix_rank(JoystickLogits(1, names).shares) == len(names)


def test_half_the_temperature_squares_the_probabilities():
    head = policy_head(4, gym.spaces.Discrete(len(NAMES)), 1, False, NAMES)
    features = 50 * torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    squares = head(features, None).logits.softmax(1) ** 2
    apply_temperature(head, 0.5)
    expected = squares / squares.sum(1, keepdim=True)
    torch.testing.assert_close(head(features, None).logits.softmax(1), expected)


def test_the_names_pass_through_a_wrapper_only_if_it_keeps_the_actions():
    game = Atari("breakout")
    limited = gym.wrappers.TimeLimit(game, 10)
    fewer = gym.wrappers.TransformAction(game, lambda action: action + 1, gym.spaces.Discrete(3))
    assert describe(limited, "", 1)[0].action_names == ["NOOP", "FIRE", "RIGHT", "LEFT"]
    assert describe(fewer, "", 1)[0].action_names is None


@pytest.mark.parametrize(("more", "shares"), [((), True), (("network.joystick=false",), False)])
def test_the_atari_preset_shares_weights_and_its_agent_loads(tmp_path, more, shares):
    rlgrad.train(make_config(*SHORT, *more), tmp_path / "run")
    loaded = rlgrad.load_agent(tmp_path / "run")._trained.agent
    assert isinstance(loaded.policy_head.logits, JoystickLogits) == shares
