"""Between an environment's values and the agent's: one tensor for an observation or an action."""

from collections.abc import Sequence
from typing import Any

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


class SpaceConverter:
    """A simple value keeps its shape, and a Dict or a Tuple becomes one row.

    float32 cannot resolve a number far from zero, such as a timestamp. So observations stay in
    float64 until they are normalised, and actions are measured from `action_origin`.
    """

    def __init__(self, spaces: EnvSpaces) -> None:
        self.action_space = spaces.action_space
        self.parts = observation_parts(spaces.observation_space)
        self.action_parts = action_parts(spaces.action_space)
        self.is_composite = isinstance(spaces.observation_space, Dict | Tuple)
        self.action_origin: np.ndarray | None = None
        self._stores_bytes = any(holds_bytes(p.space) and len(p.shape) > 1 for p in self.parts)
        self._dtypes = [getattr(torch, part.dtype.name) for part in self.parts]
        self._limits: dict[tuple[str, torch.device], list[Tensor]] = {}

    def avoid_float64(self) -> None:
        self._dtypes = [torch.float32 if t == torch.float64 else t for t in self._dtypes]

    def pack(self, parts: Sequence[Tensor]) -> Tensor:
        """A row with an image in it is bytes: one for each pixel, and more for any other number."""
        typed_parts = [
            values.to(dtype, copy=True, memory_format=torch.contiguous_format)
            for values, dtype in zip(parts, self._dtypes, strict=True)
        ]
        if not self.is_composite:
            return typed_parts[0]
        rows = [values.reshape(len(values), -1) for values in typed_parts]
        if self._stores_bytes:
            rows = [row.flatten().view(torch.uint8).view(len(row), -1) for row in rows]
        return torch.cat(rows, 1)

    def unpack(self, obs: Tensor) -> list[Tensor]:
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
        """A batch of packed observations that are all zero."""
        return torch.zeros_like(self.pack([torch.zeros(count, *p.shape) for p in self.parts]))

    def in_env_units(self, actions: Tensor) -> Tensor:
        if actions.is_floating_point() and actions.is_cpu:
            actions = actions.double()
        if self.action_origin is None:
            return actions
        return actions + actions.new_tensor(self.action_origin)

    def from_env_units(self, actions: Tensor) -> Tensor:
        if self.action_origin is None:
            return actions
        return actions - actions.new_tensor(self.action_origin)

    def agent_actions(self, parts: Sequence[np.ndarray]) -> Tensor:
        """The way back from `action_values`, with a batch of each part."""
        columns = [
            np.clip(values, *bounds_of(part.space))
            if isinstance(part.space, Box)
            else values.astype(int) - part.first
            for part, values in zip(self.action_parts, parts, strict=True)
        ]
        if self.action_parts[0].path:
            columns = [np.hstack([values.reshape(len(values), -1) for values in columns])]
        return self.from_env_units(torch.from_numpy(columns[0]))

    def action_values(self, actions: Tensor) -> dict[KeyPath, Tensor]:
        """A batch of the agent's actions by part, as values that lie in the part's space."""
        actions = self.in_env_units(actions)
        values = {}
        for part in self.action_parts:
            value = actions[:, part.columns].reshape(-1, *part.shape) if part.path else actions
            low, *high = self._limits_of(part, actions)
            if not high:
                values[part.path] = value + low
            elif np.issubdtype(part.space.dtype, np.floating):
                values[part.path] = value.clamp(low, *high)
            else:
                values[part.path] = value.round().clamp(low, *high)
        return values

    def _limits_of(self, part: Part, actions: Tensor) -> list[Tensor]:
        """A Box's bounds, or the first choices. They are copied to a device only once."""
        key = (part.name, actions.device)
        space = part.space
        if key not in self._limits:
            limits = [space.low, space.high] if isinstance(space, Box) else [part.first]
            self._limits[key] = [actions.new_tensor(limit) for limit in limits]
        return self._limits[key]

    def env_actions(self, actions: Tensor) -> list[Any]:
        """A batch of the agent's actions, each as the environment's `step` takes it."""
        values = {path: x.numpy() for path, x in self.action_values(actions.cpu()).items()}

        def action_at(row: int) -> Any:
            return nested(
                self.action_space, lambda path, leaf: as_space_type(values[path][row], leaf)
            )

        return [action_at(row) for row in range(len(actions))]
