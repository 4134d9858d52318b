"""The environments of a run, and what can be checked of them before it starts."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from rlgrad.algos import Algorithm, WholeEpisodes
from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config, EvalEnvConfig
from rlgrad.envs.base import Envs
from rlgrad.envs.factory import describe
from rlgrad.envs.make import build_envs, env_factory
from rlgrad.envs.multi_agent.self_play import Opponents
from rlgrad.envs.render import Window, check_renders
from rlgrad.envs.spaces import text_labels
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.text import complain, warn
from rlgrad.training.memory import check_fits


def training_envs(
    config: Config, algorithm: Algorithm, opponents: Opponents | None = None, rank: int = 0
) -> Envs:
    # These come first, since some simulators allow only one open environment.
    evaluated = _evaluation_spaces(config)
    if config.eval.video:
        check_renders(env_factory(for_evaluation(config).env), "eval.video=true")
    if config.env.render:
        check_renders(env_factory(config.env), "env.render=true")

    def check(first: Any) -> None:
        spaces, columns = describe(first, config.env.label, config.env.num_envs)
        check_fits(config, spaces, columns, algorithm)
        if evaluated and (mismatch := spaces.mismatch(evaluated)):
            raise InputError(f"In eval.env: {mismatch}. Keep the spaces of training.")
        if (text := text_labels(spaces.observation_space)) and not rank:
            warn(f"{', '.join(text)} is text, and is left out. To use it, encode it in a wrapper.")
        if spaces.sequences.is_picked and not rank:
            complain(
                "Note: The action is taken to pick an item of the Sequence, and is masked to those "
                "that are present. If it picks none, add env.max_items=N, with their limit."
            )

    viewers = [Window("env.render=true")] if config.env.render and not rank else []
    seeds = _seeds(config, _group_size(algorithm, config.env.num_envs), rank)
    limit = config.train.max_episode_steps
    envs = build_envs(config.env, seeds, limit, viewers, opponents=opponents, check=check)
    if config.env.frame_stack and not config.env.stacks_itself:
        envs.spaces = replace(envs.spaces, frame_stack=config.env.frame_stack)
    return envs


def _seeds(config: Config, group_size: int, rank: int) -> list[int]:
    """The environments that play a group share one seed, so that they are alike in every way."""
    first = rank * config.env.num_envs
    indices = (first + index - index % group_size for index in range(config.env.num_envs))
    return [derive_seed(config.seed, Stream.ENVS, index) for index in indices]


def _group_size(algorithm: Algorithm, num_envs: int) -> int:
    size = wish.group_size if isinstance(wish := algorithm.wish, WholeEpisodes) else 1
    if num_envs % size:
        raise InputError(
            f"Groups of {size} episodes play side by side, and env.num_envs={num_envs} is no "
            f"multiple of that. Use env.num_envs={size * (num_envs // size + 1)}."
        )
    return size


def _evaluation_spaces(config: Config) -> EnvSpaces | None:
    if config.eval.env == EvalEnvConfig():
        return None
    try:
        with closing(build_envs(for_evaluation(config).env, [0])) as envs:
            return envs.spaces
    except InputError as error:
        raise InputError(f"In eval.env: {error}") from None


def check_envs(config: Config, algorithm: Algorithm, envs: Envs, rank: int = 0) -> None:
    """Refuses what this kind of environment cannot do, so that no run finds out hours later."""
    name = config.env.label
    is_plain = not (envs.is_batched or envs.agent_names or envs.is_self_play)
    if _group_size(algorithm, config.env.num_envs) > 1 and not is_plain:
        raise InputError(
            f"Groups need a plain environment, which can be given a seed for each episode, and "
            f"{name} is none. Use another algo.baseline."
        )
    if envs.resets_itself and config.train.max_episode_steps:
        raise InputError(
            f"{name} resets its episodes itself, so train.max_episode_steps cannot. Give it a "
            "limit of its own, such as env.kwargs.max_episode_steps."
        )
    if not is_plain and config.env.processes not in (1, "auto") and not rank:
        warn(f"env.processes has no effect, since {name} is stepped in the main process.")
    confirms = config.train.stop_when_solved == "confirmed"
    if (config.eval.every_steps or confirms) and (error := second_env_fault(config, envs)):
        key = "eval.every_steps" if config.eval.every_steps else "train.stop_when_solved=confirmed"
        raise InputError(
            f"{key} plays in further instances of {name}, but one cannot be opened beside "
            f"those that train: {error!r}. Leave {key} out. The final evaluation waits for them."
        )


def second_env_fault(config: Config, envs: Envs) -> Exception | None:
    """Some simulators allow only one open environment."""
    try:
        if not envs.is_stateless:
            build_envs(for_evaluation(config).env, [0]).close()
    except Exception as error:
        return error
    return None
