import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlgrad.functional.returns import running_returns
from rlgrad.functional.statistics import inlier_moments
from rlgrad.nets.normalizer import Normalizer
from rlgrad.rollout.rewards import return_size
from rlgrad.training.evaluation import evaluate
from tests.helpers import collect, open_trainer, toy_config


def fitted(samples):
    samples = torch.tensor(samples, dtype=torch.float64)
    normalizer = Normalizer(tuple(samples.shape[1:]))
    normalizer.observe(samples)
    return normalizer


@pytest.mark.parametrize(
    ("samples", "mean", "std"),
    [
        ([1, 2, 3, 6], 3, 3.5**0.5),
        ([7, 7, 7], 7, 0),
        ([0, 0, 0, 1], 0.25, 0.1875**0.5),
        ([0, 1, -99999], 0.5, 0.5),
        ([1, 2, 3, *[1e6] * 20], 2, (2 / 3) ** 0.5),
        # The gaps are 1 to 5 twice, and then 30. That is no jump, and is clipped at 4 * 5.
        ([0, *range(-5, 6), 30], 20 / 13, ((110 + 400) / 13 - (20 / 13) ** 2) ** 0.5),
    ],
)
def test_inlier_moments_by_hand(samples, mean, std):
    found = inlier_moments(torch.tensor(samples, dtype=torch.float64))
    assert [x.item() for x in found] == pytest.approx([mean, std])


def test_a_narrow_peak_does_not_turn_the_rest_into_outliers():
    """As a pendulum's angle, once it is mostly balanced."""
    rng = np.random.default_rng(0)
    cosines = np.cos(np.r_[rng.normal(0, 0.01, 700), rng.uniform(-np.pi, np.pi, 300)])
    assert inlier_moments(torch.tensor(cosines))[1] == pytest.approx(cosines.std(), rel=0.05)


@given(
    st.integers(-25, 25),
    st.integers(0, 10),
    st.sampled_from([np.inf, -np.inf, 1e3, -1e9]),
    st.sampled_from([0, 0.001, 0.1, 0.7]),
)
def test_no_unit_offset_or_sentinel_changes_what_is_seen(exponent, distance, sentinel, share):
    rng = np.random.default_rng(0)
    plain = rng.normal(size=4000)
    shown = (np.where(rng.random(4000) < share, sentinel, plain) + 10.0**distance) * 10.0**exponent
    normalizer = fitted(shown)
    probes = (np.array([-2, 0, 1, sentinel]) + 10.0**distance) * 10.0**exponent
    *ordinary, far = normalizer(torch.tensor(probes)).tolist()
    assert ordinary == pytest.approx([-2, 0, 1], abs=0.25)
    assert 9 < far * np.sign(sentinel) <= 10


def test_a_heavy_tail_leaves_the_bulk_visible_and_stays_in_order():
    normalizer = fitted(np.random.default_rng(0).standard_cauchy(100_000))
    low, high, *tail = normalizer(torch.tensor([-1.0, 1, 30, 100, 300])).tolist()
    assert high - low > 0.25
    assert tail == sorted(set(tail))


def test_one_event_in_a_million_is_seen():
    normalizer = fitted(np.arange(10**6) == 1234)
    assert normalizer(torch.tensor([0.0, 1.0])).tolist() == pytest.approx([0, 6.4], abs=0.1)


def test_a_number_that_never_varied_is_left_out_and_then_fades_in():
    normalizer = fitted([[0.0, 7.0], [1.0, 7.0]])
    assert normalizer(torch.tensor([[0, 7.001], [0, np.inf]]))[:, 1].tolist() == [0, 0]
    for expected in (0.1, 0.2):
        normalizer.observe(torch.tensor([[0.0, 6.0], [1.0, 8.0]]))
        assert normalizer.gain.tolist() == pytest.approx([1, expected])


def test_the_reservoir_weighs_all_steps_alike():
    normalizer = Normalizer(())
    for batch in torch.arange(50_000.0).split(500):
        normalizer.observe(batch)
    assert normalizer.mean.item() == pytest.approx(25_000, rel=0.06)
    assert 1 / normalizer.inverse_std.item() == pytest.approx(50_000 / 12**0.5, rel=0.06)


def test_pixels_share_their_channels_statistics():
    normalizer = Normalizer((1, 1, 2))
    pictures = torch.randn(50, 9, 9, 2, generator=torch.Generator().manual_seed(0))
    normalizer.observe(pictures * torch.tensor([1, 1000]))
    assert normalizer.inverse_std.flatten().tolist() == pytest.approx([1, 0.001], rel=0.1)


def test_running_returns_look_back_to_the_last_end():
    rewards, ends = torch.tensor([[1.0], [2.0], [4.0], [8.0]]), torch.tensor([[0], [1], [0], [0]])
    returns = running_returns(rewards, ends.bool(), 0.5, before=torch.tensor([6.0]))
    assert returns.flatten().tolist() == [4, 4, 4, 10]


def test_rewards_are_divided_by_the_size_of_the_returns_and_scores_are_not():
    settings = ("env.normalize_rewards=true", "algo.gamma=0.5", "algo.horizon=2")
    with open_trainer(toy_config("Counter", *settings, length=3, reward=8)) as trainer:
        collect(trainer)
        rollout, episodes = collect(trainer)
    size = np.sqrt(np.mean(np.square([8, 12, 14, 8])))
    assert rollout.rewards[:, 0].tolist() == pytest.approx([8 / size] * 2)
    assert episodes[0].score == 24


@given(st.lists(st.tuples(st.just(0.0) | st.floats(1e-20, 1e20), st.floats(1e-3, 300))))
def test_whatever_came_before_a_reward_is_scaled_to_at_most_9_and_is_not_drowned(rollouts):
    count = size = 0.0
    for largest, ratio in rollouts:
        count, size = return_size(count, size, ratio * largest, largest)
        if largest:
            assert largest / size <= 9.001
            assert size <= 3.001 * max(ratio, 1 / 3) * largest


def test_only_training_changes_the_observations_statistics():
    config = toy_config("Counter", "env.normalize_observations=true", "algo.horizon=5")
    with open_trainer(config) as trainer:
        normalizer = trainer.agent.inputs.layers[0]
        trainer.advance()
        evaluate(trainer.agent, config)
        collect(trainer)
    assert normalizer.samples == 40
    assert normalizer.mean.item() == pytest.approx(2, abs=0.15)
