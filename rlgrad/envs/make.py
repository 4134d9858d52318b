"""From the `env` section of a config to open environments, of whichever kind it names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlgrad.config.components import accepts, needs_count
from rlgrad.config.schema import Config, EnvConfig
from rlgrad.envs.base import Envs
from rlgrad.envs.factory import EnvFactory, as_factory, has_agents, is_batched, takes_turns
from rlgrad.envs.gym import make_batched, make_gym
from rlgrad.envs.host.subproc import SubprocEnvs, first_copy
from rlgrad.envs.host.vector_adapter import VectorEnvAdapter
from rlgrad.envs.multi_agent.parallel import ParallelEnvs
from rlgrad.envs.multi_agent.self_play import Opponents, SelfPlayEnv
from rlgrad.envs.steps import StepOptions, Viewer
from rlgrad.errors import InputError
from rlgrad.system.processes import usable_cores


def build_envs(
    env: EnvConfig,
    seeds: Sequence[int],
    step_limit: int | None,
    viewers: Sequence[Viewer] = (),
    statistics: Mapping[str, Any] | None = None,
    opponents: Opponents | None = None,
) -> Envs:
    """A copy for each seed, unless a batched simulator has a number of its own."""
    make, options = env_factory(env, statistics, len(seeds)), step_options(env, step_limit)
    if env.target.startswith("envpool."):  # which takes its seed only when it is made
        make = replace(make, arguments={"seed": seeds[0] % 2**30, **make.arguments})
    first = first_copy(make, seeds[0], options, viewers)
    if is_batched(first):
        return VectorEnvAdapter(first, make, seeds[0], options)
    if env.vectorized:
        raise InputError(
            f"{env.label} is no gymnasium.vector.VectorEnv. Leave out env.vectorized=true."
        )
    if has_agents(first):
        make = replace(make, last_wrapper=lambda game: for_play(game, env, make, opponents))
        if not isinstance(first := for_play(first, env, make, opponents), SelfPlayEnv):
            return ParallelEnvs(first, make, seeds, options, viewers)
        return SubprocEnvs(make, seeds, 1, options, viewers, first)  # beside the opponents' weights
    if env.self_play:
        raise InputError(f"env.self_play needs a PettingZoo game, and {env.label} is none.")
    processes = usable_cores() if env.processes == "auto" else env.processes
    return SubprocEnvs(make, seeds, processes, options, viewers, first)


def for_play(game: Any, env: EnvConfig, make: EnvFactory, opponents: Opponents | None) -> Any:
    """A PettingZoo environment as a `ParallelEnv`, or for self-play as a `SelfPlayEnv`."""
    if not (takes_turns(game) or env.self_play):
        return game
    from pettingzoo.utils import aec_to_parallel, parallel_to_aec

    if not env.self_play and game.metadata.get("is_parallelizable"):
        return aec_to_parallel(game)
    game = game if takes_turns(game) else parallel_to_aec(game)
    return SelfPlayEnv(game, env.label, opponents, make.fresh_reset_options())


def gets_count(env: EnvConfig) -> bool:
    """Whether its factory is handed `num_envs`."""
    return needs_count(make := env.locate()) or (env.vectorized and accepts(make, "num_envs"))


def env_factory(
    env: EnvConfig, statistics: Mapping[str, Any] | None = None, count: int = 1
) -> EnvFactory:
    wrappers = [(wrapper.locate(), wrapper.options) for wrapper in env.wrappers]
    make = make_batched if env.vectorized and env.locate() is make_gym else env.locate()
    arguments = {"num_envs": count} | env.arguments if gets_count(env) else env.arguments
    parts = env.label, make, arguments, wrappers, statistics or {}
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


def step_options(env: EnvConfig, step_limit: int | None) -> StepOptions:
    return StepOptions(step_limit, env.action_mask, env.log_info, env.legacy)
