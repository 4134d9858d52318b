"""A2C, the leave-one-out baseline, PPO's hooks and the rate that follows a KL."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest
import torch

from rlgrad import InputError, make_config, train
from rlgrad.algos import PPO
from rlgrad.algos.schedules import adapted
from rlgrad.functional.baselines import leave_one_out
from tests.algos.test_reinforce import UNBIASED, expected_return, tabular, trajectories
from tests.helpers import (
    collect,
    open_trainer,
    rollout_from,
    toy_config,
    update_gradient,
)
from tests.research_envs import Predicting

GROUPS = ("algo=reinforce", "algo.baseline=leave_one_out")


def test_a2c_against_worked_values():
    """The policy is 50:50 and the values are 0. With a bootstrap of 8, the returns are 4 and 6."""
    rollout = rollout_from([1, 2], [0, 0], packed_obs=[[0.0]] * 2, next_values=[0.0, 8])
    settings = ("algo=a2c", "algo.gamma=0.5", "algo.entropy_weight=0.1")
    with open_trainer(toy_config("Bandit", "network=mlp", *settings)) as trainer:
        metrics = update_gradient(trainer, rollout)[1]
    assert metrics["loss/total"] == pytest.approx(5 * math.log(2) + 0.5 * 26 - 0.1 * math.log(2))


@pytest.mark.parametrize(
    ("by_step", "scaled", "expected"),
    [
        (True, False, [[-3, 0, 3], [0.5, 3, 2], [-3, 0, 0]]),
        (False, False, [[-3, 0, 3], [-4, 3, -1], [-3, 0, 0]]),
        (False, True, [[-1, 0, 1], [-4 / 3, 0.5**0.5, -1 / 3], [-(0.5**0.5), 0, 0]]),
    ],
)
def test_leave_one_out_against_worked_values(by_step, scaled, expected):
    """The first group scores 3, 5 and 7. The second scores 1 and 4, and lacks its third episode."""
    returns = torch.tensor([[3.0, 5, 7], [2, 4, 3], [1, 9, 9]])
    ends = torch.tensor([[0, 1, 0], [1, 1, 1], [1, 0, 0]]).bool()
    valid = torch.tensor([[1, 1, 1], [1, 1, 1], [1, 0, 0]]).bool()
    found = leave_one_out(returns, ends, valid, 3, by_step, scaled)
    torch.testing.assert_close(found, torch.tensor(expected).float())


@pytest.mark.parametrize("returns", ["reward_to_go", "trajectory"])
def test_the_mean_over_all_pairs_of_trajectories_is_the_exact_gradient(returns):
    def column(steps):
        states, actions, rewards = map(
            list, zip(*steps, *[(0, 0, 0)] * (3 - len(steps)), strict=True)
        )
        ends, valid = [t == len(steps) - 1 for t in range(3)], [t < len(steps) for t in range(3)]
        return rollout_from(
            rewards, ends, packed_obs=torch.eye(3)[states].tolist(), actions=actions, valid=valid
        )

    settings = (*UNBIASED, *GROUPS, "algo.group_size=2", f"algo.returns={returns}")
    with open_trainer(toy_config("SmallMDP", *settings, "network.hidden=[]")) as trainer:
        p, mean = tabular(trainer), 0
        columns = [(chance, column(steps)) for chance, steps in trajectories(p.tolist())]
        for (chance, one), (other_chance, other) in product(columns, repeat=2):
            rollout = one.map(lambda *both: torch.cat(both, 1), other)
            mean += chance * other_chance * update_gradient(trainer, rollout)[0]
        torch.testing.assert_close(mean, trainer.learner.gradient(-expected_return(p)))


def test_the_episodes_of_a_group_start_alike_and_no_two_groups_do():
    settings = ("algo.group_size=2", "algo.episodes_per_update=6", "env.num_envs=4")
    with open_trainer(
        make_config(*GROUPS, *settings, "diagnostics.gradient_noise=true")
    ) as trainer:
        starts = []
        for _ in range(2):
            rollout = collect(trainer)[0]
            is_first = (
                torch.cat([torch.ones(1, 4).bool(), rollout.episode_ends[:-1]]) & rollout.valid
            )
            columns = [rollout.obs[is_first[:, env], env, 0].tolist() for env in range(4)]
            assert (columns[0], columns[2]) == (columns[1], columns[3])
            starts += columns[0] + columns[2]
        assert trainer.advance()[1]["gradient/variance"] > 0
    assert len(set(starts)) == 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((*GROUPS, "env.num_envs=6"), "Use env.num_envs=8"),
        ((*GROUPS, "algo.episodes_per_update=6"), "multiple of algo.group_size=4"),
        (("algo=reinforce", "algo.standardize=group"), "needs algo.baseline=leave_one_out"),
    ],
)
def test_groups_that_cannot_be_formed_are_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(make_config(*settings), tmp_path)


@dataclass(frozen=True, kw_only=True)
class NoSurrogate(Predicting):
    def surrogate(self, ratios, advantages, clip):
        return 0 * PPO.surrogate(self, ratios, advantages, clip)


def test_an_auxiliary_loss_trains_its_head_and_the_encoder():
    settings = {"algo": {"_target_": NoSurrogate, "entropy_weight": 0, "horizon": 8, "epochs": 1}}
    with open_trainer(make_config(settings)) as trainer:
        parts = trainer.learner.head, trainer.agent.encoder, trainer.agent.policy_head
        before = [next(part.parameters()).clone() for part in parts]
        assert trainer.advance()[1]["loss/auxiliary"] > 0
    after = [next(part.parameters()) for part in parts]
    assert list(map(torch.equal, before, after)) == [False, False, True]


def test_the_factor_for_the_rate_against_worked_values():
    assert [adapted(3, kl, 0.01) for kl in (0.001, 0.015, 0.03)] == [4.5, 3, 2]
    assert (adapted(90, 0, 0.01), adapted(0.011, 1, 0.01)) == (100, 0.01)


@pytest.mark.parametrize("algo", ["algo=ppo algo.epochs=1 algo.minibatch_size=128", "algo=a2c"])
def test_an_adaptive_rate_finds_the_target_kl(algo):
    """The exact KL between the policies before and after each update is the judge."""
    settings = ("optimizer.schedule=adaptive", "optimizer.lr=1e-4", "optimizer.target_kl=1e-3")
    config = make_config(*algo.split(), *settings, "env.num_envs=8", "algo.horizon=32")
    kls = []
    with open_trainer(config) as trainer, torch.no_grad():
        update = trainer.learning.update

        def measured(experience):
            rollout = experience.rollout
            before = trainer.agent(rollout.obs.flatten(0, 1))[0].log_probs
            with torch.enable_grad():
                metrics = update(experience)
            after = trainer.agent(rollout.obs.flatten(0, 1))[0].log_probs
            kls.append((before.exp() * (before - after)).sum(1).mean().item())
            return metrics

        trainer.learning.update = measured
        followed = [trainer.advance()[1]["train/update_kl"] for _ in range(25)]
    assert followed == pytest.approx(kls, rel=0.3)  # it is estimated from the sampled actions
    assert kls[0] < 1e-4
    assert 4e-4 < sorted(kls[-9:])[4] < 2.5e-3


def test_the_adaptive_rate_measures_valid_samples_only():
    """With whole episodes, the last rows are mostly idle environments at a first observation."""
    config = make_config("algo=reinforce", "env=cartpole", "optimizer.schedule=adaptive")
    with open_trainer(config) as trainer, torch.no_grad():
        with torch.enable_grad():
            kl = trainer.advance()[1]["train/update_kl"]
        rollout = trainer.rollout
        policy = trainer.agent(rollout.packed_obs[rollout.valid])[0]
    assert rollout.valid.float().mean() < 0.8
    log_ratios = policy.log_prob(rollout.actions[rollout.valid]) - rollout.log_probs[rollout.valid]
    assert kl == pytest.approx((log_ratios.expm1() - log_ratios).mean().item(), rel=1e-3)


def test_the_manuals_own_kind_of_rollout_trains_and_is_refused_monte_carlo_targets():
    page = (Path(__file__).parents[2] / "docs" / "design.md").read_text()
    module = {}
    exec(page.split("```python")[1].split("```")[0], module)
    options = make_config().algo.options
    with open_trainer(make_config()) as trainer:
        spec = module["SparsePPO"](**options).wish
        rollout, _ = trainer.collector.collect(spec, 999, trainer.stopwatch)
    assert len(rollout.valid) == 1  # CartPole pays in its first step
    with pytest.raises(InputError, match="needs finished episodes"):
        module["SparsePPO"](**options | {"targets": "monte_carlo", "episodes_per_update": 8})
