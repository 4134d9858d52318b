"""The environments of a run, and what can be checked of them before it starts."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from rlgrad.algos import Algorithm, WholeEpisodes
from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config, EvalEnvConfig
from rlgrad.envs.base import Envs
from rlgrad.envs.factory import describe, has_agents
from rlgrad.envs.host.raw_rewards import check_declared
from rlgrad.envs.make import build_envs, env_factory
from rlgrad.envs.multi_agent.self_play import Opponents
from rlgrad.envs.render import Window, check_renders
from rlgrad.envs.simulators.base import Simulator
from rlgrad.envs.simulators.groups import group_names, policy_groups
from rlgrad.envs.spaces import text_labels
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError
from rlgrad.nets import items
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.text import complain, warn
from rlgrad.training.memory import check_fits


def training_envs(
    config: Config,
    algorithm: Algorithm,
    opponents: Opponents | None = None,
    rank: int = 0,
    saved: EnvSpaces | None = None,
) -> Envs:
    """Open a run's environments. `saved` are the spaces in the checkpoint that it resumes."""
    # These come first, since some simulators allow only one open environment.
    evaluated = _evaluation_spaces(config)
    if config.eval.video:
        check_renders(env_factory(for_evaluation(config).env), "eval.video=true")
    if config.env.render:
        check_renders(env_factory(config.env), "env.render=true")

    def check(first: Any) -> None:
        spaces, columns = describe(first, config.env.label, config.env.num_envs)
        check_fits(config, spaces, columns, algorithm)
        if saved is None:
            _check_declarations(config, first, spaces)
        if evaluated and (mismatch := items.mismatch(spaces, config.network, evaluated)):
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
    if saved is not None:
        envs.spaces = replace(envs.spaces, policy_keys=saved.policy_keys)
    return envs


def _check_declarations(config: Config, first: Any, spaces: EnvSpaces) -> None:
    """Ask for what cannot be known: which wrappers serve learning, and what the policy may see."""
    if not has_agents(first):
        check_declared(first, config.env.learning_wrappers)
    groups = group_names(spaces.observation_space)
    inner = getattr(first, "unwrapped", None)
    has_groups = isinstance(inner, Simulator) and inner.has_groups
    is_known = len(groups) < 2 or policy_groups(spaces.observation_space) is not None
    if has_groups and not is_known and config.network.policy_keys is None and not config.policy:
        raise InputError(
            f"{config.env.label} has the groups of observations {', '.join(groups)}, and some may "
            "be for the critic alone. Name those that the policy will have in use, such as "
            f"network.policy_keys=[{','.join(name for name in groups if name != 'critic')}]."
        )


def _seeds(config: Config, group_size: int, rank: int) -> list[int]:
    """Return the seeds. Those of a group are equal, so that its environments are alike."""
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
    """Refuse what this kind of environment cannot do, so that no run finds out hours later."""
    name = config.env.label
    if _group_size(algorithm, config.env.num_envs) > 1 and not envs.is_plain:
        raise InputError(
            f"Groups need a plain environment, which can be given a seed for each episode, and "
            f"{name} is none. Use another algo.baseline."
        )
    if envs.resets_itself and config.train.max_episode_steps:
        raise InputError(
            f"{name} resets its episodes itself, so train.max_episode_steps cannot. Give it a "
            "limit of its own, such as env.kwargs.max_episode_steps."
        )
    if not envs.is_plain and config.env.processes not in (1, "auto") and not rank:
        warn(f"env.processes has no effect, since {name} is stepped in the main process.")
    confirms = config.train.stop_when_solved == "confirmed"
    if (config.eval.every_steps or confirms) and (error := second_env_fault(config, envs)):
        key = "eval.every_steps" if config.eval.every_steps else "train.stop_when_solved=confirmed"
        raise InputError(
            f"{key} plays in further instances of {name}, but one cannot be opened beside "
            f"those that train: {error!r}. Leave {key} out. The final evaluation waits for them."
        )


def second_env_fault(config: Config, envs: Envs) -> Exception | None:
    """Return what stops a second environment from opening, since some simulators allow one."""
    try:
        if not envs.is_stateless:
            build_envs(for_evaluation(config).env, [0]).close()
    except Exception as error:
        return error
    return None
