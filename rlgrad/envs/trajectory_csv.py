"""Every step of some episodes, as a table."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from rlgrad.envs.base import Envs, Step
from rlgrad.envs.conversion import value_at
from rlgrad.envs.spaces import Part
from rlgrad.system.text import csv_text

_MAX_PART_SIZE = 1000  # a larger one is an image, which a video shows better


class Trace:
    """A table of every step of an evaluation.

    Episodes are numbered as their returns are: each column's first, then each one's second.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._finished: dict[int, str] = {}  # by number
        self._decisions: dict[int, list[Any]] = {}  # by column, until the outcome is known
        self._unfinished: dict[int, list[list[Any]]] = defaultdict(list)

    def begin(self, envs: Envs) -> None:
        """Write the header for these environments."""
        self._envs = envs
        self._numbers = list(range(envs.num_columns))  # of the episodes that are under way
        header = ["episode", "step"]
        for part in envs.converter.parts:
            if part.size <= _MAX_PART_SIZE:
                header += column_names("obs", part)
        for part in envs.converter.action_parts:
            header += column_names("action", part)
        header += ["reward", "terminated", "truncated"]
        self._header = csv_text([header + [f"info.{key}" for key in envs.options.log_info]])

    def add_actions(self, actions: Tensor) -> None:
        """Note the observations and the actions, before the step."""
        envs = self._envs
        for column, action in enumerate(envs.converter.env_actions(actions)):
            if envs.pending is None or not envs.pending[column]:
                values = [x[column].numpy(force=True) for x in envs.obs]
                values = [x for x in values if x.size <= _MAX_PART_SIZE]
                values += [value_at(part.path, action) for part in envs.converter.action_parts]
                self._decisions[column] = [_cell(x) for array in values for x in np.ravel(array)]

    def add_outcomes(self, step: Step) -> None:
        """Complete the rows, after the step."""
        for column in step.valid.nonzero().flatten().tolist():
            reward, *info = step.stats[column].numpy(force=True)
            if self._envs.pending is not None:  # with what the agent was paid while it was absent
                reward = step.reward[column].item()
            ends = [int(step.terminated[column]), int(step.truncated[column])]
            rows = self._unfinished[column]
            rows.append([len(rows), *self._decisions[column], *map(_cell, [reward, *ends, *info])])
            if any(ends):
                number = self._numbers[column]
                self._finished[number] = csv_text([number, *cells] for cells in rows)
                self.rows += len(self._unfinished.pop(column))
                self._numbers[column] += self._envs.num_columns

    def csv(self) -> bytes:
        """Return the finished episodes as a CSV file."""
        episodes = (text for _, text in sorted(self._finished.items()))
        return (self._header + "".join(episodes)).encode()


def column_names(kind: str, part: Part) -> Iterator[str]:
    """Yield the name of the column for each number of a part."""
    name = f"{kind}.{part.name}".rstrip(".")
    return (".".join([name, *map(str, index)]) for index in np.ndindex(part.shape))


def _cell(number: Any) -> str:
    if isinstance(number, np.float64) and number == np.float32(number):
        number = np.float32(number)  # it prints without the digits that it never had
    return "" if math.isnan(number) else str(number).removesuffix(".0")
