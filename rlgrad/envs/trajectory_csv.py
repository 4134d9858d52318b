"""Every step of some episodes, as a table."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.base import Envs
from rlgrad.envs.spaces import action_parts, to_env_action, value_at

_MOST_COLUMNS_OF_A_PART = 1000  # a larger one is a picture, which a video shows better


class Trace:
    """Episodes are numbered in the order in which they end, as their returns are."""

    def __init__(self) -> None:
        self.rows = self._episodes = 0
        self._text = io.StringIO()
        self._writer = csv.writer(self._text)
        self._unfinished: dict[int, list[list[Any]]] = defaultdict(list)

    def begin(self, envs: Envs) -> None:
        self._envs = envs
        self._parts = [
            p for p in envs.packing.parts if math.prod(p.shape) <= _MOST_COLUMNS_OF_A_PART
        ]
        header = ["episode", "step"]
        for part in self._parts:
            header += _columns(f"obs.{part.name}".rstrip("."), part.shape)
        self._actions = action_parts(envs.action_space)
        for part in self._actions:
            header += _columns(f"action.{part.name}".rstrip("."), part.shape)
        header += ["reward", "terminated", "truncated"]
        self._writer.writerow(header + [f"info.{key}" for key in envs.options.log_info])

    def add(self, obs: NDArray[Any]) -> None:
        """After a step, with the observations that its actions were chosen for."""
        for env in self._envs.steps["active"].nonzero()[0].tolist():
            step, row = self._envs.steps[env], obs[env].ravel()
            action = to_env_action(step["action"], self._envs.action_space)
            numbers = [
                *(number for part in self._parts for number in row[part.columns]),
                *(x for part in self._actions for x in np.ravel(value_at(part.path, action))),
                *(step["reward"], int(step["terminated"]), int(step["truncated"]), *step["info"]),
            ]
            self._unfinished[env].append([step["length"] - 1, *map(_cell, numbers)])
            if step["terminated"] or step["truncated"]:
                rows = self._unfinished.pop(env)
                self._writer.writerows([self._episodes, *cells] for cells in rows)
                self.rows, self._episodes = self.rows + len(rows), self._episodes + 1

    def csv(self) -> bytes:
        return self._text.getvalue().encode()


def _columns(name: str, shape: tuple[int, ...]) -> Iterator[str]:
    return (".".join([name, *map(str, index)]) for index in np.ndindex(shape))


def _cell(number: Any) -> str:
    if isinstance(number, np.float64) and number == np.float32(number):
        number = np.float32(number)  # it prints without the digits that it never had
    return "" if math.isnan(number) else str(number).removesuffix(".0")
