"""Looking through an environment's wrappers."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import (
    OrderEnforcing,
    PassiveEnvChecker,
    TimeLimit,
)

from rlgrad.envs.spaces import Env
from rlgrad.envs.validation import five_values
from rlgrad.errors import suggest

Statistics = dict[str, Any]  # by names such as "NormalizeObservation.obs_rms.mean"
_BUNDLED = ("gymnasium.envs.", "ale_py.", "rlgrad.envs.atari")
WRAPPERS = (gym.Wrapper, gym.vector.VectorWrapper)


class ResetOptions(gym.Wrapper[Any, Any, Any, Any]):
    """Gives its options to each reset that brings none of its own."""

    def __init__(self, env: Env, options: dict[str, Any]) -> None:
        super().__init__(env)
        self._options = options

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment."""
        options = copy.deepcopy(self._options) if options is None else options
        return self.env.reset(seed=seed, options=options)


class CostInInfo(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Lets Gymnasium's wrappers unpack a step that also returns a cost, as in Safety-Gymnasium."""

    def __init__(self, env: Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def step(self, action: Any) -> Any:
        """Step the environment, and move a cost into `info`."""
        result = self.env.step(action)
        return five_values(result) if type(result) is tuple and len(result) == 6 else result


# What `gymnasium.make` and rlgrad put around an environment. Any other may have state of its own.
KNOWN_WRAPPERS = (CostInInfo, OrderEnforcing, PassiveEnvChecker, ResetOptions, TimeLimit)


def layers(env: Any) -> Iterator[Any]:
    """Yield the wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, WRAPPERS):
        yield from layers(env.env)


def is_bundled(env: Any) -> bool:
    """Return whether it is all Gymnasium's or rlgrad's code, which draws from `np_random` alone."""
    *outer, inner = map(type, layers(env))
    is_plain = all(wrapper in KNOWN_WRAPPERS for wrapper in outer)
    return is_plain and inner.__module__.startswith(_BUNDLED)


def call_member(env: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return a method's result or a copy of an attribute, from the outermost layer that has it."""
    owner = next((x for x in (*layers(env), env.unwrapped) if hasattr(x, name)), None)
    if owner is None:
        known = [key for key in dir(env.unwrapped) if not key.startswith("_")]
        raise AttributeError(f"The environment has no '{name}'. {suggest(name, known)}")
    member = getattr(owner, name)
    return member(*args, **kwargs) if callable(member) or args or kwargs else copy.deepcopy(member)


def inner_envs(env: Any) -> Sequence[Any]:
    """Return the environments inside a `SyncVectorEnv`. Any other has none."""
    inner = getattr(env, "unwrapped", None)
    return inner.envs if isinstance(inner, gym.vector.SyncVectorEnv) else ()


def accept_costs(env: Any) -> None:
    """Put `CostInInfo` under the innermost of Gymnasium's own wrappers, if there is any."""
    innermost = None
    for layer in layers(env):
        package = type(layer).__module__.partition(".")[0]
        if package == "safety_gymnasium" and isinstance(layer, gym.Wrapper):
            break  # it expects the cost from all that is inside it
        if package == "gymnasium" and isinstance(layer, gym.Wrapper):
            innermost = innermost if type(layer) is OrderEnforcing else layer  # which unpacks none
    is_gymnasiums = type(env.unwrapped).__module__.startswith(_BUNDLED)
    if innermost and not is_gymnasiums and not isinstance(innermost.env, CostInInfo):
        innermost.env = CostInInfo(innermost.env)
