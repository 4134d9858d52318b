"""Simulators with conventions of their own train with no adapter."""

import subprocess
import sys
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlgrad import InputError, TrainingError, load_agent, make_config, train
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.make import build_envs
from rlgrad.envs.simulators import as_vector_env
from rlgrad.envs.spec import EnvSpaces
from rlgrad.training.environments import training_envs
from tests.helpers import collect, open_trainer, summary
from tests.simulators import Drift, Lab, Legs, ManiSkillVectorEnv, Robot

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
    package = "gymnax" if "gymnax" in settings else "jax"
    if not find_spec(package):
        pytest.skip(f"needs {package}")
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


def robot(**options):
    return lambda num_envs: Robot(num_envs, **options)


def opened(env, *settings, seed=0, **options):
    return closing(build_envs(make_config(*settings, env=env).env, [seed] * 4, **options))


@pytest.mark.parametrize(
    "groups", [("policy", "critic"), ("actor", "critic"), ("state", "privileged_state")]
)
def test_the_policy_sees_only_its_own_group_of_a_known_pair(groups):
    with open_trainer(make_config(env=robot(groups=groups))) as trainer:
        assert list(trainer.agent.views[0]) == [groups[0]]


def test_other_groups_are_asked_about_unless_a_stored_agent_has_settled_it():
    env = robot(groups=("policy", "proprio", "critic"))
    config = make_config(env=env)
    with pytest.raises(InputError, match=r"network\.policy_keys=\[policy,proprio\]"):
        training_envs(config, config.algo.build())
    saved = EnvSpaces(None, None, policy_keys=["policy"])
    with closing(training_envs(config, config.algo.build(), saved=saved)) as envs:
        assert envs.spaces.policy_keys == ["policy"]
    with open_trainer(make_config("network.policy_keys=[policy,proprio]", env=env)) as trainer:
        assert list(trainer.agent.views[0]) == ["policy", "proprio"]


def test_a_curriculum_goes_on_in_an_evaluation_and_after_resuming():
    env, actions = robot(easy_steps=5), torch.zeros(4, 1)
    with opened(env) as envs:
        assert [envs.step(actions).reward[0] for _ in range(6)] == [1] * 5 + [3]
        statistics, state = envs.statistics.measured(), envs.state_dict()
    with opened(env, statistics=statistics) as evaluated, opened(env) as resumed:
        resumed.load_state_dict(state)
        assert [each.step(actions).reward[0] for each in (evaluated, resumed)] == [3, 3]


@pytest.mark.parametrize("finite", [True, False])
def test_a_time_out_is_a_true_end_with_a_finite_horizon(finite):
    with opened(robot(finite=finite)) as envs:
        steps = [envs.step(torch.zeros(4, 1)) for _ in range(10)]
    assert sum(step.terminated.sum() for step in steps) == 4 * finite
    assert sum(step.truncated.sum() for step in steps) == 4 * (not finite)


def test_only_a_success_counts_as_paying_for_ever():
    class Falls(ManiSkillVectorEnv):
        def step(self, moves):
            obs, reward, success, is_late, info = super().step(moves)
            return obs, reward, success | (moves == 0), is_late, info

    with opened(Falls) as envs:
        step = [envs.step(torch.tensor([0, 1, 1, 0])) for _ in range(4)][-1]
    assert step.terminated.all()
    assert step.succeeded.tolist() == [False, True, True, False]


def test_a_reset_that_ignores_its_mask_is_refused():
    class ResetsAll(Drift):
        def __init__(self, num_envs):
            super().__init__(num_envs)
            self.metadata = {}

    with opened(ResetsAll, "env.autoreset=disabled") as envs:
        envs.step(torch.ones(4, 1))
        with pytest.raises(TrainingError, match=r"outside options\['reset_mask'\]"):
            envs.step(torch.ones(4, 1))


class Version2(Legs):
    def get_observations(self):
        return self.lab.goal, {"observations": {"critic": self.lab.goal.repeat(1, 2)}}

    def step(self, actions):
        _, rewards, dones, extras = super().step(actions)
        obs, more = self.get_observations()
        return obs, rewards, dones, extras | more


class Version1(Legs):
    def get_observations(self):
        return self.lab.goal

    def get_privileged_observations(self):
        return self.lab.goal.repeat(1, 2)

    def step(self, actions):
        obs, *outcome = super().step(actions)
        return obs["policy"], obs["critic"], *outcome


class Nested(Legs):
    def get_observations(self):
        return {"policy": {"goal": self.lab.goal}, "critic": self.lab.goal.repeat(1, 2)}

    def step(self, actions):
        _, *outcome = super().step(actions)
        return self.get_observations(), *outcome


@pytest.mark.parametrize("form", [Version1, Version2, Nested])
def test_older_and_nested_forms_of_a_vec_env_are_the_same_task(form):
    seen = []
    for env in (Legs, form):
        with opened(env) as envs:
            envs.step(torch.zeros(4, 1))
            seen.append((envs.observe().tolist(), envs.spaces.policy_keys))
    assert seen[0] == seen[1]


def test_a_simulator_that_asks_for_a_seed_gets_the_runs_own():
    def make(num_envs, seed=0):
        given.append(seed)
        return Drift(num_envs)

    given = []
    build_envs(make_config(env=make).env, [7]).close()
    build_envs(make_config("env.kwargs.seed=3", env=make).env, [7]).close()
    assert given == [7, 3]


def test_statistics_inside_a_sync_vector_env_reach_every_environment_of_an_evaluation():
    def make(num_envs, mode="sync"):
        wrappers = [gym.wrappers.NormalizeObservation]
        return gym.make_vec("CartPole-v1", num_envs, mode, wrappers=wrappers)

    with opened(make) as envs:
        envs.step(torch.zeros(4).long())
        statistics = envs.statistics.measured()
        mean = envs.first_env.envs[0].obs_rms.mean
    with opened(make, seed=1, statistics=statistics) as envs:
        envs.step(torch.zeros(4).long())
        np.testing.assert_equal([env.obs_rms.mean for env in envs.first_env.envs], [mean] * 4)
    with pytest.raises(InputError, match="NormalizeObservation inside an AsyncVectorEnv"):
        opened(make, "env.kwargs.mode=async")


def test_the_rows_of_a_batched_info_go_to_their_environments():
    with opened(partial(Drift, is_discrete=True)) as envs:
        assert [info["action_mask"].tolist() for info in envs.infos()] == [[True, True, False]] * 4
        step = envs.step(torch.ones(4).long())
        assert [info["error"] for info in envs.infos()] == (-step.reward).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("package", ["mjlab", "mani_skill", "mujoco_playground", "envpool"])
def test_a_simulators_own_wrapper_is_understood(package):
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    subprocess.run([sys.executable, "-m", "tests.envs.real_wrappers", package], check=True)


def test_steps_that_share_one_installation_of_the_rngs_draw_the_same():
    with opened(Legs) as apart, opened(Legs) as together:
        with together.isolated():
            for _ in range(3):
                together.step(torch.zeros(4, 1))
        for _ in range(3):
            apart.step(torch.zeros(4, 1))
        assert torch.equal(apart.observe(), together.observe())
