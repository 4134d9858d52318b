"""Building a run's environments and agent from its config."""

from functools import partial

import gymnasium as gym
import torch

from rlgrad.config import Config
from rlgrad.envs.vector import VectorEnv
from rlgrad.hardware import torch_threads, usable_cores
from rlgrad.nets.agent import Agent
from rlgrad.seeding import Stream, derive_seed


def build_training_envs(config: Config) -> VectorEnv:
    return _build_envs(config, Stream.ENVS, config.env.num_envs, max_episode_steps=None)


def build_evaluation_envs(config: Config) -> VectorEnv:
    slots = min(config.env.num_envs, config.eval.episodes)
    return _build_envs(config, Stream.EVAL_ENVS, slots, config.eval.max_episode_steps)


def _build_envs(
    config: Config, stream: Stream, slots: int, max_episode_steps: int | None
) -> VectorEnv:
    env = config.env
    seeds = [derive_seed(config.seed, stream, slot) for slot in range(slots)]
    processes = usable_cores() if env.processes == "auto" else env.processes
    return VectorEnv(partial(env.locate(), **env.options), seeds, processes, max_episode_steps)


def build_agent(config: Config, envs: VectorEnv) -> Agent:
    """Built on the CPU with one thread, so a seed gives the same first weights everywhere."""
    assert isinstance(envs.action_space, gym.spaces.Box | gym.spaces.Discrete)
    with torch.random.fork_rng(devices=[]), torch_threads(1):
        torch.default_generator.manual_seed(derive_seed(config.seed, Stream.WEIGHTS))
        return Agent(
            partial(config.network.build, envs.observation_space),
            torch.tensor(envs.steps["obs"][:1]),
            envs.action_space,
            config.network.shared,
        )
