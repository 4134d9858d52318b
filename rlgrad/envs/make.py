"""From the `env` section of a config to open environments, of whichever kind it names."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from rlgrad.config.components import accepts, needs_count
from rlgrad.config.schema import Config, EnvConfig
from rlgrad.envs.base import Envs, faults_named
from rlgrad.envs.factory import EnvFactory, as_factory, has_agents, is_batched, takes_turns
from rlgrad.envs.gym import make_batched, make_gym
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.subproc import SubprocEnvs
from rlgrad.envs.host.workload import paying_processes, time_a_step
from rlgrad.envs.host.wrappers import Statistics
from rlgrad.envs.multi_agent.parallel import AutoresetGame
from rlgrad.envs.multi_agent.self_play import Opponents, SelfPlayEnv
from rlgrad.envs.spec import StepOptions, Viewer
from rlgrad.envs.validation import close_safely
from rlgrad.envs.vector_adapter import VectorEnvAdapter
from rlgrad.errors import InputError
from rlgrad.system.processes import usable_cores


def build_envs(
    env: EnvConfig,
    seeds: Sequence[int],
    max_episode_steps: int | None = None,
    viewers: Sequence[Viewer] = (),
    statistics: Statistics | None = None,
    opponents: Opponents | None = None,
    check: Callable[[Any], None] = lambda first: None,
) -> Envs:
    """Open an environment for each seed, unless a batched simulator has a number of its own.

    `check` sees the first environment, and may refuse the run before the others are made.
    """
    make = env_factory(env, statistics, len(seeds), seeds[0] % 2**31)
    options = StepOptions(max_episode_steps, env.action_mask, env.log_info, env.learning_wrappers)
    render_mode = {"render_mode": "rgb_array"} if viewers else {}
    with faults_named(make.name), IsolatedRNG(seeds[0], with_gpu=True):
        first = for_play(make(**render_mode), env, make, opponents)
    if isinstance(first, SelfPlayEnv) and env.cooperative == "auto":
        # It has played random games to find that out, which the other instances will not have.
        close_safely(first)
        env = env.changed(cooperative=first.is_cooperative)
        return build_envs(env, seeds, max_episode_steps, viewers, statistics, opponents, check)
    if _needs_trial(env, first, len(seeds)):  # which uses that instance up
        env = env.changed(processes=_processes_that_pay(first, make, len(seeds), options))
        return build_envs(env, seeds, max_episode_steps, viewers, statistics, opponents, check)
    try:
        check(first)
    except BaseException:
        close_safely(first)
        raise
    if is_batched(first):
        return VectorEnvAdapter(first, make, seeds[0], options, env.autoreset)
    if env.vectorized:
        raise InputError(f"{env.label} has no batched form. Leave out env.vectorized=true.")
    make = replace(make, may_be_batched=False)
    make = replace(make, last_wrapper=lambda game: for_play(game, env, make, opponents))
    if has_agents(first):
        kind = partial(AutoresetGame, reset_options=make.fresh_reset_options)
        return SubprocEnvs(first, make, seeds, options, viewers, kind=kind)
    if isinstance(first, SelfPlayEnv):  # no worker has the opponents' weights
        return SubprocEnvs(first, make, seeds, options, viewers)
    if env.self_play:
        raise InputError(f"env.self_play needs a PettingZoo game, and {env.label} is none.")
    processes = usable_cores() if env.processes == "auto" else env.processes
    make = replace(make, last_wrapper=None)
    return SubprocEnvs(first, make, seeds, options, viewers, processes)


def _needs_trial(env: EnvConfig, first: Any, count: int) -> bool:
    """Return whether only a timing can tell if workers pay. For Atari they always do."""
    has_choice = env.processes == "auto" and min(count, usable_cores()) > 1
    is_plain = not (is_batched(first) or has_agents(first) or isinstance(first, SelfPlayEnv))
    return has_choice and is_plain and env.target != "rlgrad.envs.Atari"


def _processes_that_pay(first: Any, make: EnvFactory, count: int, options: StepOptions) -> int:
    """Time an environment, and close it."""
    try:
        with closing(SubprocEnvs(first, make, [0], options)) as envs:
            return paying_processes(time_a_step(envs), count, usable_cores())
    except Exception:  # a fault that the run would meet too is reported there
        close_safely(first)
        return usable_cores()


def for_play(game: Any, env: EnvConfig, make: EnvFactory, opponents: Opponents | None) -> Any:
    """Return a PettingZoo game as a `ParallelEnv` or a `SelfPlayEnv`. Any other stays as it is."""
    if not (takes_turns(game) or (env.self_play and has_agents(game))):
        return game
    from pettingzoo.utils import aec_to_parallel, parallel_to_aec

    if not env.self_play and game.metadata.get("is_parallelizable"):
        return aec_to_parallel(game)
    game = game if takes_turns(game) else parallel_to_aec(game)
    is_cooperative = None if env.cooperative == "auto" else env.cooperative
    return SelfPlayEnv(game, env.label, opponents, make.fresh_reset_options(), is_cooperative)


def env_factory(
    env: EnvConfig, statistics: Statistics | None = None, count: int = 1, seed: int | None = None
) -> EnvFactory:
    """Return the recipe for an environment. A batched one gets `count`, and `seed` if it asks."""
    make = env.locate()
    if env.vectorized and make is make_gym:
        make = make_batched
    arguments = env.arguments
    is_pure = env.target.startswith("gymnax.")  # its functions are batched afterwards
    if needs_count(make) or (env.vectorized and accepts(make, "num_envs") and not is_pure):
        arguments = {"num_envs": count} | arguments
        if seed is not None and "seed" in inspect.signature(make).parameters:
            arguments = {"seed": seed} | arguments
    wrappers = [(wrapper.locate(), wrapper.options) for wrapper in env.wrappers]
    factory = EnvFactory(env.label, make, arguments, wrappers, statistics or {}, env.reset_options)
    return replace(
        factory,
        num_envs=count,
        reward_weights=env.reward_weights,
        secrets=env.secrets,
        max_items=env.max_items,
    )


def with_given_env(config: Config, env: Any) -> Config:
    """Return the config with this environment in place of its own.

    The saved arguments go only to the class or function that they were saved for.
    """
    if env is None:
        return config
    factory = as_factory(env)
    name = getattr(env, "__qualname__", type(env).__qualname__)
    module = getattr(env, "__module__", "")
    given = config.with_env(factory)
    is_same = config.env.label in (name, f"{module}.{name}", f"{module}:{name}")
    if is_same and all(accepts(factory, key) for key in given.env.arguments):
        return given
    return config.with_env(factory, takes_arguments=False)
