"""Making one environment, with its arguments and its wrappers."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import gymnasium as gym

from rlgrad.errors import InputError

Wrap = tuple[Callable[..., Any], Mapping[str, Any]]  # a wrapper and its arguments


@dataclass(frozen=True)
class EnvFactory:
    name: str  # for messages
    make: Callable[..., Any]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Wrap] = ()

    def __call__(self, **arguments: Any) -> gym.Env[Any, Any]:
        env = self.make(**copy.deepcopy({**self.arguments}) | arguments)
        self._check(env)
        for wrapper, options in self.wrappers:
            try:
                env = wrapper(env, **copy.deepcopy({**options}))
            except (AssertionError, TypeError, ValueError, gym.error.Error) as error:
                if not getattr(wrapper, "__module__", "").startswith("gymnasium."):
                    raise  # the user's own code keeps its traceback
                raise InputError(
                    f"env.wrappers: {wrapper.__name__} does not fit {self.name}. {error}"
                ) from None
        return self._check(env)

    def _check(self, env: Any) -> gym.Env[Any, Any]:
        if not isinstance(env, gym.Env):
            kind = f"{type(env).__module__}.{type(env).__name__}"
            raise InputError(
                f"{self.name} gives a {kind}, but should give one gymnasium.Env. "
                "One for the old Gym API must be ported to that."
            )
        for space in ("observation_space", "action_space"):
            if not hasattr(env, space):
                raise InputError(f"{self.name} has no {space}. Set it in __init__.")
        return env


def as_factory(env: Any) -> Callable[..., Any]:
    """An environment object is copied for each use, and is never stepped itself."""
    if isinstance(env, gym.Env):
        return partial(_copy_of, env)
    if not callable(env):
        raise InputError(
            f"env={env!r:.60} should be a gymnasium.Env, or a class or function that makes one."
        )
    factory: Callable[..., Any] = env
    return factory


def _copy_of(env: gym.Env[Any, Any], render_mode: str | None = None, **kwargs: Any) -> Any:
    if kwargs:
        raise InputError(f"An environment object takes no {', '.join(kwargs)}. Give its class.")
    try:
        twin = copy.deepcopy(env)
    except TypeError as error:
        raise InputError(
            f"{env} cannot be copied: {error}. Give a function that makes it."
        ) from None
    if render_mode:
        twin.unwrapped.render_mode = render_mode
    return twin


def from_python(name: str, **arguments: Any) -> NoReturn:
    """Stands in a saved config for an environment that has no name to import it by."""
    raise InputError(
        f"This run's environment, {name}, was given from Python. Give it again: "
        "rlgrad.resume(RUN, env=...) or rlgrad.load_agent(RUN, env=...). For the commands to "
        "find an environment, define it in a module that the training script imports."
    )
