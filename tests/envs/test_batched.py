"""Batched simulators, each beside the plain environment that it stands for."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rlgrad import InputError, load_agent, make_config, resume, train
from rlgrad.algos import Horizon
from rlgrad.cli.train import main
from rlgrad.envs.base import Step
from rlgrad.envs.episodes import EpisodeStats
from rlgrad.envs.make import build_envs
from tests.helpers import PLAIN, assert_same_run, collect, open_trainer, rows
from tests.research_envs import Aim
from tests.toy_envs import Counter, ShortOrLong
from tests.training.test_resume import stop_after

SHORT = ("env.num_envs=3", "algo.horizon=8", "train.total_steps=96", "eval.episodes=4")
each_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)


class Cycle(gym.Env):
    """Its episodes last 1, 2 and 3 steps in turn, and the longest is cut by a time limit."""

    observation_space, action_space = Box(0, 99, (2,)), Discrete(3, start=1)

    def __init__(self):
        self.length = 0

    def reset(self, *, seed=None, options=None):
        self.length, self.steps = self.length % 3 + 1, 0
        return self.observe()

    def observe(self):
        mask = np.arange(3) == (self.steps + self.length) % 3
        return np.array([self.length, self.steps], np.float32), {"action_mask": mask}

    def step(self, action):
        assert self.observe()[1]["action_mask"][action - 1]
        self.steps += 1
        (obs, info), is_over = self.observe(), self.steps == self.length
        ends = is_over and self.length < 3, is_over and self.length == 3
        return obs, float(action), *ends, info | {"deep": {"steps": self.steps}}


def gathered(env, mode, num_envs):
    return SyncVectorEnv([env] * num_envs, autoreset_mode=mode)


class InTorch(VectorEnv):
    """Pays for naming the shown bit, and resets in the same step."""

    single_observation_space, single_action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, num_envs):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": "SameStep"}

    def reset(self, *, seed=None, options=None):
        self.bits = torch.randint(2, (self.num_envs, 1))  # from the global generator
        return self.bits.float(), {}

    def step(self, actions):
        rewards, done = (actions == self.bits[:, 0]).float(), torch.ones(self.num_envs).bool()
        return self.reset()[0], rewards, done, ~done, {}

    def state_dict(self):
        return {"bits": self.bits}

    def load_state_dict(self, state):
        self.bits = state["bits"]


@each_mode
def test_each_mode_gives_the_transitions_and_scores_of_the_plain_twin(mode):
    def played(env):
        settings = (*PLAIN, *SHORT, "env.log_info.deep.steps=sum", "network=gru")
        with open_trainer(make_config(*settings, env=env)) as trainer:
            rollout, episodes = trainer.collector.collect(Horizon(18), 99, trainer.stopwatch)
            assert trainer.collector.envs.steps_taken == rollout.valid.sum()
        names = ("obs", "actions", "rewards", "values", "return_ends", "truncated")
        steps = [getattr(rollout, name)[rollout.valid[:, 1], 1][:12] for name in names]
        bootstraps = rollout.next_values[rollout.truncated & rollout.valid][:6]
        return [*steps, bootstraps], [episode[1:] for episode in episodes[:18]]

    (steps, episodes), (plain_steps, plain_episodes) = map(
        played, (partial(gathered, Cycle, mode), Cycle)
    )
    torch.testing.assert_close(steps, plain_steps)
    assert episodes == plain_episodes
    assert episodes[6][:4] == (1 + 2 + 3, 3, {"deep.steps": 6}, 1)


@each_mode
def test_whole_episodes_are_whole_and_evaluation_favours_no_short_one(mode, tmp_path):
    settings = (*PLAIN, *SHORT, "algo=reinforce", "algo.episodes_per_update=3", "eval.episodes=60")
    config = make_config(*settings, env=partial(gathered, ShortOrLong, mode))
    with open_trainer(config) as trainer:
        for _ in range(3):
            rollout = collect(trainer)[0]
            assert {*rollout.valid.sum(0).tolist()} <= {1, 50}
            assert not rollout.obs[0].any()
    assert 18 < train(config, tmp_path)["eval"]["mean"] < 33


@each_mode
def test_an_evaluation_ends_even_if_no_episode_does(mode, tmp_path):
    endless = partial(gathered, partial(Counter, length=10**6), mode)
    result = train(make_config(*SHORT, "eval.max_episode_steps=7", env=endless), tmp_path)
    assert (result["eval"]["returns"], result["eval"]["capped"]) == ([7] * 4, 4)


def test_an_object_keeps_its_number_of_copies_and_says_that_it_cannot_resume(tmp_path, capsys):
    sim = gathered(Aim, AutoresetMode.NEXT_STEP, 5)
    assert train(make_config(*SHORT, env=sim), tmp_path)["eval"]["episodes"] == 4
    resume(tmp_path, "train.total_steps=200", env=sim)
    assert "5 of 5 environments could not be restored" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings", [("env.vectorized=true",), ("env=gym", {"env._target_": InTorch})]
)
def test_a_simulator_that_can_save_resumes_bit_for_bit(settings, tmp_path, capsys):
    config = make_config(*settings, *SHORT, "log.every_steps=1")
    train(config, tmp_path / "whole")
    resume(stop_after(2, config, tmp_path / "stopped"))
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    assert capsys.readouterr().err == ""


def test_many_copies_in_torch_learn_and_keep_the_log_small(tmp_path):
    settings = ("env.num_envs=2000", "algo.horizon=1", "train.total_steps=20k", "algo.epochs=8")
    result = train(make_config(*settings, "optimizer.lr=1e-2", env=InTorch), tmp_path)
    logged = rows(tmp_path, "episode/return")
    assert (len(logged), sum(row["episode/count"] for row in logged)) == (100, 20_000)
    assert (result["episodes"], result["eval"]["mean"]) == (20_000, 1)
    agent = load_agent(tmp_path, trust=True)
    obs = agent.make_env(num_envs=9).reset()[0]
    assert agent.act(obs, greedy=True).tolist() == obs[:, 0].tolist()


def test_episodes_against_worked_values():
    """Five environments end an episode of one step, and only the first reports `a`."""
    stats = torch.tensor([[1, 2, 3, 4, 8], [1, *[np.nan] * 4]]).T.double()
    yes = torch.ones(5, dtype=torch.bool)
    step = Step(*(x[None] for x in (yes, stats[:, 0], yes, ~yes, yes, yes, stats, yes)))
    with closing(build_envs(make_config("env.log_info.a=sum").env, range(5))) as envs:
        episodes = EpisodeStats(envs).add(step)
    assert [episode[:3] for episode in episodes] == [
        (1, 1, 1),
        (2, 2, 1),
        (3, 3, 1),
        (4, 4, 1),
        (5, 8, 1),
    ]
    np.testing.assert_equal([episode.info["a"] for episode in episodes], [1, *[np.nan] * 4])


def test_a_call_reaches_each_gathered_environment():
    env = make_config(env=partial(gathered, Cycle, AutoresetMode.SAME_STEP)).env
    with closing(build_envs(env, [0, 1], None)) as envs:
        assert envs.call("length", (), {}) == [1, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env=Acrobot-v1"], "no batched form"),
        (["env=pong"], "has no batched form"),
        (["env.kwargs.lenght=3"], "lenght"),
        (["train.max_episode_steps=9"], "resets its episodes itself"),
        (["algo=reinforce", "algo.baseline=leave_one_out"], "Groups need a plain environment"),
        (["eval.video=true"], "is batched"),
    ],
)
def test_what_cannot_be_batched_is_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(make_config(*settings, "env.vectorized=true"), tmp_path)


def test_the_fast_experiment_learns_and_can_be_checked(tmp_path, call):
    assert train(make_config("experiment=cartpole_fast"), tmp_path)["eval"]["mean"] >= 475
    assert "will be exact" in call("experiment=cartpole_fast", "--check", main=main)[1]
