import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from rlgrad import make_config
from rlgrad.nets import SparseMLP, neighbours
from rlgrad.nets.neighbours import MAX_OBJECTS, Neighbours
from rlgrad.nets.patches import Patches, patch_shares
from rlgrad.nets.sparse_mlp import LitPixels
from tests.helpers import open_trainer

SEEDS = st.integers(0, 2**31)
ALL = {"patches": (2, 5), "patch_overlap": 0.33, "motion_gain": 2.0, "neighbours": 3}


def network(shape, **options):
    space = Box(0, 255, shape, np.uint8)
    net = SparseMLP(space, embedding=4, hidden=(), init_std=1.0, calibration_steps=1, **options)
    net.input.calibrate(torch.zeros(1, *shape, dtype=torch.uint8))
    return net


def screens(seed, shape, share_lit):
    rng = np.random.default_rng(seed)
    shades = rng.integers(1, 33, (5, *shape), np.uint8)
    return torch.from_numpy(shades * (rng.random(shades.shape) < share_lit))


def test_a_pixel_that_is_often_lit_weighs_less():
    frames = torch.full((100, 1, 1, 4), 100, dtype=torch.uint8)
    frames[:2, ..., 1] = frames[:18, ..., 2] = 200
    layer = LitPixels(1, 4, calibration_steps=100)
    layer.calibrate(frames)
    pixels, _, inputs = layer(torch.tensor([[[[132, 68, 132, 100]]]], dtype=torch.uint8))
    assert pixels.tolist() == [0, 1, 2]
    assert inputs.tolist() == pytest.approx([1, -0.5, 0.1])


# A side of 2 gives patches 0 to 7, three of each frame's four cut off. A side of 3 adds 8 and 9.
@pytest.mark.parametrize(("sides", "sums"), [((2,), [1, 1, 2, 7]), ((2, 3), [9, 9, 10, 16])])
def test_the_pixels_of_a_patch_share_a_weight(sides, sums):
    patches = Patches((2, 3, 3), 1, sides=sides, std=1, overlap=0, motion_gain=0)
    patches.weight.data = torch.arange(len(patches.weight), dtype=torch.float32)[:, None]
    assert patches(torch.zeros(18, 1))[[2, 5, 6, 17], 0].tolist() == sums


def test_overlapping_patches_fade_into_each_other():
    # The first pixel lies 0.25 and 1.25 sides from the centres: the odds are exp(1.5 / 0.5).
    first = patch_shares(4, side=2, overlap=0.5)[:, 0]
    assert first.tolist() == pytest.approx(torch.tensor([3.0, 1, -1, -3]).sigmoid().tolist())


def test_the_motion_gain_widens_what_differs_between_frames():
    patches = Patches((2, 1, 1), 1, sides=(1,), std=1, overlap=0, motion_gain=2)
    patches.weight.data = torch.tensor([[9.0], [11.0]])
    assert patches(torch.zeros(2, 1)).flatten().tolist() == [7, 13]


def test_a_window_holds_each_pixel_by_its_offset_from_an_object():
    inputs = torch.zeros(1, 2, 5, 6)
    inputs[0, 1, 3, 4] = 1  # an object
    inputs[0, 1, 4, 4] = 2  # a part of it
    inputs[0, 0, 2, 3] = 3  # in the older frame
    inputs[0, 0, 2, 2] = 4  # out of reach
    window = Neighbours((2, 5, 6), reach=1).dense(inputs, inputs[:, -1] != 0).view(2, 5, 3)
    assert window.nonzero().tolist() == [[0, 1, 0], [1, 2, 1], [1, 3, 1]]
    assert window[window != 0].tolist() == pytest.approx([5.4, 1.8, 3.6])


@given(
    SEEDS,
    st.tuples(st.integers(1, 3), st.integers(3, 9), st.integers(3, 9)),
    st.sampled_from([0, 0.03, 0.3, 1]),
    st.sampled_from([{}, {"patches": (2,)}, {"neighbours": 20}, ALL]),
)
def test_the_sparse_and_the_dense_form_agree_with_their_gradients(seed, shape, share_lit, options):
    net = network(shape, **options)
    frames = screens(seed, shape, share_lit)
    net.embed_sparsely(frames[1:3])  # so that some pairs are known, and some are not
    results = []
    for embed in (net.embed_sparsely, net.embed_densely):
        output = embed(frames)
        loss = output.sin().sum()
        gradients = torch.autograd.grad(loss, list(net.parameters()), materialize_grads=True)
        results.append([output, *gradients])
    torch.testing.assert_close(*results, atol=0.02, rtol=1e-3)


def test_a_busy_screen_has_a_bounded_number_of_pairs():
    net = network((1, 20, 20), neighbours=20)
    dots = torch.zeros(1, 1, 20, 20, dtype=torch.uint8)
    dots[..., ::2, ::2] = 9
    offsets, _, _ = net.neighbours(*net.input(dots))
    assert len(offsets) == MAX_OBJECTS * 60  # each sees six of the ten rows of dots


def test_the_pairs_of_an_observation_are_found_once_in_all_epochs(monkeypatch):
    found = []
    find_pairs = Neighbours.find_pairs

    def counted(self, new):
        found.extend(new)
        return find_pairs(self, new)

    monkeypatch.setattr(Neighbours, "find_pairs", counted)
    small = ("env.num_envs=1", "env.processes=1", "algo.horizon=32", "network.calibration_steps=32")
    with open_trainer(make_config("env=pong", *small)) as trainer:
        trainer.advance()
        trainer.advance()
    found = [screen for screen in found if screen]
    assert len(found) == len(set(found)) > 16


def test_the_known_pairs_take_bounded_memory_and_are_not_copied(monkeypatch):
    monkeypatch.setattr(neighbours, "_CACHE_BYTES", 10_000)
    net = network((2, 6, 6), **ALL)
    for seed in range(40):
        net(screens(seed, (2, 6, 6), 0.3))
    assert 0 < len(net.neighbours._cache._pairs) < 30
    assert not copy.deepcopy(net).neighbours._cache._pairs


def test_acting_follows_every_change_of_the_weights():
    net = network((2, 6, 6), **ALL)
    frames = screens(0, (2, 6, 6), 0.3)
    optimizer = torch.optim.Adam(net.parameters(), lr=0.1, fused=True)

    def learn():
        net(frames).sum().backward()
        optimizer.step()

    def load():
        net.load_state_dict(network((2, 6, 6), **ALL).state_dict())

    def average():
        with torch.no_grad():
            torch._foreach_mul_([net.patches.weight], 0.5)

    for change in (learn, load, average):
        with torch.no_grad():
            before = net(frames)
        change()
        with torch.no_grad():
            after = net(frames)
        assert not torch.equal(before, after)
        torch.testing.assert_close(after, net(frames))
