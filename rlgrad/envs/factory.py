"""Making one environment, with its arguments and its wrappers."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.wrappers import TransformReward, vector

from rlgrad.config.components import instantiate_nested
from rlgrad.config.types import Settings
from rlgrad.envs.host.statistics import WrapperStatistics
from rlgrad.envs.host.wrappers import ResetOptions, Statistics, accept_costs
from rlgrad.envs.sequences import PaddedSequences, Sequences
from rlgrad.envs.simulators import as_vector_env
from rlgrad.envs.simulators.ale import unclipped_atari
from rlgrad.envs.spaces import Env
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import EnvFaultError, InputError
from rlgrad.system.redaction import Secrets

Wrap = tuple[Callable[..., Any], Settings]  # a wrapper and its arguments


@dataclass(frozen=True)
class EnvFactory:
    """A recipe for one environment, which can be sent to a worker."""

    name: str  # for messages
    make: Callable[..., Any]
    arguments: Settings = field(default_factory=dict)
    wrappers: Sequence[Wrap] = ()
    statistics: Statistics = field(default_factory=dict)  # for the wrappers, to stay fixed
    reset_options: Settings = field(default_factory=dict)
    last_wrapper: Callable[[Any], Any] | None = None
    num_envs: int = 1  # for a simulator of pure functions
    reward_weights: Sequence[float] | None = None
    may_be_batched: bool = True  # false once the first one has shown that it is not
    max_items: int | None = None  # of a Sequence
    secrets: Secrets = field(default_factory=Secrets)  # which a worker must not print

    def __call__(self, **arguments: Any) -> Any:
        """Make one. `arguments` replace its own."""
        with unclipped_atari() if self.may_be_batched else nullcontext():
            env = self.make(**self._fresh(self.arguments) | arguments)
        env = self._check(as_vector_env(env, self.num_envs))
        if self.reward_weights is not None:
            env = self._weighted(env)
        for wrapper, options in self.wrappers:
            try:
                env = wrapper(env, **self._fresh(options))
            except (AssertionError, TypeError, ValueError, gym.error.Error) as error:
                if not getattr(wrapper, "__module__", "").startswith("gymnasium."):
                    raise  # the user's own code keeps its traceback
                raise InputError(
                    f"env.wrappers: {wrapper.__name__} does not fit {self.name}. {error}"
                ) from None
        WrapperStatistics(self._check(env)).freeze(self.statistics)
        if self.reset_options and is_plain(env):
            env = ResetOptions(env, self.fresh_reset_options())
        if is_plain(env):
            accept_costs(env)
            sequences = Sequences.of(env.observation_space, env.action_space, self.max_items)
            env = PaddedSequences(env, sequences) if sequences.parts else env
        return self.last_wrapper(env) if self.last_wrapper else env

    def _weighted(self, env: Any) -> Any:
        weights = list(self.reward_weights or ())
        if has_agents(env):
            raise InputError("env.reward_weights is not for PettingZoo. Weigh them in a wrapper.")

        def weighted_sum(rewards: Any) -> Any:
            if np.shape(rewards)[is_batched(env) :] != (len(weights),):
                raise EnvFaultError(
                    f"its reward is {rewards!r:.60}, but env.reward_weights={weights}"
                )
            is_tensor = hasattr(rewards, "new_tensor")
            return rewards @ rewards.new_tensor(weights) if is_tensor else np.dot(rewards, weights)

        wrapper: Any = _WeightedBatch if is_batched(env) else _Weighted
        return wrapper(env, weighted_sum)

    def fresh_reset_options(self) -> Settings:
        """Return the options for a reset, with the objects in them built anew."""
        return self._fresh(self.reset_options)

    def _fresh(self, arguments: Settings) -> Settings:
        return {key: instantiate_nested(copy.deepcopy(value)) for key, value in arguments.items()}

    def _check(self, env: Any) -> Any:
        if is_batched(env) or has_agents(env):
            return env
        if not isinstance(env, gym.Env):
            kind = f"{type(env).__module__}.{type(env).__name__}"
            raise InputError(
                f"{self.name} gives a {kind}, but should give one gymnasium.Env, VectorEnv or "
                "PettingZoo environment. One for the old Gym API must be ported to that, and a "
                "batched simulator needs an adapter (docs/design.md, Adding a simulator)."
            )
        for space in ("observation_space", "action_space"):
            if not hasattr(env, space):
                raise InputError(f"{self.name} has no {space}. Set it in __init__.")
        return env


class _Weighted(TransformReward[Any, Any]):
    """The wrapper for `env.reward_weights`, by a name that `env.learning_wrappers` leaves alone."""


class _WeightedBatch(vector.TransformReward):
    """The same for a batched simulator."""


def as_factory(env: Any) -> Callable[..., Any]:
    """Return what makes `env`. An object is copied for each use, and is never stepped itself."""
    if isinstance(env, gym.Env) or (not callable(env) and (is_batched(env) or has_agents(env))):
        return _Template(env)
    if not callable(env):
        raise InputError(
            f"env={env!r:.60} should be a gymnasium.Env, or a class or function that makes one."
        )
    factory: Callable[..., Any] = env
    return factory


class _Template:
    """Copies an environment object, with the attributes that were edited since it was made.

    MuJoCo and Box2D environments are copied by making them anew, which would lose those.
    """

    def __init__(self, env: Env) -> None:
        self._env = env

    def __call__(self, render_mode: str | None = None, **kwargs: Any) -> Any:
        if kwargs.keys() - {"num_envs"}:  # a batched one keeps the number that it has
            raise InputError(f"An environment object takes no {', '.join(kwargs)}. Give its class.")
        try:
            twin = copy.deepcopy(self)._env
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"{self._env} cannot be copied: {error}. Give a function that makes it."
            ) from None
        if render_mode:
            twin.unwrapped.render_mode = render_mode
        return twin

    def __getstate__(self) -> tuple[Env, dict[str, Any]]:
        inner = self._env.unwrapped
        attributes = vars(inner).items() if isinstance(inner, EzPickle) else ()
        return self._env, {name: value for name, value in attributes if _can_be_copied(value)}

    def __setstate__(self, state: tuple[Env, dict[str, Any]]) -> None:
        self._env, attributes = state
        vars(self._env.unwrapped).update(attributes)


def _can_be_copied(value: Any) -> bool:
    try:
        copy.deepcopy(value)
    except Exception:  # such as a Box2D world, which the copy has made for itself
        return False
    return True


def from_python(name: str, **arguments: Any) -> NoReturn:
    """Stand in a saved config for an environment that has no name to import it by."""
    raise InputError(
        f"This run's environment, {name}, was given from Python. Give it again: "
        "rlgrad.resume(RUN, env=...) or rlgrad.load_agent(RUN, env=...). For the commands to "
        "find an environment, define it in a module that the training script imports."
    )


def is_batched(env: Any) -> bool:
    """Return whether it steps many environments in one call."""
    return isinstance(env, gym.vector.VectorEnv)


def is_plain(env: Any) -> bool:
    """Return whether it is one Gymnasium environment."""
    return isinstance(env, gym.Env) and not is_batched(env)


def has_agents(env: Any) -> bool:
    """Return whether it is a PettingZoo game, which need not be installed."""
    return hasattr(env, "possible_agents") and callable(getattr(env, "action_space", None))


def takes_turns(env: Any) -> bool:
    """Return whether it is a PettingZoo game whose players take turns."""
    return has_agents(env) and hasattr(env, "agent_iter")


def shared_spaces(env: Any, name: str) -> EnvSpaces:
    """Return the spaces of a game's agents. Raises `InputError` if they differ."""
    first, *others = env.possible_agents
    for kind in ("observation_space", "action_space"):
        space_of = getattr(env, kind)
        for other in others:
            if space_of(other) != space_of(first):
                raise InputError(
                    f"The agents of {name} share one policy, but {first} has the {kind} "
                    f"{space_of(first)!s:.200}, and {other} has {space_of(other)!s:.200}. "
                    "Make them equal in a wrapper, such as SuperSuit's pad_observations_v0 or "
                    "pad_action_space_v0."
                )
    return EnvSpaces(env.observation_space(first), env.action_space(first))


def describe(env: Any, name: str, num_envs: int) -> tuple[EnvSpaces, int]:
    """Return the spaces of any kind of environment, and the columns that `num_envs` of it fill."""
    if is_batched(env):
        return EnvSpaces(env.single_observation_space, env.single_action_space), env.num_envs
    if has_agents(env):
        return shared_spaces(env, name), num_envs * len(env.possible_agents)
    game = env.unwrapped
    # A wrapper with an action space of its own has other actions than the game.
    has_names = hasattr(game, "joystick_actions") and env.action_space is game.action_space
    names = game.joystick_actions if has_names else None
    spaces = EnvSpaces(env.observation_space, env.action_space, action_names=names)
    if isinstance(env, PaddedSequences):
        spaces = replace(spaces, sequences=env.sequences)
    return spaces, num_envs
