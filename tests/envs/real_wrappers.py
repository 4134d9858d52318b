"""The simulators' own wrappers around toy tasks. `python -m` runs the check that it is given.

Their physics need a GPU, so each wrapper's file is loaded alone. JAX and EnvPool start threads
that would not survive other tests' forks, so each check has a process of its own.
"""

import copy
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gymnasium as gym
import pytest
import torch
from gymnasium.envs.registration import WrapperSpec
from gymnasium.spaces import Box

from rlgrad import InputError, make_config
from rlgrad.envs.make import build_envs
from tests.envs.test_evaluation_episodes import returns
from tests.simulators import Robot


def load_alone(name, stubs):
    package, *path = name.split(".")
    folder = find_spec(package).submodule_search_locations[0]
    for stub in stubs.split():
        sys.modules.setdefault(stub, mock.MagicMock())
    spec = spec_from_file_location(name, Path(folder, *path).with_suffix(".py"))
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def opened(*settings, seed=0, **given):
    return closing(build_envs(make_config(*settings, **given).env, [seed] * 4))


def starts(*settings, **given):
    """Asserts that the seed alone decides the first observations."""
    found = []
    for seed in (0, 0, 1):
        with opened(*settings, seed=seed, **given) as envs:
            found.append(envs.observe().tolist())
    assert found[0] == found[1] != found[2]


def mjlab():
    stubs = "mjlab.envs mjlab.utils.spaces"
    wrapper = load_alone("mjlab.rl.vecenv_wrapper", stubs).RslRlVecEnvWrapper

    def make(num_envs):
        task = Robot(num_envs, groups=("actor", "critic"), easy_steps=5)
        task.device, task.max_episode_length = "cpu", 10
        task.action_manager = SimpleNamespace(total_action_dim=1)
        task.observation_manager = SimpleNamespace(
            compute=lambda: task.observe(torch.zeros(num_envs, dtype=bool))
        )
        return wrapper(task)

    with opened(env=make) as envs:
        assert envs.spaces.policy_keys == ["actor"]
        assert returns(envs, 8) == [20] * 4 + [30] * 4
        statistics = envs.statistics.measured()
    with opened(env=make) as envs:
        assert returns(envs, 4, statistics=statistics) == [30] * 4


class Reach(gym.Env):
    """As a ManiSkill task: two steps forward succeed, and one back fails."""

    def __init__(self, num_envs=1):
        self.num_envs, self.device, self.reconfiguration_freq = num_envs, "cpu", 0
        self.single_observation_space = self.single_action_space = Box(-9, 9, (1,))
        self.observation_space = self.action_space = Box(-9, 9, (num_envs, 1))
        self.way = torch.zeros(num_envs)

    def reset(self, *, seed=None, options=None):
        self.way[(options or {}).get("env_idx", slice(None))] = 0
        return self.way[:, None], {}

    def step(self, actions):
        self.way += actions[:, 0]
        info = {"success": self.way >= 2, "fail": self.way < 0}
        ended = info["success"] | info["fail"]
        return self.way[:, None], self.way.clone(), ended, torch.zeros_like(ended), info


def mani_skill():
    stubs = "mani_skill.utils.common mani_skill.utils.structs.types mani_skill.utils.gym_utils"
    load_alone("mani_skill.vector.wrappers.gymnasium", stubs).torch_clone_dict = copy.deepcopy
    Reach.__module__ = "mani_skill.envs"
    gym.register(
        "Reach-v1",
        lambda **options: Reach(**options),
        vector_entry_point=Reach,
        disable_env_checker=True,
        additional_wrappers=[WrapperSpec("Own", "gymnasium.core:Wrapper", {})],
    )
    with opened("env=Reach-v1", "env.vectorized=true") as envs:
        assert envs.bootstraps_terminations
        step = envs.step(torch.tensor([[2.0], [-1], [1], [0]]))
        assert step.terminated.tolist() == [True, True, False, False]
        assert step.succeeded.tolist() == [True, False, False, False]
        assert envs.observe().flatten().tolist() == [0, 0, 1, 0]
        assert envs.final_obs[0].flatten().tolist() == [2, -1, 1, 0]


def mujoco_playground():
    import jax
    import jax.numpy as jnp

    @jax.tree_util.register_dataclass
    @dataclass
    class State:
        data: object
        obs: object
        reward: object
        done: object
        metrics: dict
        info: dict
        replace = replace

    class Task:
        observation_size = {"state": (1,), "privileged_state": (1,)}  # noqa: RUF012
        action_size = 1
        unwrapped = property(lambda self: self)

        def reset(self, key):
            start = jax.random.uniform(key, (1,))
            obs = dict.fromkeys(self.observation_size, start)
            return State(start, obs, jnp.zeros(()), jnp.zeros(()), {}, {})

        def step(self, state, action):
            return state.replace(reward=jnp.ones(()))

    source = mock.MagicMock(**{"mjx_env.MjxEnv": object})
    sys.modules["mujoco_playground._src"] = source
    sys.modules["mujoco.mjx"] = mock.MagicMock()
    sys.modules["brax.envs.base"] = mock.MagicMock(Wrapper=_BraxWrapper)
    training = load_alone("brax.envs.wrappers.training", "brax.base")
    sys.modules["brax.envs.wrappers"] = SimpleNamespace(training=training)
    source.wrapper = load_alone("mujoco_playground._src.wrapper", "")
    wrapper = load_alone("mujoco_playground._src.wrapper_torch", "").RSLRLBraxWrapper

    def make(num_envs):
        return wrapper(Task(), num_envs, 1, episode_length=5, action_repeat=1)

    starts(env=make)
    with opened(env=make) as envs:
        assert envs.spaces.policy_keys == ["state"]
        assert returns(envs, 4) == [5] * 4


class _BraxWrapper:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)


def envpool():
    import envpool

    def make(num_envs, task="CartPole-v1", **options):
        return envpool.make_gymnasium(task, num_envs=num_envs, **options)

    starts(env=make)
    named = "env=gym env._target_=envpool.make_gymnasium env.vectorized=true"
    starts(*named.split(), "env.kwargs.task_id=CartPole-v1")
    for option in ("reward_clip", "episodic_life"):
        with pytest.raises(InputError, match=f"{option}=true"):
            opened(env=partial(make, task="Pong-v5", **{option: True}))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
