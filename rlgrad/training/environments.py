"""The environments that a config asks for, and what can be checked of them before a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlgrad.algos import Algorithm
from rlgrad.config.component import accepts
from rlgrad.config.schema import Config, EnvConfig
from rlgrad.envs.factory import EnvFactory, as_factory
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
    for key, is_asked in (("eval.video", config.eval.video), ("env.render", env.render)):
        if is_asked:
            check_renders(env_factory(env), f"{key}=true")
    viewers = [Window("env.render=true")] if env.render and not ranks.own() else []
    first = ranks.own() * env.num_envs
    seeds = [derive_seed(config.seed, Stream.ENVS, first + i) for i in range(env.num_envs)]
    return build_envs(env, seeds, limit, viewers)


def check_second_copy(config: Config, envs: VectorEnv) -> None:
    """Some simulators allow only one open copy. A run must not find that out hours later."""
    confirms = config.train.stop_when_solved == "confirmed"
    if not (config.eval.every_steps or confirms) or is_bundled(envs.first_env):
        return
    try:
        build_envs(config.env, [0], None).close()
    except Exception as error:
        key = "eval.every_steps" if config.eval.every_steps else "train.stop_when_solved=confirmed"
        raise InputError(
            f"{key} plays in further copies of {config.env.label}, but one cannot be opened beside "
            f"those that train: {error!r}. Leave {key} out. The final evaluation waits for them."
        ) from None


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
    make, builds_arguments = env.locate(), not env.legacy
    return EnvFactory(env.label, make, env.arguments, wrappers, statistics or {}, builds_arguments)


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
