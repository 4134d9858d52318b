"""The direct call of torch's fused Adam, beside torch's own optimizer."""

import copy

import pytest
import torch
from torch import nn

from rlgrad.algos.adam import FusedAdam

OPTIONS = {"betas": (0.8, 0.9), "eps": 1e-5, "weight_decay": 0.01}


def test_it_takes_torchs_steps_and_either_goes_on_from_the_others_state():
    def train(first, second):
        torch.manual_seed(0)
        net = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        parameters = [nn.Parameter(torch.ones(1), requires_grad=False), *net.parameters()]
        state = None
        for make in (first, second):
            optimizer = make(parameters, 0.1, **OPTIONS)
            optimizer.load_state_dict(copy.deepcopy(state or optimizer.state_dict()))
            for _ in range(3):
                net.zero_grad()
                net(torch.randn(1, 2, 3, 3)).square().sum().backward()
                optimizer.step()
            state = optimizer.state_dict()
        return parameters, state["state"], state["param_groups"]

    def torchs(*arguments, **options):
        return torch.optim.Adam(*arguments, fused=True, **options)

    expected = train(torchs, torchs)
    for pair in ((FusedAdam, torchs), (torchs, FusedAdam)):
        torch.testing.assert_close(train(*pair), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options", [{"amsgrad": True}, {"betas": (0.9, 1.0)}, {"betas": 0.9}, {"eps": -1}, {"eps": "a"}]
)
def test_rare_and_wrong_options_are_left_to_torch(options):
    assert FusedAdam.takes(OPTIONS)
    assert not FusedAdam.takes(options)
