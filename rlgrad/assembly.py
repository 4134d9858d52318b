"""Building a run's environments and agent from its config."""

from collections.abc import Sequence
from functools import partial

import gymnasium as gym
import torch

from rlgrad.config import Config
from rlgrad.cores import usable_cores
from rlgrad.envs.rendering import check_renders
from rlgrad.envs.slot import EnvFactory, Viewer
from rlgrad.envs.vector import VectorEnv
from rlgrad.envs.window import Window
from rlgrad.hardware import torch_threads
from rlgrad.nets.agent import Agent
from rlgrad.nets.layers import initialize_as_torch_does
from rlgrad.seeding import Stream, derive_seed


def env_factory(config: Config) -> EnvFactory:
    return partial(config.env.locate(), **config.env.options)


def build_training_envs(config: Config) -> VectorEnv:
    for asked_by, is_asked in (
        ("eval.video", config.eval.video),
        ("env.render", config.env.render),
    ):
        if is_asked:
            check_renders(env_factory(config), f"{asked_by}=true")
    viewers = [Window("env.render=true")] if config.env.render else []
    cap = config.train.max_episode_steps
    return _build_envs(config, Stream.ENVS, config.env.num_envs, cap, viewers)


def build_evaluation_envs(config: Config, viewers: Sequence[Viewer] = ()) -> VectorEnv:
    slots = min(config.env.num_envs, config.eval.episodes)
    return _build_envs(config, Stream.EVAL_ENVS, slots, config.eval.max_episode_steps, viewers)


def _build_envs(
    config: Config, stream: Stream, slots: int, cap: int | None, viewers: Sequence[Viewer]
) -> VectorEnv:
    seeds = [derive_seed(config.seed, stream, slot) for slot in range(slots)]
    processes = usable_cores() if config.env.processes == "auto" else config.env.processes
    return VectorEnv(env_factory(config), seeds, processes, cap, viewers)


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
