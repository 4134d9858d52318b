"""Simulators with conventions of their own train with no adapter."""

import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch

from rlgrad import InputError, TrainingError, load_agent, make_config, train
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.simulators import as_vector_env
from tests.helpers import collect, open_trainer, summary
from tests.simulators import Drift, Lab, Legs, ManiSkillVectorEnv

FAST = ("env.num_envs=16", "algo.horizon=16", "algo.minibatch_size=64", "eval.greedy=true")


@pytest.mark.parametrize("env", [Lab, Legs])
def test_the_policy_learns_from_its_own_group_with_unscaled_actions(env, tmp_path):
    assert (
        train(make_config(*FAST, "train.total_steps=4k", env=env), tmp_path)["eval"]["mean"] > 3.8
    )
    action = load_agent(tmp_path).act({"policy": [0.5]}, greedy=True)
    assert action == pytest.approx([0.5], abs=0.3)


@pytest.mark.parametrize("env", [Lab, Legs])
def test_a_missing_last_observation_is_valued_as_the_one_before(env):
    with open_trainer(make_config(*FAST, env=env)) as trainer:
        trainer.advance()
        rollout = collect(trainer)[0]
    cut = rollout.truncated
    assert (cut.float().mean(), rollout.return_ends.any()) == (0.25, False)
    assert rollout.values[cut].std() > 0
    torch.testing.assert_close(rollout.next_values[cut], rollout.values[cut])


def test_a_simulator_with_no_reset_says_so_when_one_is_needed(tmp_path):
    with pytest.raises(TrainingError, match=r"needs a reset\(\)"):
        train(make_config("algo=reinforce", env=Legs), tmp_path)


def test_a_batched_plain_environment_of_unknown_kind_is_asked_how_it_resets(tmp_path):
    def unknown():
        env = Lab()
        env.single_observation_space = env.single_observation_space["policy"]
        return env

    with pytest.raises(InputError, match=r"Add env\.autoreset=same_step"):
        train(make_config(env=unknown), tmp_path)


def test_a_plain_environment_with_a_simulators_members_stays_plain():
    env = gym.make("CartPole-v1")
    env.unwrapped.single_action_space = env.action_space
    assert as_vector_env(env, 1) is env


@pytest.mark.parametrize(("setting", "success"), [("auto", 1), ("false", 0)])
def test_success_is_not_avoided_on_maniskill(setting, success, tmp_path):
    settings = (f"env.bootstrap_terminations={setting}", "env.log_info.success=last")
    config = make_config(*FAST, *settings, "train.total_steps=5k", env=ManiSkillVectorEnv)
    assert train(config, tmp_path)["eval"]["info"]["success"] == success


@pytest.mark.parametrize("wrapper", ["NumpyToTorch", "DictInfoToList"])
def test_a_converting_wrapper_changes_no_result(wrapper, tmp_path):
    def plain():
        same_step = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        return gym.make_vec("CartPole-v1", 4, "sync", vector_kwargs=same_step)

    def wrapped():
        return getattr(gym.wrappers.vector, wrapper)(plain())

    short = partial(make_config, "train.total_steps=512", "eval.episodes=4")
    first, second = (train(short(env=env), tmp_path / env.__name__) for env in (plain, wrapped))
    assert first["eval"] == second["eval"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "env=phys2d/CartPole-v1 env.vectorized=true",
        "env=gym env._target_=gymnax.make env.kwargs.env_id=CartPole-v1 env.vectorized=true",
    ],
)
def test_jax_arrays_train(settings, tmp_path):
    """In a process of its own, since JAX's threads would not survive other tests' forks."""
    if not find_spec("gymnax"):
        pytest.skip("needs gymnax")
    more = f"env.num_envs=32 algo.horizon=32 train.total_steps=16k hydra.run.dir={tmp_path}"
    subprocess.run([sys.executable, "-m", "rlgrad", *f"{settings} {more}".split()], check=True)
    assert summary(tmp_path)["eval"]["mean"] > 100


def test_a_simulators_draws_on_a_gpu_are_seeded_saved_and_kept_apart(monkeypatch):
    gpu = torch.Generator().manual_seed(1)
    cuda = SimpleNamespace(is_available=lambda: True, current_device=int, default_generators=[gpu])
    monkeypatch.setattr(torch, "cuda", cuda)

    def draw(generator=gpu):
        return torch.rand(3, generator=generator).tolist()

    with (rng := IsolatedRNG(7, with_gpu=True)):
        assert draw() == draw(torch.Generator().manual_seed(7))
        state, following = rng.state_dict(), draw()
    assert draw() == draw(torch.Generator().manual_seed(1))
    with (other := IsolatedRNG(8, with_gpu=True)):
        other.load_state_dict(state)
        assert draw() == following


@pytest.mark.parametrize("given", [True, False])
def test_many_environments_get_a_short_horizon_and_large_minibatches(given):
    settings = ["env.num_envs=4096"] if given else []
    env = Drift if given else lambda: Drift(4096)
    with open_trainer(make_config(*settings, "train.total_steps=1e9", env=env)) as trainer:
        assert (trainer.algorithm.horizon, trainer.algorithm.minibatch_size) == (24, 8192)
