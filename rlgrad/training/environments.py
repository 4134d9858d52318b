"""The environments of a run, and what can be checked of them before it starts."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym

from rlgrad.algos import Algorithm, WholeEpisodes
from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config, EnvConfig, EvalEnvConfig
from rlgrad.envs.base import Envs
from rlgrad.envs.factory import is_batched
from rlgrad.envs.host.snapshot import is_bundled
from rlgrad.envs.host.subproc import SubprocEnvs, trial_copy
from rlgrad.envs.host.vector_adapter import VectorEnvAdapter
from rlgrad.envs.make import build_envs, env_factory, gets_count, step_options
from rlgrad.envs.multi_agent.self_play import Opponents, SelfPlayEnv
from rlgrad.envs.render import Window, check_renders
from rlgrad.envs.spaces import Packing
from rlgrad.envs.spec import EnvSpaces
from rlgrad.envs.steps import step_dtype
from rlgrad.errors import InputError
from rlgrad.system import distributed
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.text import warn
from rlgrad.training.memory import check_fits


def training_envs(config: Config, algorithm: Algorithm, opponents: Opponents | None = None) -> Envs:
    env, limit, interface = config.env, config.train.max_episode_steps, None
    if not gets_count(env):  # a simulator may take long to start, so it is opened only once
        with trial_copy(env_factory(env)) as sample:
            if isinstance(sample, gym.Env) and not is_batched(sample):
                interface = EnvSpaces(sample.observation_space, sample.action_space)
                _check_plan(config, algorithm, interface)
    viewers = [Window("env.render=true")] if env.render and not distributed.rank() else []
    first, group = distributed.rank() * env.num_envs, _group_size(algorithm, env.num_envs)
    places = (first + place - place % group for place in range(env.num_envs))
    seeds = _Seeds(config.seed, list(places))
    envs = build_envs(env, seeds, limit, viewers, opponents=opponents)
    if interface is None:
        with ExitStack() as cleanup:
            cleanup.callback(envs.close)
            _check_kind(config, envs, group)
            _check_plan(config, algorithm, envs.interface)
            cleanup.pop_all()
    return envs


class _Seeds(Sequence[int]):
    """Each is derived when it is asked for, since a batched simulator needs only the first."""

    def __init__(self, seed: int, places: list[int]) -> None:
        self._seed, self._places = seed, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        return derive_seed(self._seed, Stream.ENVS, self._places[index])


def _check_kind(config: Config, envs: Envs, group: int) -> None:
    name = config.env.label
    if group > 1 and (not isinstance(envs, SubprocEnvs) or isinstance(envs.first_env, SelfPlayEnv)):
        raise InputError(
            f"Groups need a plain environment, each copy of which takes its own seed, and {name} "
            "is none. Use another algo.baseline."
        )
    is_free = (
        isinstance(envs, VectorEnvAdapter) and envs.mode is not gym.vector.AutoresetMode.DISABLED
    )
    if is_free and config.train.max_episode_steps:
        raise InputError(
            f"{name} resets its copies itself, so train.max_episode_steps cannot. Give it a limit "
            "of its own, such as env.kwargs.max_episode_steps."
        )
    if config.env.processes not in (1, "auto") and not distributed.rank():
        warn(f"env.processes has no effect, since {name} is stepped in the main process.")


def _check_plan(config: Config, algorithm: Algorithm, interface: EnvSpaces) -> None:
    env = config.env
    check_fits(config, interface, step_dtype(interface, step_options(env, None)), algorithm)
    if (text := Packing(interface.observation_space).left_out) and not distributed.rank():
        warn(f"{', '.join(text)} is text, and is left out. To use it, encode it in a wrapper.")
    evaluated = for_evaluation(config).env
    if config.eval.env != EvalEnvConfig():
        _check_evaluation_env(evaluated, interface)
    if config.eval.video:
        check_renders(env_factory(evaluated), "eval.video=true")
    if env.render:
        check_renders(env_factory(env), "env.render=true")


def _group_size(algorithm: Algorithm, num_envs: int) -> int:
    """The copies that play a group are made from one seed, so that they are alike in every way."""
    size = wish.group_size if isinstance(wish := algorithm.wish, WholeEpisodes) else 1
    if num_envs % size:
        raise InputError(
            f"Groups of {size} episodes play side by side, and env.num_envs={num_envs} is no "
            f"multiple of that. Use env.num_envs={size * (num_envs // size + 1)}."
        )
    return size


def _check_evaluation_env(env: EnvConfig, interface: EnvSpaces) -> None:
    try:
        with closing(build_envs(env, [0], None)) as envs:
            if mismatch := interface.mismatch(envs):
                raise InputError(f"{mismatch}. Keep the spaces of training.")
    except InputError as error:
        raise InputError(f"In eval.env: {error}") from None


def check_second_copy(config: Config, envs: Envs) -> None:
    """Some simulators allow only one open copy. A run must not find that out hours later."""
    confirms = config.train.stop_when_solved == "confirmed"
    if (config.eval.every_steps or confirms) and (error := second_copy_fault(config, envs)):
        key = "eval.every_steps" if config.eval.every_steps else "train.stop_when_solved=confirmed"
        raise InputError(
            f"{key} plays in further copies of {config.env.label}, but one cannot be opened beside "
            f"those that train: {error!r}. Leave {key} out. The final evaluation waits for them."
        )


def second_copy_fault(config: Config, envs: Envs) -> Exception | None:
    try:
        if not is_bundled(envs.first_env):
            build_envs(for_evaluation(config).env, [0], None).close()
    except Exception as error:
        return error
    return None
