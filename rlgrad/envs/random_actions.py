"""Random play."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlgrad.envs.spaces import (
    choice_counts,
    discrete_and_continuous,
)


class RandomActions:
    """Draws uniformly from the allowed choices, and from a Box with its own `sample`."""

    def __init__(self, space: Any) -> None:
        self._discrete, self._box = discrete_and_continuous(copy.deepcopy(space))
        self._counts = choice_counts(space).tolist()

    def __call__(self, mask: Tensor, rng: np.random.Generator) -> Tensor:
        """Return an action for each row of `mask`, which has no columns if all is allowed."""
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
