import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from rlgrad import make_config
from rlgrad.nets.pixels import SubtractBackground
from rlgrad.nets.sparse_mlp import LitPixels


def encoder(network, shape):
    config = make_config(f"network={network}")
    return config.network.build(Box(0, 255, shape, np.uint8))


@given(st.integers(0, 255), st.integers(0, 255))
def test_lit_pixels_are_those_beyond_the_threshold(background, threshold):
    layer = LitPixels(1, 256, threshold, calibration_steps=1)
    layer.calibrate(torch.full((3, 1, 1, 256), background, dtype=torch.uint8))
    lit, _ = layer(torch.arange(256, dtype=torch.uint8).view(1, 1, 1, 256))
    assert lit.tolist() == [shade for shade in range(256) if abs(shade - background) > threshold]


def test_the_sparse_layer_equals_a_dense_layer_on_binary_frames():
    net = encoder("sparse_mlp", (2, 8, 8))
    binary = torch.rand(5, 2, 8, 8, generator=torch.Generator().manual_seed(0)) < 0.1
    binary[1] = binary[4] = False
    frames = (90 + 100 * binary).to(torch.uint8)
    net.input.calibrate(frames[1:2])
    dense = net.layers(binary.flatten(1).float() @ net.embedding.weight)
    torch.testing.assert_close(net(frames), dense)


def test_background_subtraction():
    # Pixel means are 10 and 100, variances 0 and 32: one standard deviation of 4.
    frames = torch.tensor([[10, 92], [10, 100], [10, 100], [10, 108]], dtype=torch.uint8)
    layer = SubtractBackground(1, 2, calibration_steps=4)
    layer.calibrate(frames.view(4, 1, 1, 2))
    result = layer(torch.tensor([[[[22, 94]]]], dtype=torch.uint8))
    assert result.flatten().tolist() == pytest.approx([1, -0.5])


def test_a_still_screen_calibrates_to_finite_inputs():
    layer, frames = SubtractBackground(2, 2, 3), torch.zeros(3, 1, 2, 2, dtype=torch.uint8)
    layer.calibrate(frames)
    assert layer(frames + 9).isfinite().all()


def test_the_nature_cnn_has_the_published_layers_in_channels_last():
    net = encoder("nature_cnn", (4, 84, 84))
    shapes = [tuple(p.shape) for p in net.parameters() if p.dim() > 1]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136)]
    assert net.convolutions[0].weight.is_contiguous(memory_format=torch.channels_last)
