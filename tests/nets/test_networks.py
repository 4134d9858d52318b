from functools import cache

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rlgrad import InputError, make_config
from rlgrad.nets.cnn import Columns, Motion, SubtractBackground
from rlgrad.nets.mlp import Auto, Tanh
from tests.helpers import open_trainer


@cache
def network_config(network):
    return make_config(f"network={network}").network


def encoder(network, shape):
    return network_config(network).build(Box(0, 255, shape, np.uint8))


def test_background_subtraction():
    # Pixel means are 10 and 100, variances 0 and 32: one standard deviation of 4.
    frames = torch.tensor([[10, 92], [10, 100], [10, 100], [10, 108]], dtype=torch.uint8)
    layer = SubtractBackground((1, 2), calibration_steps=4)
    layer.calibrate(frames.view(4, 1, 1, 2))
    result = layer(torch.tensor([[[[22, 94]]]], dtype=torch.uint8))
    assert result.flatten().tolist() == pytest.approx([1, -0.5])


def test_motion_is_the_change_between_frames_and_a_quarter_of_the_newest():
    layer = Motion((1, 2), calibration_steps=4)  # a background of 10 and 100, and a scale of 12
    shades = [[10, 92], [10, 100], [10, 100], [10, 108]]
    layer.calibrate(torch.tensor(shades, dtype=torch.uint8).view(4, 1, 1, 2))
    stack = torch.tensor([[34, 4], [10, 4], [58, 4]], dtype=torch.uint8).view(1, 3, 1, 2)
    assert layer(stack).view(3, 2).tolist() == [[2, 0], [-4, 0], [1, -2]]


def test_a_still_screen_calibrates_to_finite_inputs():
    layer, frames = SubtractBackground((2, 2), 3), torch.zeros(3, 1, 2, 2, dtype=torch.uint8)
    layer.calibrate(frames)
    assert layer(frames + 9).isfinite().all()


def test_a_column_filter_keeps_its_best_match():
    layer = Columns(depth=1, height=2, filters=2)
    with torch.no_grad():  # the top, and the bottom one to its right; the same, negated
        pattern = torch.tensor([[[0.0, 1, 0], [0, 0, 2]]])
        layer.filters.weight.copy_(torch.stack([pattern, -pattern]))
    maps = torch.tensor([[[[3.0, 1, 4], [9, 1, 3]]]])  # matches of 3 + 2, 1 + 6 and 4 + 0
    assert layer(maps).tolist() == [[7, 0]]


@given(arrays(np.uint8, (1, 4, 42, 6)), st.integers(1, 8))
def test_the_columns_features_do_not_depend_on_where_a_scene_is_from_left_to_right(scene, shift):
    config = make_config("network=small_cnn", "network.columns=8", "network.input=unit_scale")
    net = config.network.build(Box(0, 255, (4, 42, 42), np.uint8))
    seen = []
    net.dense.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, -8:]))
    frames = torch.nn.functional.pad(torch.from_numpy(scene), (10, 26))
    net(frames)
    net(frames.roll(2 * shift, 3))  # the first convolution has a stride of 2
    torch.testing.assert_close(*seen)
    assert seen[0].any() == scene.any()


def test_columns_with_no_convolution_are_refused():
    config = make_config("network=small_cnn", "network.columns=8", "network.convolutions=[]")
    with pytest.raises(InputError, match=r"network\.columns=0"):
        config.network.build(Box(0, 255, (4, 42, 42), np.uint8))


def test_the_nature_cnn_has_the_published_layers_in_channels_last():
    net = encoder("nature_cnn", (4, 84, 84))
    shapes = [tuple(p.shape) for p in net.parameters() if p.dim() > 1]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136)]
    assert net.convolutions[0].weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("init", ["orthogonal", "uniform"])
def test_the_initialisation_and_the_activation_follow_the_config(init):
    with open_trainer(make_config(f"network.init={init}", "network.activation=elu")) as trainer:
        _, activation, second, _ = trainer.agent.encoder.layers
    assert isinstance(activation, torch.nn.ELU)
    is_orthogonal = torch.allclose(second.weight @ second.weight.T, 2 * torch.eye(64), atol=1e-4)
    assert is_orthogonal == (init == "orthogonal")
    assert (second.weight.abs().max() <= 1 / 8) == (init == "uniform")


def test_the_fast_tanh_has_torchs_values_and_gradients():
    x = torch.linspace(-12, 12, 2**14, requires_grad=True)
    ours, theirs = Tanh()(x.clone()), x.tanh()
    assert ours.grad_fn.name() != theirs.grad_fn.name()
    torch.testing.assert_close(ours, theirs, atol=3e-7, rtol=0)
    gradients = (torch.autograd.grad(y, x, x.detach())[0] for y in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


class Mine(Auto):
    """A user's variant of a bundled network."""


class Raw(torch.nn.Flatten):
    """A user's own network."""

    def __init__(self, space, hidden, activation):
        super().__init__()


@pytest.mark.parametrize(("name", "is_normalized"), [("Mine", True), ("Raw", False)])
def test_a_subclass_of_a_bundled_network_keeps_its_normaliser(name, is_normalized):
    config = make_config("env=Pendulum-v1", f"network._target_={__name__}.{name}")
    with open_trainer(config) as trainer:
        assert trainer.agent.inputs.normalizes == is_normalized


@pytest.mark.parametrize("init", ["orthogonal", "uniform"])
def test_with_normalised_rewards_the_first_values_are_zero(init):
    with open_trainer(make_config("env=Pendulum-v1", f"network.init={init}")) as trainer:
        assert not trainer.agent(torch.ones(2, 3))[1].any()
