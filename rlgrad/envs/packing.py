"""Between an environment's values and the agent's: one tensor for an observation or an action."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Tuple
from torch import Tensor

from rlgrad.envs.spaces import (
    EnvSpaces,
    Part,
    Path,
    Simple,
    action_parts,
    choice_counts,
    discrete_and_continuous,
    first_choices,
    holds_bytes,
    is_image,
    observation_parts,
)
from rlgrad.envs.validation import nested, typed

_MAX_EXACT_CHOICE = 2**23  # well within the integers that float32 tells apart


class Packing:
    """A simple value keeps its shape, and a Dict or a Tuple becomes one row.

    float32 cannot resolve a number far from zero, such as a timestamp. So observations are
    measured from `origin` before they are rounded, and actions from `action_origin`.
    """

    def __init__(self, spaces: EnvSpaces) -> None:
        self.action_space = spaces.action_space
        self.parts = observation_parts(spaces.observation_space)
        self.action_parts = action_parts(spaces.action_space)
        self.is_composite = isinstance(spaces.observation_space, Dict | Tuple)
        self.origin: np.ndarray | None = None  # for a row of all parts
        self.action_origin: np.ndarray | None = None
        self._stores_bytes = any(is_image(part.space) for part in self.parts)
        self._far_starts = [far_start(part.space) for part in self.parts]
        self._dtypes = [torch.uint8 if holds_bytes(p.space) else torch.float32 for p in self.parts]
        self._limits: dict[tuple[str, torch.device], list[Tensor]] = {}

    def narrow(self, parts: Sequence[Tensor]) -> list[Tensor]:
        """Each part of a batch of observations as a new tensor of bytes or float32."""
        narrowed = []
        for index, values in enumerate(parts):
            if (origin := self.origin_of(index)) is not None:
                values = values - torch.from_numpy(origin).to(values.device)
            narrowed.append(
                values.to(self._dtypes[index], copy=True, memory_format=torch.contiguous_format)
            )
        return narrowed

    def origin_of(self, index: int) -> np.ndarray | None:
        """What is taken off the part with that index, if anything."""
        if self.origin is not None:
            part = self.parts[index]
            origin = self.origin.ravel()[part.columns].reshape(part.shape)
            if origin.any():
                return origin
        return self._far_starts[index]

    def pack(self, parts: Sequence[Tensor]) -> Tensor:
        """A row with an image in it is bytes: one for each pixel, and four for any other number."""
        narrowed = self.narrow(parts)
        if not self.is_composite:
            return narrowed[0]
        rows = [values.reshape(len(values), -1) for values in narrowed]
        if self._stores_bytes:
            return torch.cat(
                [row.flatten().view(torch.uint8).view(len(row), -1) for row in rows], 1
            )
        return torch.cat([row.float() for row in rows], 1)

    def unpack(self, obs: Tensor) -> list[Tensor]:
        """The parts, as `narrow` gave them."""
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

    def action_values(self, actions: Tensor) -> dict[Path, Tensor]:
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
            return nested(self.action_space, lambda path, leaf: typed(values[path][row], leaf))

        return [action_at(row) for row in range(len(actions))]


class RandomActions:
    """Uniform over the allowed choices, and Gymnasium's own `sample` of a Box."""

    def __init__(self, space: Any) -> None:
        self._discrete, self._box = discrete_and_continuous(copy.deepcopy(space))
        self._counts = choice_counts(space).tolist()

    def __call__(self, mask: Tensor, rng: np.random.Generator) -> Tensor:
        """An action for each row of `mask`, which has no columns if everything is allowed."""
        columns = []
        if self._discrete is not None:
            noise = torch.from_numpy(rng.random((len(mask), sum(self._counts))))
            if mask.shape[1]:
                noise = noise.where(mask.cpu(), -1)
            choices = [piece.argmax(1) for piece in noise.split(self._counts, 1)]
            columns.append(torch.stack(choices, 1).view(-1, *self._discrete.shape or ()))
        if self._box is not None:
            self._box.seed(int(rng.integers(2**31)))
            columns.append(torch.tensor(np.array([self._box.sample() for _ in mask], float)))
        return torch.cat(columns, 1) if len(columns) > 1 else columns[0]


def far_start(space: Simple) -> np.ndarray | None:
    """The first choices of a space, if float32 could not tell its choices apart."""
    first = first_choices(space)
    return np.asarray(first) if abs(first).max(initial=0) > _MAX_EXACT_CHOICE else None
