import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlgrad.functional.objectives import running_returns
from rlgrad.nets.inputs import Normalizer
from rlgrad.training.evaluation import evaluate
from tests.helpers import collect, open_trainer, toy_config, update_normalizer


@given(st.lists(st.lists(st.floats(-100, 100), min_size=1), min_size=1))
def test_updates_add_up_to_the_moments_of_all_samples(batches):
    normalizer, joined = Normalizer(()), np.concatenate(batches)
    for batch in batches:
        update_normalizer(normalizer, torch.tensor(batch))
    assert normalizer.mean.item() == pytest.approx(joined.mean(), abs=1e-3)
    assert normalizer.variance.item() == pytest.approx(joined.var(), rel=1e-4, abs=1e-3)


def test_it_standardises_and_clips():
    normalizer = Normalizer((2,))
    update_normalizer(normalizer, torch.tensor([[1.0, 7.0], [5.0, 7.0]]))
    assert normalizer(torch.tensor([[4.0, 7.0], [-99.0, 8.0]])).tolist() == [[0.5, 0], [-10, 10]]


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


def test_observation_statistics_change_after_an_update_only():
    config = toy_config(
        "Counter",
        "env.normalize_observations=true",
        "algo.horizon=5",
        "algo.epochs=1",
        "algo.minibatch_size=null",
    )
    with open_trainer(config) as trainer:
        normalizer = trainer.agent.inputs.layers[0]
        assert trainer.advance()[1]["train/kl"] == pytest.approx(0, abs=1e-12)
        evaluate(trainer.agent, config)
        collect(trainer)
    assert [buffer.item() for buffer in normalizer.buffers()] == [40, 2, 2]
