"""Between an environment's values and the agent's: one tensor for an observation or an action."""

import copy
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Tuple
from torch import Tensor

from rlgrad.envs.conversion import as_space_type, nested
from rlgrad.envs.spaces import (
    KeyPath,
    Part,
    action_parts,
    bounds_of,
    holds_bytes,
    observation_parts,
)
from rlgrad.envs.spec import EnvSpaces

_Batch = TypeVar("_Batch", np.ndarray, Tensor)


class SpaceConverter:
    """Packs observations into one tensor, and turns the agent's actions into an environment's.

    A simple value keeps its shape, and a Dict or a Tuple becomes one row. float32 cannot resolve
    a number far from zero, such as a timestamp. So observations stay in float64 until they are
    normalised, and actions are measured from `action_origin`.
    """

    def __init__(self, spaces: EnvSpaces) -> None:
        self.action_space = spaces.action_space
        self.parts = observation_parts(spaces.observation_space)
        self.action_parts = action_parts(spaces.action_space)
        self.is_composite = isinstance(spaces.observation_space, Dict | Tuple)
        self.action_origin: np.ndarray | None = None
        self._stores_bytes = any(holds_bytes(p.space) and len(p.shape) > 1 for p in self.parts)
        self._dtypes = [getattr(torch, part.dtype.name) for part in self.parts]
        self._limits = {part.path: _limits_of(part) for part in self.action_parts}
        self._device_limits: dict[tuple[KeyPath, torch.device], list[Tensor]] = {}

    def avoid_float64(self) -> None:
        """Pack in float32 from now on, for a device that has no float64."""
        self._dtypes = [torch.float32 if t == torch.float64 else t for t in self._dtypes]

    def within(self, action_space: Any) -> Self:
        """Return a converter whose actions also lie in that space, which has the same layout."""
        parts = action_parts(action_space)
        limits = {part.path: _limits_of(part) for part in parts}
        is_same = all(all(map(np.array_equal, limits[p], self._limits[p])) for p in limits)
        if is_same and action_space == self.action_space:
            return self
        for part in parts:
            if isinstance(part.space, Box):
                low, high = limits[part.path]
                limits[part.path] = [np.clip(own, low, high) for own in self._limits[part.path]]
        narrowed = copy.copy(self)
        narrowed.action_space = action_space
        narrowed.action_parts = parts
        narrowed._limits = limits
        narrowed._device_limits = {}
        return narrowed

    def pack(self, parts: Sequence[Tensor]) -> Tensor:
        """Return a batch of each part as one new tensor.

        A row with an image in it is bytes: one for each pixel, and more for any other number.
        """
        if not self.is_composite:
            return parts[0].to(self._dtypes[0], copy=True, memory_format=torch.contiguous_format)
        pairs = zip(parts, self._dtypes, strict=True)
        rows = [values.to(dtype).reshape(len(values), -1).contiguous() for values, dtype in pairs]
        if self._stores_bytes:
            rows = [row.flatten().view(torch.uint8).view(len(row), -1) for row in rows]
        return torch.cat(rows, 1)

    def unpack(self, obs: Tensor) -> list[Tensor]:
        """Return the parts that `pack` was given."""
        if not self.is_composite:
            return [obs]
        parts = []
        start = 0
        for part, dtype in zip(self.parts, self._dtypes, strict=True):
            width = part.size * dtype.itemsize if self._stores_bytes else part.size
            values = obs[:, start : start + width]
            if values.dtype == torch.uint8 and dtype != torch.uint8:
                values = values.flatten().clone().view(dtype)
            parts.append(values.to(dtype).reshape(len(obs), *part.shape))
            start += width
        return parts

    def blank(self, count: int) -> Tensor:
        """Return a batch of packed observations that are all zero."""
        return torch.zeros_like(self.pack([torch.zeros(count, *p.shape) for p in self.parts]))

    def in_env_units(self, actions: Tensor) -> Tensor:
        """Return the agent's actions as measured from zero."""
        if actions.is_floating_point() and actions.is_cpu:
            actions = actions.double()
        if self.action_origin is None:
            return actions
        return actions + actions.new_tensor(self.action_origin)

    def from_env_units(self, actions: Tensor) -> Tensor:
        """Return an environment's actions as measured from `action_origin`."""
        if self.action_origin is None:
            return actions
        return actions - actions.new_tensor(self.action_origin)

    def agent_actions(self, parts: Sequence[np.ndarray]) -> Tensor:
        """Return the agent's actions for a batch of each part: the reverse of `action_values`."""
        columns = [
            np.clip(values, *bounds_of(part.space))
            if isinstance(part.space, Box)
            else values.astype(int) - part.first
            for part, values in zip(self.action_parts, parts, strict=True)
        ]
        if self.action_parts[0].path:
            columns = [np.hstack([values.reshape(len(values), -1) for values in columns])]
        return self.from_env_units(torch.from_numpy(columns[0]))

    def action_values(self, actions: _Batch) -> dict[KeyPath, _Batch]:
        """Return a batch of the agent's actions by part, as values that lie in the part's space."""
        if isinstance(actions, Tensor):
            actions = self.in_env_units(actions)
        elif self.action_origin is not None:
            actions = actions + self.action_origin.astype(float, copy=False)
        values = {}
        for part in self.action_parts:
            value = actions[:, part.columns].reshape(-1, *part.shape) if part.path else actions
            limits: Any = self._limits[part.path]
            if isinstance(actions, Tensor):
                limits = self._limits_on_device(part.path, actions)
            if len(limits) == 1:
                values[part.path] = value + limits[0]
            elif part.space.dtype.kind == "f":
                values[part.path] = value.clip(*limits)
            else:
                values[part.path] = value.round().clip(*limits)
        return values

    def _limits_on_device(self, path: KeyPath, actions: Tensor) -> list[Tensor]:
        key = (path, actions.device)
        if key not in self._device_limits:  # a copy to a GPU would make each step wait for it
            self._device_limits[key] = [actions.new_tensor(x) for x in self._limits[path]]
        return self._device_limits[key]

    def env_actions(self, actions: Tensor) -> list[Any]:
        """Return a batch of the agent's actions, each as the environment's `step` takes it."""
        values = self.action_values(actions.numpy(force=True))

        def action_at(row: int) -> Any:
            return nested(
                self.action_space, lambda path, leaf: as_space_type(values[path][row], leaf)
            )

        return [action_at(row) for row in range(actions.shape[0])]


def _limits_of(part: Part) -> list[np.ndarray]:
    """Return a Box's two bounds, or else the first choices."""
    if isinstance(part.space, Box):
        return [part.space.low.astype(float), part.space.high.astype(float)]
    return [part.first]
