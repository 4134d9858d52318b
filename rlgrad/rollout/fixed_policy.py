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
from rlgrad.envs.spaces import Simple, choice_counts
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
        self._takes_info = bool(self._rules) and self._wants_info(self._rules[0])
        self._memory = RuleMemory(self._rules)

    def _wants_info(self, rule: Any) -> bool:
        """Return whether a rule has a parameter for `info`. Any other with a default is its own."""
        try:
            parameters = list(inspect.signature(rule).parameters.values())
        except TypeError:
            raise InputError(
                f"{self._label} cannot be called. Give it a __call__(self, obs)."
            ) from None
        except ValueError:  # it is written in C, and does not say
            return False
        for parameter in parameters[1:2]:
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                return parameter.default is parameter.empty or parameter.name in ("info", "infos")
        return False

    def act(self) -> dict[str, Tensor]:
        """Return an action for each column, in the agent's units, under the key `actions`."""
        envs = self._envs
        if not self._rules:
            actions = self._random_actions(envs.mask, self._rng)
            return {"actions": envs.converter.from_env_units(actions)}
        obs = [values.numpy(force=True) for values in envs.obs]
        masks = envs.mask.numpy(force=True)
        infos = envs.infos() if self._takes_info else [{}] * envs.num_columns
        with self._global_rng:
            rows = [
                self._ask(column, [part[column] for part in obs], infos[column], masks[column])
                for column in range(envs.num_columns)
            ]
        parts = list(map(np.stack, zip(*rows, strict=True)))
        return {"actions": envs.converter.agent_actions(parts)}

    def _ask(
        self, column: int, parts: list[Any], info: dict[str, Any], mask: np.ndarray
    ) -> list[np.ndarray]:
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

        spaces = self._envs.spaces
        obs = spaces.sequences.raw(nested(spaces.observation_space, leaf_value))
        action = rule(obs, info) if self._takes_info else rule(obs)
        try:
            chosen = [
                observed_array(action, part, is_action=True) for part in converter.action_parts
            ]
        except EnvFaultError as fault:
            raise InputError(f"{self._label} should return one action, but {fault}.") from None
        if mask.size:
            self._check_allowed(chosen, mask)
        return chosen

    def _check_allowed(self, chosen: list[np.ndarray], mask: np.ndarray) -> None:
        start = 0
        for part, values in zip(self._envs.converter.action_parts, chosen, strict=True):
            counts = choice_counts(part.space)
            if not counts.size:  # a Box, and the discrete parts come first
                return
            indices = values.ravel().astype(int) - part.first.ravel()
            if not mask[start + counts.cumsum() - counts + indices].all():
                raise InputError(
                    f"{self._label} chose {values} as its {part.label}, which the environment's "
                    "action mask forbids. Write it as rule(obs, info), and choose from "
                    'info["action_mask"]. Or ignore the mask with env.action_mask=false.'
                )
            start += counts.sum()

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
