"""A score is the task's own: raw rewards, whole episodes and the right partner."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlgrad import InputError, load_agent, make_config, train
from rlgrad.cli.eval import main as evaluate_command
from rlgrad.cli.report import main as report
from rlgrad.config.keys import choices
from rlgrad.envs.host.raw_rewards import RawRewards
from rlgrad.envs.make import build_envs
from rlgrad.training.evaluation import evaluate
from tests.helpers import PLAIN, collect, open_trainer, rows
from tests.rules import tasks
from tests.simulators import Drift
from tests.toy_envs import Counter

FAST = ("algo.horizon=32", "optimizer.lr=1e-2", "eval.greedy=true")


class Halved(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 2


class PlusSteps(gym.RewardWrapper):
    def reward(self, reward):
        return reward * (1 + self.env.buffer[0])


class Twice(gym.Wrapper):
    def step(self, action):
        first, (obs, second, *rest) = self.env.step(action)[1], self.env.step(action)
        return obs, first + second, *rest


def counter(*layers):
    """Four steps that pay 3 each."""
    env = Counter(length=4, reward=3.0)
    for layer in layers:
        env = layer(env)
    return env


def vector(num_envs, inner=(), outer=lambda env: env):
    return outer(SyncVectorEnv([partial(counter, *inner)] * num_envs))


clip = partial(wrappers.ClipReward, min_reward=-1, max_reward=1)
tenth = partial(wrappers.TransformReward, func=lambda reward: reward / 10)


def changed_by(function):
    return partial(counter, partial(wrappers.TransformReward, func=function))


vector_clip = partial(wrappers.vector.ClipReward, max_reward=1)
vector_sign = partial(wrappers.vector.TransformReward, func=np.sign)


@pytest.mark.parametrize(
    ("env", "declared", "score", "learned"),
    [
        (partial(counter, clip), "", 12, 1),
        (partial(counter, Halved, tenth), "Halved,TransformReward", 12, 0.15),
        (partial(counter, Halved, clip), "", 6, 1),
        (partial(counter, clip, Twice), "", 12, 2),
        (partial(vector, inner=[Halved]), "Halved", 12, 1.5),
        (partial(vector, inner=[Halved], outer=vector_clip), "Halved", 12, 1),
        (partial(vector, outer=vector_sign), "gymnasium.wrappers.vector.TransformReward", 12, 1),
        # Any other is part of the task, whatever it does to small rewards.
        (changed_by(lambda r: r if abs(r) <= 2 else -r), "", -12, -3),
        (changed_by(lambda r: r - 1), "", 8, 2),
        (partial(counter, PlusSteps), "", 42, 6),
    ],
)
def test_only_known_and_declared_wrappers_are_left_out_of_the_score(env, declared, score, learned):
    settings = ("algo.horizon=12", f"env.learning_wrappers=[{declared}]")
    with open_trainer(make_config(*PLAIN, *settings, env=env)) as trainer:
        rollout, episodes = collect(trainer)
    assert {episode.score for episode in episodes} == {score}
    assert rollout.rewards[0, 0] == pytest.approx(learned)


@pytest.mark.parametrize(
    ("env", "declared", "message"),
    [
        (partial(counter, clip, tenth), "", r"add env\.learning_wrappers=\[TransformReward\]"),
        (partial(counter, Halved), "Halfed", "has no Halfed. Did you mean 'Halved'"),
    ],
)
def test_what_is_left_out_of_the_score_is_never_guessed(env, declared, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(make_config(f"env.learning_wrappers=[{declared}]", env=env), tmp_path)


def test_raw_rewards_stay_on_a_simulators_device():
    sim = wrappers.vector.TransformReward(Drift(3, "meta"), torch.tanh)
    raw_rewards = RawRewards(sim, ["TransformReward"])
    sim.reset()
    assert raw_rewards(sim.step(torch.zeros(3, 1, device="meta"))[1]).is_meta


@pytest.mark.parametrize("kind", ["", "vector."])
def test_cartpole_inside_normalize_reward_scores_its_length(kind, tmp_path, call):
    wrapper = f"env.wrappers=[gymnasium.wrappers.{kind}NormalizeReward]"
    settings = ("env=CartPole-v1", wrapper, f"env.vectorized={bool(kind)}", "eval.greedy=true")
    result = train(make_config(*settings, "train.total_steps=20k", "eval.episodes=8"), tmp_path)
    assert result["eval"]["mean"] == 500
    assert all(r["episode/return"] == r["episode/length"] for r in rows(tmp_path, "episode/return"))
    at_random = call(tmp_path, "--random", "--episodes=200", "--json", main=evaluate_command)[1]
    assert json.loads(at_random)["mean"] == pytest.approx(22, abs=3)


def test_rescaling_that_cannot_be_undone_is_refused():
    def hidden(num_envs):
        return AsyncVectorEnv([partial(counter, clip)] * num_envs)

    with pytest.raises(InputError, match="ClipReward inside an AsyncVectorEnv"):
        build_envs(make_config(env=hidden).env, [0])


def test_a_batched_atari_game_scores_its_own_points():
    settings = ("env=ALE/SpaceInvaders-v5", "env.vectorized=true", "env.num_envs=4")
    result = evaluate(None, make_config(*settings, "eval.episodes=4"))
    assert result.mean > 80
    assert all(score % 5 == 0 for score in result.returns)
    with pytest.raises(InputError, match=r"env\.clip_rewards=true"):
        evaluate(None, make_config(*settings, "env.kwargs.reward_clipping=true"))
    with pytest.raises(InputError, match="would score one life as a game"):
        evaluate(None, make_config(*settings, "env.kwargs.episodic_life=true"))


def test_an_atari_simulator_from_the_users_own_function_is_scored_raw():
    def make(num_envs):
        return gym.make_vec("ALE/SpaceInvaders-v5", num_envs)

    assert evaluate(None, make_config("env.num_envs=4", "eval.episodes=4", env=make)).mean > 80


def test_a_partner_is_the_agent_itself(tmp_path, call):
    settings = ("env=pettingzoo", *FAST, "optimizer.lr=3e-3", "algo.entropy_weight=0.1")
    # On some seeds, two cards come to share one hint.
    config = make_config(*settings, "train.total_steps=6k", "seed=1", env=tasks.Hint)
    result = train(config, tmp_path)
    assert (result["eval"]["mean"], result["self_play"]) == (1, False)
    beside_random = ("eval.opponent=random", "--episodes=200", "--json")
    output = call(tmp_path, *beside_random, main=evaluate_command)[1]
    assert json.loads(output)["mean"] == pytest.approx(0.25, abs=0.1)
    env = load_agent(tmp_path).make_env()
    assert env.reset(seed=0, options={"seat": 1})[0][0] == 1


def test_three_opponents_are_scored_against_random_play(tmp_path):
    settings = (*FAST, "train.total_steps=1500", "eval.episodes=300")
    result = train(make_config("env=pettingzoo", *settings, env=tasks.Three), tmp_path)
    assert result["eval"]["mean"] == pytest.approx(0.75, abs=0.06)


def test_a_game_that_does_not_show_its_kind_is_asked_about():
    with pytest.raises(InputError, match=r"env\.cooperative=true or"):
        build_envs(make_config(env=tasks.Silent).env, [0])
    assert evaluate(None, make_config("env.cooperative=true", env=tasks.Silent)).mean == 0


def test_a_player_who_is_out_is_still_paid():
    settings = ("env.cooperative=false", "env.reset_options.seat=0")
    assert evaluate(None, make_config(*settings, env=tasks.PaidWhenOut)).mean == 5


@pytest.mark.parametrize("declaration", ["env.kwargs.declares=true", "env.autoreset=same_step"])
def test_no_first_step_is_lost_when_a_simulator_resets_at_once(declaration, tmp_path):
    config = make_config(*FAST, declaration, "train.total_steps=4k", env=tasks.SameStepSimulator)
    assert train(config, tmp_path)["eval"]["mean"] > 1.1  # the later steps pay 0.3 at most
    assert {row["episode/length"] for row in rows(tmp_path, "episode/length")} == {4}


def test_an_undeclared_reset_mode_is_asked_for(tmp_path):
    with pytest.raises(InputError, match=r"Add env\.autoreset=same_step"):
        train(make_config(env=tasks.SameStepSimulator), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("env", ["acrobot", "pendulum", "lunar_lander", "half_cheetah", "pong"])
def test_all_algorithms_are_evaluated_alike(env):
    configs = [make_config(f"env={env}", f"algo={algo}") for algo in choices("algo")]
    assert len({config.eval.model_dump_json() for config in configs}) == 1
    assert configs[0].eval.greedy == (env != "pong")


def test_a_report_warns_of_an_edited_data_file(tmp_path, call):
    data = tmp_path / "prices.csv"

    def warns_after(seed, text):
        data.write_text(text)
        settings = {"env.kwargs.data": data, "train.total_steps": 16, "seed": seed}
        train(make_config(settings, env=tasks.Cue), tmp_path / "runs" / str(seed))
        return "edited" in call(tmp_path / "runs", main=report)[2]

    assert [warns_after(*run) for run in enumerate(["1", "1", "2"])] == [False, False, True]
