import torch
from hypothesis import given
from hypothesis import strategies as st

from rlgrad.functional.returns import discounted_returns, trajectory_returns
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.carry_over import CarryOver
from tests.helpers import collect, open_trainer, toy_config


def returns_of(rollout):
    both = (f(rollout.rewards, rollout.ends, 0.5) for f in (discounted_returns, trajectory_returns))
    return torch.stack([rollout.obs, *both], dim=-1)[rollout.valid].tolist()


@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=3), max_size=30), st.integers(1, 7))
def test_every_step_is_used_once_with_its_whole_return(ends, horizon):
    ends = torch.tensor([*ends, [True] * 3])
    number, no = torch.arange(ends.numel()).view(ends.shape).double(), torch.zeros_like(ends)
    whole = Rollout(
        *[number] * 6,
        return_ends=ends,
        truncated=no,
        episode_ends=ends,
        valid=~no,
        masks=no,
        states=no,
    )
    carry_over, seen = CarryOver(), []
    for start in range(0, len(ends), horizon):
        part = whole.map(lambda tensor, start=start: tensor[start : start + horizon].clone())
        seen += returns_of(carry_over.finished(part))
        part.map(torch.Tensor.zero_)  # the collector reuses its memory
    assert sorted(seen) == returns_of(whole)
    assert carry_over.state_dict(converter=None) == {}


def test_an_episode_longer_than_the_horizon_waits_for_its_end():
    overrides = ("algo=reinforce", "algo.episodes_per_update=null", "algo.horizon=2")
    overrides += ("env.num_envs=1", "algo.gamma=1", "algo.standardize=false")
    with open_trainer(toy_config("Counter", *overrides, length=5)) as trainer:
        assert trainer.advance()[1] == trainer.advance()[1] == {}
        rollout, _ = collect(trainer)
    assert rollout.obs[rollout.valid].flatten().tolist() == [0, 1, 2, 3, 4]
    assert trainer.algorithm.weights(rollout)[rollout.valid].tolist() == [5, 4, 3, 2, 1]
