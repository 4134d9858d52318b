"""The tensors that a rollout is written into, allocated once."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlgrad.envs.base import Step
from rlgrad.errors import TrainingError
from rlgrad.system.device import usable_memory
from rlgrad.system.text import gigabytes


class Decision(NamedTuple):
    """What the agent saw and did, in N columns or in [T, N] of them."""

    obs: Tensor
    masks: Tensor
    states: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    final_values: Tensor  # of the true last observation, where the step was truncated


class RolloutStorage:
    """[T, N, ...] tensors, whose row t the actor and the environments fill in step t.

    They stay in place from one rollout to the next, unless more rows are needed.
    """

    def __init__(self, decision: Decision, step: Step) -> None:
        """Take the shapes, types and devices of one row from these examples."""
        self.length = 0
        self._allocate(Decision(*(x[None] for x in decision)), Step(*(x[None] for x in step)), 0)

    @property
    def capacity(self) -> int:
        """The rows that are allocated. The tensors move only when it grows."""
        return len(self._rows)

    def begin(self, capacity: int) -> None:
        """Start a rollout that is expected to need this many rows."""
        self.length = 0
        if capacity > len(self._rows):
            self._allocate(self._decisions, self._steps, capacity)

    def next_row(self) -> tuple[Decision, Step]:
        """Add a row, and return the views to write it through."""
        if self.length == len(self._rows):  # whole episodes have no known length
            check_growth(self._decisions.obs)
            self._allocate(self._decisions, self._steps, max(1, 2 * self.length))
        self.length += 1
        return self._rows[self.length - 1]

    def filled(self) -> tuple[Decision, Step]:
        """Return views of the rows of this rollout."""
        decisions = Decision(*(x[: self.length] for x in self._decisions))
        return decisions, Step(*(x[: self.length] for x in self._steps))

    def _allocate(self, decisions: Decision, steps: Step, capacity: int) -> None:
        def resized(old: Tensor) -> Tensor:
            new = old.new_zeros(capacity, *old.shape[1:])
            new[: self.length] = old[: self.length]
            return new

        self._decisions = Decision(*map(resized, decisions))
        self._steps = Step(*map(resized, steps))
        decision_rows = zip(*map(torch.unbind, self._decisions), strict=True)
        step_rows = zip(*map(torch.unbind, self._steps), strict=True)
        pairs = zip(decision_rows, step_rows, strict=True)
        self._rows = [(Decision(*decision), Step(*step)) for decision, step in pairs]


def check_growth(obs: Tensor) -> None:
    """Refuse to copy observations into a larger tensor if three times their size cannot fit."""
    if obs.is_cpu and 3 * obs.nbytes > usable_memory():
        raise TrainingError(
            f"One update's episodes are over {len(obs):,} steps long, and would need "
            f"{gigabytes(3 * obs.nbytes)} of memory. Lower train.max_episode_steps, env.num_envs "
            "or algo.episodes_per_update."
        )
