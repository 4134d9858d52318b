from contextlib import closing

import pytest
import torch

from rlgrad import TrainingError, make_config, resume, train
from rlgrad.envs.make import build_envs
from rlgrad.inference.load import load_trained
from rlgrad.training.build import build_agent
from rlgrad.training.evaluation import Evaluation, Evaluator, evaluate
from tests.helpers import board, checkpoint, gif_frames, rows, toy_config
from tests.toy_envs import Bandit, Counter


def evaluation_of(config, seed=0, policy_bias=None):
    with closing(build_envs(config.env, [0], None)) as envs:
        agent = build_agent(config, envs.spaces, has_values=False)
    if policy_bias:
        agent.policy_head.logits.bias.data = torch.tensor(policy_bias)
    return evaluate(agent, config.model_copy(update={"seed": seed}))


@pytest.mark.parametrize("episodes", [1, 7, 8, 21])
def test_exactly_the_episodes_asked_for(episodes):
    assert (
        len(evaluation_of(toy_config("ShortOrLong", f"eval.episodes={episodes}")).returns)
        == episodes
    )


def test_short_episodes_are_not_favoured():
    # Half are long. Of the first 200 to finish, almost none would be.
    result = evaluation_of(toy_config("ShortOrLong", "env.num_envs=200", "eval.episodes=200"))
    assert result.returns.count(50) == pytest.approx(100, abs=20)


def test_the_same_seed_gives_the_same_returns():
    config = make_config("env=cartpole")
    assert evaluation_of(config, 1) == evaluation_of(config, 1) != evaluation_of(config, 2)


def test_greedy_takes_the_most_likely_action():
    # Always pushing one way drops the pole within 11 steps; a 52:48 coin lasts longer.
    def longest(greedy):
        config = make_config(f"eval.greedy={greedy}")
        return max(evaluation_of(config, policy_bias=[0.1, 0.0]).returns)

    assert longest(greedy=True) <= 11 < longest(greedy=False)


def test_an_endless_episode_stops_at_the_cap_and_says_so(tmp_path, capsys):
    overrides = ("train.total_steps=8", "eval.episodes=11", "eval.max_episode_steps=30")
    result = train(toy_config("Counter", *overrides, ending="never"), tmp_path)["eval"]
    assert (result["returns"], result["capped"]) == ([30] * 11, 11)
    assert "11 of them stopped at the cap, eval.max_episode_steps=30" in capsys.readouterr().out


def test_an_episode_that_ends_at_the_cap_is_not_capped():
    assert evaluation_of(toy_config("Counter", "eval.max_episode_steps=5")).capped == 0


def test_a_reward_that_is_not_finite_is_no_score():
    with pytest.raises(TrainingError, match="NaN or infinite"):
        evaluation_of(toy_config("Faulty", fault="reward"))


@pytest.mark.parametrize("slots", [2, 4])
def test_evaluations_come_at_the_same_steps_whatever_the_number_of_environments(slots, tmp_path):
    overrides = ("algo.horizon=25", "eval.every_steps=200", "train.total_steps=600")
    train(toy_config("Counter", f"env.num_envs={slots}", *overrides), tmp_path)
    assert [row["step"] for row in rows(tmp_path, "eval/mean")] == [200, 400, 600]


@pytest.mark.parametrize("final_episodes", [0, 1])
@pytest.mark.parametrize(("means", "step"), [([1, 3, 2], 40), ([1, 3, 4], 60)])
def test_they_pick_the_best_checkpoint(means, step, final_episodes, tmp_path, monkeypatch):
    results = (Evaluation([mean], capped=0) for mean in [*means, 0, 0])
    monkeypatch.setattr(Evaluator, "evaluate", lambda *_: next(results))
    overrides = ("env.num_envs=1", "algo.horizon=20", "train.total_steps=60", "eval.every_steps=20")
    overrides += (
        "checkpoint.best_window=1",
        f"eval.episodes={final_episodes}",
        "eval.greedy=false",
    )
    train(toy_config("Counter", *overrides), tmp_path)  # whose training scores, of 5, are higher
    best = checkpoint(tmp_path, "best")
    assert (best["steps"], best["score"]) == (step, max(means))


def test_they_play_other_episodes_than_the_final_one(tmp_path):
    overrides = ("eval.every_steps=64", "eval.episodes_in_training=20", "env.num_envs=1")
    train(toy_config("RandomPay", *overrides, "algo.horizon=64", "train.total_steps=192"), tmp_path)
    first, second, final = (row["eval/mean"] for row in rows(tmp_path, "eval/mean"))
    assert first == second != final


def test_a_clip_of_each_evaluation_reaches_tensorboard(tmp_path):
    overrides = ("env.num_envs=1", "algo.horizon=8", "train.total_steps=16", "eval.every_steps=8")
    train(make_config(*overrides, "eval.video=true", "eval.video_steps=5"), tmp_path)
    clips = board(tmp_path).Images("eval/video")
    assert [clip.step for clip in clips] == [8, 16]
    assert gif_frames(clips[0].encoded_image_string).shape[1:] == (400, 600, 3)
    assert len(gif_frames(clips[0].encoded_image_string)) > 1


def test_no_two_seeds_or_evaluations_share_an_environments_random_stream(tmp_path):
    def seeds_of(seed):
        found = set()

        class Seeded(Counter):
            def reset(self, *, seed=None, options=None):
                found.add(seed)
                return super().reset(seed=seed)

        train(make_config("train.total_steps=8", f"seed={seed}", env=Seeded), tmp_path / str(seed))
        return found - {None}

    first, second = seeds_of(0), seeds_of(1)
    assert len(first) == len(second) >= 8 + 1 + 20  # training, choosing how to act, evaluating
    assert not first & second


class Fickle(Bandit):
    """In training it pays 1 for one action at first, and then 0.5 for the other."""

    steps = 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps += 1
        return obs, reward if self.steps <= 300 else (1 - reward) / 2, *rest


@pytest.mark.parametrize("resumed", [False, True])
def test_a_policy_that_fell_back_is_compared_with_the_best_one(resumed, tmp_path, capsys):
    settings = ("env.num_envs=1", "algo.horizon=20", "optimizer.lr=3e-3", "algo.entropy_weight=0.3")
    settings += ("optimizer.schedule=constant", f"train.total_steps={400 if resumed else 700}")
    result = train(make_config(*settings, env=Fickle), tmp_path)
    if resumed:
        result = resume(tmp_path, "eval.episodes=30")
    assert result["eval"]["mean"] < 0.6 < 0.8 < result["eval_best"]["mean"]
    assert result["eval"]["mean"] == rows(tmp_path)[-1]["eval/mean"]
    assert f"Use best.pt: rlgrad-eval {tmp_path} --checkpoint best" in capsys.readouterr().out
    for name, key in (("last", "eval"), ("best", "eval_best")):
        same = {"seed": 0, "eval.episodes": result["eval"]["episodes"]}
        again = load_trained(tmp_path, name, trust=True, overrides=same)
        assert evaluate(again.agent, again.config).returns == result[key]["returns"]


def test_a_policy_that_kept_its_level_is_evaluated_once(tmp_path):
    overrides = ("env.num_envs=1", "algo.horizon=100", "train.total_steps=300")
    assert "eval_best" not in train(toy_config("Counter", *overrides), tmp_path)
