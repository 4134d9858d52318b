"""A rollout while it is being played."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlgrad.envs.steps import Steps
from rlgrad.errors import TrainingError
from rlgrad.experience.rollout import Rollout
from rlgrad.system.hardware import usable_memory
from rlgrad.system.text import gigabytes

_OUTCOME = ("reward", "return_ends", "terminated", "truncated", "active")


class Storage:
    """Observations go into memory that is reused. The small rest is stacked at the end.

    So each step costs few torch calls, and a GPU gets the outcomes in one transfer for each field.
    """

    def __init__(self) -> None:
        self._obs: Tensor | None = None
        self.begin(0)

    def begin(self, expected_rows: int) -> None:
        self._expected_rows = expected_rows
        self._decisions: dict[str, list[Tensor]] = defaultdict(list)
        self._outcomes: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._final_values: list[Tensor] = []

    def add_decision(self, obs: Tensor, **columns: Tensor) -> None:
        row = len(self._decisions["actions"])
        if self._obs is None or len(self._obs) < self._expected_rows:
            self._obs = obs.new_empty(self._expected_rows, *obs.shape)
        if row == len(self._obs):
            _check_growth(self._obs)
            self._obs = torch.cat([self._obs, self._obs])
        self._obs[row] = obs
        for name, column in columns.items():
            self._decisions[name].append(column)

    def add_outcome(self, steps: Steps, final_values: Tensor | None) -> None:
        """`final_values` are those of the truncated environments."""
        for field in _OUTCOME:
            self._outcomes[field].append(steps[field].copy())
        if final_values is not None:
            self._final_values.append(final_values)

    def outcomes(self) -> dict[str, NDArray[Any]]:
        return {field: np.array(rows) for field, rows in self._outcomes.items()}

    def rollout(self, last_values: Tensor, reward_offset: float) -> Rollout:
        """`last_values` are of the observations that follow the last row."""
        assert self._obs is not None
        outcomes = self.outcomes()
        shifted = outcomes["reward"] - reward_offset * outcomes["active"]
        outcomes["reward"] = shifted.astype(np.float32)
        decided = {name: torch.stack(rows) for name, rows in self._decisions.items()}
        rewards, return_ends, terminated, truncated, active = (
            torch.from_numpy(outcomes[field]).to(self._obs.device) for field in _OUTCOME
        )
        next_values = torch.cat([decided["values"][1:], last_values[None]])
        if self._final_values:
            next_values[truncated] = torch.cat(self._final_values)
        return Rollout(
            obs=self._obs[: len(rewards)],
            next_values=next_values,
            rewards=rewards,
            return_ends=return_ends,
            truncated=truncated,
            episode_ends=terminated | truncated,
            valid=active,
            **decided,
        )


def _check_growth(obs: Tensor) -> None:
    """Before the storage for whole episodes doubles, which briefly takes three times as much."""
    if obs.is_cpu and 3 * obs.nbytes > usable_memory():
        raise TrainingError(
            f"One update's episodes are over {len(obs):,} steps long, and would need "
            f"{gigabytes(3 * obs.nbytes)} of memory. Lower train.max_episode_steps, env.num_envs "
            "or algo.episodes_per_update."
        )
