"""PettingZoo: agents that share a policy, and self-play."""

from typing import ClassVar

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pettingzoo.classic.tictactoe.tictactoe import env as tictactoe

from rlgrad import InputError, load_agent, make_config, resume, train
from rlgrad.algos import Horizon
from rlgrad.cli.eval import main as evaluate
from rlgrad.cli.train import main
from rlgrad.rollout.opponents import OpponentPool
from tests.helpers import PLAIN, assert_same_run, checkpoint, open_trainer, rows
from tests.training.test_resume import stop_after

SHORT = ("env.num_envs=2", "algo.horizon=7", "train.total_steps=120", "eval.episodes=4")


class Shifts(ParallelEnv):
    """`early` works steps 0 and 1, and `late` 1 to 3, when time is up. Naming the shown bit pays.

    `absent` never comes, and the third action is masked.
    """

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["early", "late", "absent"]
    render_mode = None

    def __init__(self, widths=(2, 2, 2)):
        self.widths = dict(zip(self.possible_agents, widths, strict=True))

    def observation_space(self, agent):
        return Box(0, 9, (self.widths[agent],))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.random, self.time, self.agents = np.random.default_rng(seed), 0, ["early"]
        return self.observe(self.agents)

    def observe(self, agents):
        self.bits = {agent: self.random.integers(2) for agent in agents}
        obs = {agent: np.array([self.time, bit]) for agent, bit in self.bits.items()}
        return obs, {agent: {"action_mask": [1, 1, 0]} for agent in agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert 2 not in actions.values()
        rewards = {a: (1 if a == "early" else 10) * (x == self.bits[a]) for a, x in actions.items()}
        self.time += 1
        self.agents = {1: ["early", "late"], 4: []}.get(self.time, ["late"])
        obs, infos = self.observe(sorted({*actions, *self.agents}))
        terminated = {agent: agent == "early" and self.time == 2 for agent in obs}
        return obs, rewards, terminated, dict.fromkeys(obs, self.time == 4), infos


class Pennies(Shifts):
    """One move each, at the same time. The higher one wins."""

    possible_agents: ClassVar = ["a", "b"]

    def __init__(self):
        super().__init__((2, 2))

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return dict.fromkeys("ab", np.zeros(2)), {"a": {}, "b": {}}

    def step(self, actions):
        obs, infos = self.reset()
        lead, self.agents = np.sign(actions["a"] - actions["b"]), []
        return (
            obs,
            {"a": lead, "b": -lead},
            dict.fromkeys("ab", True),
            dict.fromkeys("ab", False),
            infos,
        )


def test_agents_join_and_leave():
    with open_trainer(make_config(*PLAIN, "env.num_envs=1", env=Shifts)) as trainer:
        rollout, (episode,) = trainer.collector.collect(Horizon(5), 99, trainer.stopwatch)
        last = trainer.agent(rollout.obs.new_tensor([[4, 0], [4, 1]]))[1]
    assert rollout.valid.T.tolist() == [[0, 0, 1, 1, 1], [0, 0, 1, 1, 1], [0] * 5]
    assert rollout.obs[2:, :2, 0].T.tolist() == [[0, 1, 0], [1, 2, 3]]
    assert (rollout.return_ends.nonzero().tolist(), rollout.truncated.nonzero().tolist()) == (
        [[3, 0]],
        [[4, 1]],
    )
    assert (last - rollout.next_values[4, 1]).abs().min() < 1e-6
    early, late = rollout.rewards[:4, 0].sum().item(), rollout.rewards[:, 1].sum().item()
    assert episode[:3] == (5, (early + late) / 2, 4)
    assert episode.info["return/late"] == late


@pytest.mark.parametrize("algo", ["ppo", "reinforce"])
def test_one_policy_learns_for_all_and_each_score_is_logged(algo, tmp_path):
    settings = ("algo.horizon=16", "train.total_steps=2500", "optimizer.lr=1e-2", "eval.greedy=on")
    config = make_config("env=pettingzoo", {"env._target_": Shifts}, f"algo={algo}", *settings)
    result = train(config, tmp_path)["eval"]
    assert (result["mean"], result["info"]) == (16, {"return/early": 2, "return/late": 30})
    for row in rows(tmp_path, "episode/return"):
        assert 2 * row["episode/return"] == row["episode/return/early"] + row["episode/return/late"]


@pytest.mark.parametrize("env", [Shifts, tictactoe], ids=["shared", "self-play"])
def test_a_run_resumes_bit_for_bit(env, tmp_path, capsys):
    pool = ("env.pool_every_steps=20", "env.pool_size=3", "log.every_steps=1")
    config = make_config(*SHORT, *pool, "network=gru", "algo.epochs=1", env=env)
    train(config, tmp_path / "whole")
    resume(stop_after(3, config, tmp_path / "stopped"))
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    assert "restored" not in capsys.readouterr().err
    saved = checkpoint(tmp_path / "stopped")["ranks"][0]["pool"]
    assert (saved and len(saved["earlier"])) == (3 if env is tictactoe else None)


def test_the_pool_spans_the_whole_run():
    with open_trainer(make_config("env.pool_size=4", "env.pool_every_steps=10")) as trainer:
        pool = OpponentPool(trainer.config.env, seed=0)
        pool.seat(trainer.agent)
        for steps in range(0, 95, 5):
            pool.keep(trainer.agent, steps)
    assert sorted(pool.earlier) == [0, 40, 70, 90]
    random = np.random.default_rng(0)
    assert {pool.choose(random, False) for _ in range(99)} == {None, -1, *pool.earlier}


def test_self_play_is_scored_against_a_fixed_opponent(tmp_path, call):
    settings = ("env.self_play=true", "algo.horizon=8", "optimizer.lr=1e-2", "eval.greedy=true")
    config = make_config(*settings, "train.total_steps=600", "eval.episodes=90", env=Pennies)
    result = train(config, tmp_path)
    assert result["eval"]["mean"] == pytest.approx(2 / 3, abs=0.15)  # random play draws a third
    assert (min(result["eval"]["returns"]), result["findings"]) == (0, [])
    output = call(tmp_path, "--trust", f"eval.opponent={tmp_path}", "--json", main=evaluate)[1]
    assert '"mean": 0.0' in output
    env = load_agent(tmp_path, trust=True).make_env()
    env.reset(seed=0, options={"seat": 1})
    assert env.step(0)[4]["seat"] == 1


def test_a_check_tries_a_game(call):
    output = call("env=pettingzoo", f"env._target_={__name__}.Shifts", "--check", main=main)[1]
    assert "Episode length:  4 " in output
    assert "will be exact" in output


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env.kwargs.widths=[2,3,2]"], r"late has Box\(0.0, 9.0, \(3,\)"),
        (["eval.opponent=runs/first"], "is for self-play"),
    ],
)
def test_what_cannot_be_played_is_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(make_config(*settings, env=Shifts), tmp_path)
