"""Building a run's environments and agent from its config."""

import inspect
from functools import partial

import gymnasium as gym
import torch

from rlgrad.config import Config
from rlgrad.envs.vector import VectorEnv
from rlgrad.errors import InputError
from rlgrad.hardware import torch_threads, usable_cores
from rlgrad.nets.agent import Agent
from rlgrad.nets.layers import initialize_as_torch_does
from rlgrad.seeding import Stream, derive_seed


def build_training_envs(config: Config) -> VectorEnv:
    env = config.env
    if env.render and "render_mode" not in inspect.signature(env.locate()).parameters:
        raise InputError(f"env.render=true needs {env.target} to take a render_mode argument.")
    cap = config.train.max_episode_steps
    return _build_envs(config, Stream.ENVS, env.num_envs, cap, env.render)


def build_evaluation_envs(config: Config) -> VectorEnv:
    slots = min(config.env.num_envs, config.eval.episodes)
    return _build_envs(config, Stream.EVAL_ENVS, slots, config.eval.max_episode_steps, render=False)


def _build_envs(
    config: Config, stream: Stream, slots: int, max_episode_steps: int | None, render: bool
) -> VectorEnv:
    env = config.env
    seeds = [derive_seed(config.seed, stream, slot) for slot in range(slots)]
    processes = usable_cores() if env.processes == "auto" else env.processes
    make_env = partial(env.locate(), **env.options)
    return VectorEnv(make_env, seeds, processes, max_episode_steps, render)


def build_agent(config: Config, envs: VectorEnv, has_values: bool) -> Agent:
    """Built on the CPU with one thread, so a seed gives the same first weights everywhere."""
    assert isinstance(envs.action_space, gym.spaces.Box | gym.spaces.Discrete)
    with torch.random.fork_rng(devices=[]), torch_threads(1):
        torch.default_generator.manual_seed(derive_seed(config.seed, Stream.WEIGHTS))
        agent = Agent(
            partial(config.network.build, envs.observation_space),
            torch.tensor(envs.steps["obs"][:1]),
            envs.action_space,
            config.network.shared,
            has_values,
        )
        if config.network.init == "uniform":
            initialize_as_torch_does(agent)
    return agent
