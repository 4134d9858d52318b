"""The environments that a config asks for, and what can be checked of them before a run."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from rlgrad.algos import Algorithm, WholeEpisodes
from rlgrad.config.component import accepts
from rlgrad.config.eval_env import for_evaluation
from rlgrad.config.schema import Config, EnvConfig, EvalEnvConfig
from rlgrad.envs.factory import EnvFactory, as_factory
from rlgrad.envs.interface import Interface
from rlgrad.envs.rendering import check_renders
from rlgrad.envs.saving import is_bundled
from rlgrad.envs.spaces import Packing
from rlgrad.envs.steps import StepOptions, Viewer, step_dtype
from rlgrad.envs.vector import VectorEnv, trial_copy
from rlgrad.envs.window import Window
from rlgrad.errors import InputError
from rlgrad.system import ranks
from rlgrad.system.cores import usable_cores
from rlgrad.system.output import warn
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.training.capacity import check_fits


def training_envs(config: Config, algorithm: Algorithm) -> VectorEnv:
    env, limit = config.env, config.train.max_episode_steps
    with trial_copy(env_factory(env)) as sample:
        check_fits(config, sample, step_dtype(sample, _step_options(env, limit)), algorithm)
        if (text := Packing(sample.observation_space).left_out) and not ranks.own():
            warn(f"{', '.join(text)} is text, and is left out. To use it, encode it in a wrapper.")
        interface = Interface(sample.observation_space, sample.action_space)
    evaluated = for_evaluation(config).env
    if config.eval.env != EvalEnvConfig():
        _check_evaluation_env(evaluated, interface)
    if config.eval.video:
        check_renders(env_factory(evaluated), "eval.video=true")
    if env.render:
        check_renders(env_factory(env), "env.render=true")
    viewers = [Window("env.render=true")] if env.render and not ranks.own() else []
    first, group = ranks.own() * env.num_envs, _group_size(algorithm, env.num_envs)
    places = (first + place - place % group for place in range(env.num_envs))
    seeds = [derive_seed(config.seed, Stream.ENVS, place) for place in places]
    return build_envs(env, seeds, limit, viewers)


def _group_size(algorithm: Algorithm, num_envs: int) -> int:
    """The copies that play a group are made from one seed, so that they are alike in every way."""
    size = wish.group_size if isinstance(wish := algorithm.wish, WholeEpisodes) else 1
    if num_envs % size:
        raise InputError(
            f"Groups of {size} episodes play side by side, and env.num_envs={num_envs} is no "
            f"multiple of that. Use env.num_envs={size * (num_envs // size + 1)}."
        )
    return size


def _check_evaluation_env(env: EnvConfig, interface: Interface) -> None:
    try:
        with closing(build_envs(env, [0], None)) as envs:
            if mismatch := interface.mismatch(envs):
                raise InputError(f"{mismatch}. Keep the spaces of training.")
    except InputError as error:
        raise InputError(f"In eval.env: {error}") from None


def check_second_copy(config: Config, envs: VectorEnv) -> None:
    """Some simulators allow only one open copy. A run must not find that out hours later."""
    confirms = config.train.stop_when_solved == "confirmed"
    if (config.eval.every_steps or confirms) and (error := second_copy_fault(config, envs)):
        key = "eval.every_steps" if config.eval.every_steps else "train.stop_when_solved=confirmed"
        raise InputError(
            f"{key} plays in further copies of {config.env.label}, but one cannot be opened beside "
            f"those that train: {error!r}. Leave {key} out. The final evaluation waits for them."
        )


def second_copy_fault(config: Config, envs: VectorEnv) -> Exception | None:
    try:
        if not is_bundled(envs.first_env):
            build_envs(for_evaluation(config).env, [0], None).close()
    except Exception as error:
        return error
    return None


def build_envs(
    env: EnvConfig,
    seeds: Sequence[int],
    step_limit: int | None,
    viewers: Sequence[Viewer] = (),
    statistics: Mapping[str, Any] | None = None,
) -> VectorEnv:
    processes = usable_cores() if env.processes == "auto" else env.processes
    options = _step_options(env, step_limit)
    return VectorEnv(env_factory(env, statistics), seeds, processes, options, viewers)


def env_factory(env: EnvConfig, statistics: Mapping[str, Any] | None = None) -> EnvFactory:
    wrappers = [(wrapper.locate(), wrapper.options) for wrapper in env.wrappers]
    parts = env.label, env.locate(), env.arguments, wrappers, statistics or {}
    return EnvFactory(*parts, builds_arguments=not env.legacy, reset_options=env.reset_options)


def with_given_env(config: Config, env: Any) -> Config:
    """The saved arguments go only to the class or function that they were saved for."""
    if env is None:
        return config
    factory, name = as_factory(env), getattr(env, "__qualname__", type(env).__qualname__)
    given = config.with_env(factory)
    module = getattr(env, "__module__", "")
    is_same = config.env.label in (name, f"{module}.{name}", f"{module}:{name}")
    if is_same and all(accepts(factory, key) for key in given.env.arguments):
        return given
    return config.with_env(factory, takes_arguments=False)


def _step_options(env: EnvConfig, step_limit: int | None) -> StepOptions:
    return StepOptions(step_limit, env.action_mask, env.log_info, env.legacy)
