"""Random play or a user's own rule, at play in several environments as an `Actor` is."""

import copy
import inspect
from typing import Any

import numpy as np
from torch import Tensor

from rlgrad.config.components import Component
from rlgrad.config.parsing import import_target
from rlgrad.config.types import State
from rlgrad.envs.base import Envs, Step
from rlgrad.envs.conversion import as_space_type, nested
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.random_actions import RandomActions
from rlgrad.envs.spaces import Simple
from rlgrad.envs.validation import observed_array
from rlgrad.errors import EnvFaultError, InputError
from rlgrad.rollout.rule_memory import RuleMemory


def locate_policy(key: str, name: str) -> Any:
    """Return the function or class that a config key names, or None for random play."""
    return None if name == "random" else import_target(key, Component(_target_=name), suffix="")


class FixedPolicy:
    """Random play, or a rule. Each column has an instance of it, reset for each episode."""

    def __init__(self, key: str, name: str, envs: Envs, seed: int) -> None:
        self._label = f"{key}={name}"
        self._envs = envs
        self._random_actions = RandomActions(envs.spaces.action_space)
        self._rng = np.random.default_rng(seed)
        self._global_rng = IsolatedRNG(seed)
        self._is_new = np.ones(envs.num_columns, bool)
        self._rules: list[Any] = []
        if (rule := locate_policy(key, name)) is not None:
            with self._global_rng:
                rule = rule() if inspect.isclass(rule) else rule
            is_shared = inspect.isroutine(rule) and not hasattr(rule, "reset")
            self._rules = [rule if is_shared else copy.deepcopy(rule) for _ in self._is_new]
        self._memory = RuleMemory(self._rules)

    def act(self) -> dict[str, Tensor]:
        """Return an action for each column, in the agent's units, under the key `actions`."""
        envs = self._envs
        if not self._rules:
            actions = self._random_actions(envs.mask, self._rng)
            return {"actions": envs.converter.from_env_units(actions)}
        obs = [values.numpy(force=True) for values in envs.obs]
        with self._global_rng:
            rows = [self._ask(column, [x[column] for x in obs]) for column in range(len(obs[0]))]
        return {
            "actions": envs.converter.agent_actions(list(map(np.stack, zip(*rows, strict=True))))
        }

    def _ask(self, column: int, parts: list[Any]) -> list[np.ndarray]:
        converter = self._envs.converter
        if self._envs.pending is not None and self._envs.pending[column]:  # its agent is absent
            return [part.first for part in converter.action_parts]
        rule: Any = self._rules[column]
        if self._is_new[column] and hasattr(rule, "reset"):
            rule.reset()
        self._is_new[column] = False
        values = {part.path: value for part, value in zip(converter.parts, parts, strict=True)}

        def leaf_value(path: Any, leaf: Any) -> Any:
            return as_space_type(values[path], leaf) if isinstance(leaf, Simple) else ""

        action = rule(nested(self._envs.spaces.observation_space, leaf_value))
        try:
            return [observed_array(action, part, is_action=True) for part in converter.action_parts]
        except EnvFaultError as fault:
            raise InputError(f"{self._label} should return one action, but {fault}.") from None

    def follow(self, step: Step) -> None:
        """Note which columns begin an episode. After a step that only resets, it is still new."""
        has_waited = ~step.valid if self._envs.pending is None else False
        self._is_new |= (step.episode_over | has_waited).numpy(force=True)

    def state_dict(self) -> State:
        """Return the random states, and what the rule remembers."""
        with self._global_rng:
            global_rng = self._global_rng.state_dict()
        return {
            "rng": self._rng.bit_generator.state,
            "global_rng": global_rng,
            "is_new": self._is_new.tolist(),
            "memory": self._memory.state_dict(),
        }

    def load_state_dict(self, state: State) -> bool:
        """Restore a `state_dict`. Return False if the rule remembers what could not be saved."""
        self._rng.bit_generator.state = state["rng"]
        with self._global_rng:
            self._global_rng.load_state_dict(state["global_rng"])
        is_whole = self._memory.load_state_dict(state["memory"])
        self._is_new[:] = state["is_new"]
        return is_whole
