import math
from dataclasses import replace

import pytest
import torch

from rlgrad import make_config
from tests.helpers import collect, finish, open_trainer, rollout_from, toy_config, update_gradient
from tests.toy_envs import SmallMDP

PLAIN = ("algo=reinforce", "algo.standardize=false")
UNBIASED = (*PLAIN, "algo.gamma=1", "algo.reduction=sum", "algo.value_weight=0")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("algo.returns=reward_to_go", [1.5, 1, 2, 4]),
        ("algo.returns=trajectory", [1.5, 1.5, 1.5, 4]),
        ("algo.baseline=value", [0.5, 0, 1, 3]),
        ("algo.standardize=true", [x / math.sqrt(83) for x in (-5, -9, -1, 15)]),
    ],
)
def test_the_weights_against_worked_values(override, expected):
    rollout = rollout_from([1, 0, 2, 4], ends=[0, 0, 1, 1], values=[1.0] * 4)
    algorithm = make_config("preset=none", *PLAIN, "algo.gamma=0.5", override).algo.build()
    assert algorithm.weights(rollout).flatten().tolist() == pytest.approx(expected)


def test_a_step_cap_ends_the_return_without_a_bootstrap():
    rollout = rollout_from([1, 1], ends=[0, 1], truncated=[True, False], next_values=[20.0, 20])
    assert make_config(*PLAIN).algo.build().weights(rollout).flatten().tolist() == [1, 1]


# The policy is 50:50 and the values are 0. Two trajectories have returns 1.5, 1, 2 and 4, and a
# fifth step is not valid. Their squares sum to 23.25.
@pytest.mark.parametrize(("reduction", "divisor"), [("mean", 4), ("sum", 2)])
def test_the_whole_loss_against_worked_values(reduction, divisor):
    rollout = rollout_from(
        [1, 0, 2, 4, 9], ends=[0, 0, 1, 1, 1], packed_obs=[[0.0]] * 5, valid=[True] * 4 + [False]
    )
    overrides = ("algo.gamma=0.5", "algo.baseline=value", "algo.entropy_weight=0.1")
    config = toy_config("Bandit", *PLAIN, *overrides, "network=mlp", f"algo.reduction={reduction}")
    with open_trainer(config) as t:
        _, metrics = update_gradient(t, rollout)
    assert metrics["loss/policy"] == pytest.approx(8.5 * math.log(2) / divisor)
    total = 8.5 * math.log(2) + 0.5 * 23.25 - 0.1 * 4 * math.log(2)
    assert metrics["loss/total"] == pytest.approx(total / divisor)


def tabular(trainer):
    """Gives the agent an uneven policy and a poor baseline. Returns p[state, action]."""
    agent = trainer.agent
    with torch.no_grad():
        agent.policy_head.logits.weight.copy_(torch.tensor([[0.3, -0.5, 0.1], [-0.2, 0.4, 0.9]]))
        if agent.value_head is not None:
            agent.value_head.weight.copy_(torch.tensor([[2.0, -1.0, 0.5]]))
    return agent(torch.eye(3))[0].log_probs.exp()


def expected_return(p, state=0):
    """By Bellman's equation, with no logarithm and no sampling."""
    if state is None:
        return 0
    return sum(
        p[state, action] * (reward + sum(c * expected_return(p, s) for s, c in chances.items()))
        for action, (reward, chances) in enumerate(SmallMDP.RULES[state])
    )


def trajectories(p, state=0):
    """Every (probability, [(state, action, reward), ...])."""
    if state is None:
        yield 1.0, []
        return
    for action, (reward, chances) in enumerate(SmallMDP.RULES[state]):
        for following, chance in chances.items():
            for probability, rest in trajectories(p, following):
                yield p[state][action] * chance * probability, [(state, action, reward), *rest]


@pytest.mark.parametrize("returns", ["reward_to_go", "trajectory"])
@pytest.mark.parametrize("baseline", ["none", "value"])
def test_the_mean_over_all_trajectories_is_the_exact_gradient(returns, baseline):
    overrides = (f"algo.returns={returns}", f"algo.baseline={baseline}", "network.hidden=[]")
    with open_trainer(toy_config("SmallMDP", *UNBIASED, *overrides)) as trainer:
        p, mean = tabular(trainer), 0
        for probability, steps in trajectories(p.tolist()):
            states, actions, rewards = map(list, zip(*steps, strict=True))
            obs, ends = torch.eye(3)[states], [0] * (len(steps) - 1) + [1]
            rollout = rollout_from(rewards, ends, packed_obs=obs.tolist(), actions=actions)
            rollout = replace(rollout, values=trainer.agent(obs)[1].detach().unsqueeze(1))
            mean += probability * update_gradient(trainer, rollout)[0]
        exact = trainer.learner.gradient(-expected_return(p))
    assert exact.norm() > 0.5
    torch.testing.assert_close(mean, exact)


@pytest.mark.parametrize("baseline", ["none", "value"])
@pytest.mark.parametrize("episodes", ["100", "null"], ids=["waiting", "carried over"])
@pytest.mark.slow
def test_the_mean_over_played_batches_is_the_exact_gradient(baseline, episodes):
    overrides = (f"algo.baseline={baseline}", f"algo.episodes_per_update={episodes}")
    overrides += ("network.hidden=[]", "env.num_envs=64", "algo.horizon=4")
    with open_trainer(toy_config("SmallMDP", *UNBIASED, *overrides)) as trainer:
        exact = trainer.learner.gradient(-expected_return(tabular(trainer)))
        samples = torch.stack(
            [update_gradient(trainer, collect(trainer)[0])[0] for _ in range(150)]
        )
    margin = 4 * samples.std(0) / math.sqrt(len(samples))
    assert margin.max() < 0.1 * exact.abs().max()
    assert ((samples.mean(0) - exact).abs() <= margin).all()


def test_only_a_value_baseline_gets_a_value_network():
    for baseline in ("none", "value"):
        with open_trainer(make_config("algo=reinforce", f"algo.baseline={baseline}")) as trainer:
            assert any("value" in key for key in trainer.agent.state_dict()) == (
                baseline == "value"
            )


def test_learns_a_delayed_reward_and_its_baseline():
    overrides = ("algo.baseline=value", "algo.gamma=0.5", "optimizer.lr=1e-2")
    with open_trainer(
        toy_config("DelayedMatch", *PLAIN, *overrides, "train.total_steps=4000")
    ) as t:
        policy, values = finish(t)(torch.tensor([[-1.0, 0], [1, 0]]))
    assert policy.log_prob(torch.tensor([0, 1])).exp().min() > 0.95
    assert values.tolist() == pytest.approx([0.5, 0.5], abs=0.05)


@pytest.mark.parametrize("algo", ["reinforce", "gradient_scaling"])
def test_learns_a_continuous_action(algo):
    overrides = (f"algo={algo}", "optimizer.lr=1e-2", "algo.gamma=0", "network.hidden=[]")
    with open_trainer(toy_config("Target", *overrides, "train.total_steps=10_000")) as trainer:
        policy, _ = finish(trainer)(torch.zeros(1, 2, 3))
    assert policy.mode().flatten().tolist() == pytest.approx([0.5] * 6, abs=0.2)
