"""A rollout with invalid and truncated steps, and the gradients that release f8956a6 gave on it."""

from pathlib import Path

import pytest
import torch

from rlgrad import make_config
from rlgrad.rollout.buffer import Rollout
from tests.helpers import open_trainer, update_gradient

RECORDED = torch.load(Path(__file__).with_name("recorded_gradients.pt"), weights_only=True)


@pytest.mark.parametrize("algorithm", RECORDED["algorithms"])
def test_each_algorithm_gives_the_recorded_gradient(algorithm):
    expected = RECORDED["algorithms"][algorithm]
    common = ("preset=none", "network.hidden=[4]", "algo.entropy_weight=0.05")
    with open_trainer(make_config(*algorithm.split(), *common)) as trainer:
        trainer.agent.load_state_dict(expected["weights"])
        tensors = dict(RECORDED["rollout"])
        gradient, _ = update_gradient(trainer, Rollout(tensors.pop("obs"), **tensors))
    torch.testing.assert_close(gradient, expected["gradient"], atol=1e-6, rtol=1e-5)
