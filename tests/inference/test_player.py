import gymnasium as gym
import numpy as np
import pytest
import torch

from rlgrad import InputError, load_agent, make_config, train
from rlgrad.inference.load import load_trained
from rlgrad.runs.checkpoints import find_checkpoint
from rlgrad.system.seeding import Stream, derive_seed
from tests.helpers import SHORT_PONG, open_trainer, toy_config


def play(agent, env, seed, **how):
    obs, _ = env.reset(seed=seed)
    score, over = 0.0, False
    while not over:
        obs, reward, terminated, truncated, _ = env.step(agent.act(obs, **how))
        score, over = score + reward, terminated or truncated
    return score


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pong")
    overrides = ("train.total_steps=128", "env.processes=1", "env.max_frames=2000")
    train(make_config(*SHORT_PONG, *overrides, "eval.episodes=1"), folder)
    return folder


@pytest.mark.parametrize("greedy", [True, False])
def test_in_a_plain_environment_it_repeats_the_runs_own_evaluation(greedy, tmp_path):
    config = make_config("train.total_steps=3000", "eval.episodes=1", f"eval.greedy={greedy}")
    result = train(config, tmp_path)["eval"]
    agent = load_agent(tmp_path, seed=derive_seed(0, Stream.EVAL_ACTIONS))
    score = play(agent, gym.make("CartPole-v1"), derive_seed(0, Stream.EVAL_ENVS) % 2**31)
    assert score == result["mean"]


def test_an_agent_whose_input_is_normalised_scores_the_same_when_loaded(tmp_path):
    network = ("network=small_cnn", "network.calibration_steps=64", "device=cpu")
    overrides = (
        "algo.horizon=16",
        "train.total_steps=1000",
        "optimizer.lr=1e-3",
        "eval.greedy=true",
    )
    config = toy_config("Dot", *network, *overrides, "device.precision=fp32")
    assert train(config, tmp_path)["eval"]["mean"] == 1
    agent = load_agent(tmp_path, trust=True)
    assert [play(agent, agent.make_env(), seed, greedy=True) for seed in range(20)] == [1] * 20

    # This task is so easy that the score alone would survive a forgotten background.
    with open_trainer(config) as trainer:
        trainer.load_state_dict(find_checkpoint(tmp_path)[1])
        obs = trainer.collector.envs.observe()
    loaded = load_trained(tmp_path, None, trust=True).agent
    assert torch.equal(loaded(obs)[0].logits, trainer.agent(obs)[0].logits)


def test_pongs_environment_has_the_runs_preprocessing(pong):
    agent = load_agent(pong)
    env = agent.make_env(render_mode="rgb_array", sticky_actions=0.25)
    assert isinstance(env, gym.Env)
    assert (env.observation_space.shape, env.action_space.n) == ((3, 40, 40), 3)
    assert play(agent, env, seed=0) < 0
    assert env.render().shape == (210, 160, 3)


def test_pong_can_be_watched(pong, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with load_agent(pong).make_env(render_mode="human") as env:
        env.reset(seed=0)
        assert env.window.get_size() == (160, 210)


@pytest.mark.parametrize(
    ("obs", "message"),
    [(np.zeros((210, 160, 3), np.uint8), "make_env"), (np.zeros((3, 40, 40)), "0 to 255")],
)
def test_other_observations_are_refused(obs, message, pong):
    with pytest.raises(InputError, match=message):
        load_agent(pong).act(obs)


@pytest.mark.parametrize("name", ["DelayedMatch", "Target"])
def test_actions_belong_to_the_space(name, tmp_path):
    train(toy_config(name, "train.total_steps=8", "eval.episodes=0"), tmp_path)
    agent = load_agent(tmp_path, trust=True)
    env = agent.make_env()
    assert all(env.action_space.contains(agent.act(env.reset()[0])) for _ in range(30))
