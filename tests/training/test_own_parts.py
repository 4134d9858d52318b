import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from rlgrad import InputError, load_agent, make_config, resume, train
from rlgrad.inference.export import to_onnx
from rlgrad.inference.load import load_trained
from tests.helpers import (
    after_updates,
    assert_same_run,
    checkpoint,
    open_trainer,
    rows,
    same_weights,
)
from tests.space_envs import Everything, Recall
from tests.toy_envs import Counter, SelfSaving

SHORT = ("env.num_envs=3", "algo.horizon=8", "train.total_steps=144", "eval.episodes=2")
SHORT += ("train.torch_threads=1",)
INFO = "env.log_info={count:sum}"


class Encoder(nn.Module):
    def __init__(self, space, width: int, hidden=()):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(space["pair.1"].shape[0], width), nn.BatchNorm1d(width), nn.Dropout(0.5)
        )

    def forward(self, obs):
        return self.layers(obs["pair.1"])


class Descent(torch.optim.SGD):
    def __init__(self, parameters, lr: float):
        super().__init__(parameters, lr)


def test_an_optimizer_whose_rate_has_no_default_gets_the_configured_one():
    own = "optimizer._target_=tests.training.test_own_parts.Descent"
    with open_trainer(make_config(own, "optimizer.lr=0.125")) as trainer:
        assert trainer.advance()[1]["train/learning_rate"] == 0.125


OWN = ("network._target_=tests.training.test_own_parts.Encoder", "+network.width=5")


def kill():
    raise KeyboardInterrupt


def assert_resumes_exactly(config, folder, **env):
    train(config, folder / "whole")
    with after_updates(3, kill), pytest.raises(KeyboardInterrupt):
        train(config, folder / "broken")
    assert checkpoint(folder / "broken")["steps"] > 0
    resume(folder / "broken", **env)
    assert_same_run(folder / "whole", folder / "broken")


@pytest.mark.parametrize(
    "overrides",
    [
        ("network=lstm", "eval.video=true"),
        ("network=gru", "algo=reinforce", "algo.episodes_per_update=null"),
        (*OWN, "optimizer._target_=torch.optim.Adamax"),
    ],
)
def test_a_run_with_everything_resumes_exactly(overrides, tmp_path):
    config = make_config(*SHORT, INFO, "checkpoint.every_steps=1", *overrides, env=Everything)
    assert_resumes_exactly(config, tmp_path)


@pytest.mark.parametrize("env", ["lunar_lander", "half_cheetah"])
def test_physics_engines_resume_exactly(env, tmp_path):
    limits = ("checkpoint.every_steps=1", "train.max_episode_steps=11", "eval.max_episode_steps=9")
    assert_resumes_exactly(make_config(f"env={env}", *SHORT, *limits), tmp_path)


def test_an_environment_saves_itself_behind_a_time_limit(tmp_path):
    def env():
        return gym.wrappers.TimeLimit(SelfSaving(length=99), 7)

    config = make_config(*SHORT, "checkpoint.every_steps=1", "env.processes=2", env=env)
    assert_resumes_exactly(config, tmp_path, env=env)
    with pytest.raises(InputError, match="was given from Python"):
        load_agent(tmp_path / "whole").make_env()


def test_info_is_summed_up_for_each_episode(tmp_path, capsys):
    for summary, expected in (("sum", 6), ("mean", 2), ("last", 3)):
        chosen = (f"env.log_info.count={summary}", "env.log_info.cuont=sum")
        result = train(make_config(*SHORT, *chosen, env=Everything), tmp_path / summary)
        assert {row["info/count"] for row in rows(tmp_path / summary, "episode/length")} == {
            expected
        }
        assert result["eval"]["info"] == {"count": expected}
        assert "no step's info held cuont." in capsys.readouterr().err


def test_arguments_and_wrappers_reach_the_environment_in_order():
    clip = "{_target_:gymnasium.wrappers.ClipReward,max_reward:2}"
    wrappers = f"env.wrappers=[{clip},tests.training.test_own_parts.Doubled]"
    settings = ("env.kwargs.reward=5", wrappers, "env.learning_wrappers=[Doubled]")
    with open_trainer(make_config(*settings, env=Counter)) as trainer:
        assert trainer.collector.envs.step(torch.zeros(8, dtype=int)).reward[0] == 4


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


@pytest.mark.parametrize("network", ["gru", "lstm"])
def test_an_export_takes_named_parts_a_mask_and_a_state(network, tmp_path):
    train(make_config(*SHORT, f"network={network}", "eval.greedy=true", env=Everything), tmp_path)
    model = to_onnx(load_trained(tmp_path, None, trust=True))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    agent = load_agent(tmp_path, trust=True)
    env, state = agent.make_env(), np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    obs, info = env.reset(seed=0)
    for _ in range(10):
        inputs = {
            "observation.eye": obs["eye"],
            "observation.pair.0": obs["pair"][0],
            "observation.pair.1": obs["pair"][1],
            "action_mask": np.concatenate(info["action_mask"]).astype(bool),
        }
        batch = {name: np.asarray(value)[None] for name, value in inputs.items()}
        probabilities, action, state = session.run(None, batch | {"state": state})
        assert action[0].tolist() == agent.act(obs, info, greedy=True).tolist()
        assert probabilities[0, 0, env.banned] == 0
        np.testing.assert_allclose(state, agent.memory, atol=1e-4)
        obs, *_, info = env.step(action[0])
    with pytest.raises(InputError, match="action masks"):
        agent.act(obs)


def test_init_from_takes_the_weights_and_the_statistics(tmp_path):
    train(make_config(*SHORT, "algo=reinforce", env=Recall), first := tmp_path / "à, b")
    config = make_config(*SHORT, f"init_from={first}", "seed=5", env=Recall)
    with after_updates(1, kill), pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "second")
    before, after = checkpoint(first)["agent"], checkpoint(tmp_path / "second")["agent"]
    assert same_weights(before, {key: after[key] for key in before})
    assert torch.any(before["inputs.layers.0.mean"] != 0)
    with pytest.raises(InputError, match=r"does not fit.*network.hidden=\[64, 64\]"):
        train(
            make_config(f"init_from={first}", "network.hidden=[9]", env=Recall), tmp_path / "third"
        )
    assert not (tmp_path / "third").exists()
