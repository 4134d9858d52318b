"""Taking a constant off the rewards, where that cannot change which policy is best."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgrad.system import ranks

_DEVIATIONS = 3  # a smaller offset does not drown the part of a reward that varies


@dataclass
class RewardOffset:
    """The first rollout's mean reward, if that is far larger than its spread.

    A constant in each reward pays for staying alive, or charges for it. So it is taken off only
    for as long as every episode has had the same length.
    """

    value: float | None  # None: not measured yet. Once zero, it stays so.
    length: int | None = None

    def update(
        self, outcomes: Callable[[], Mapping[str, NDArray[Any]]], ended: Sequence[NDArray[Any]]
    ) -> float:
        """`ended` holds the lengths of the episodes that have."""
        if self.value == 0:
            return 0.0
        own = outcomes()
        ends_early = bool((own["return_ends"] & ~own["terminated"]).any())
        own_lengths = {length for some in ended for length in some.tolist()}
        played = own["reward"][own["active"]], own_lengths, ends_early
        rewards, lengths, early = zip(*ranks.gathered(played), strict=True)
        if self.value is None:
            mean, spread = np.concatenate(rewards).mean(), np.concatenate(rewards).std()
            varies = np.ptp(np.concatenate(rewards)) > 0
            self.value = float(mean) if varies and abs(mean) > _DEVIATIONS * spread else 0.0
        seen = {length for some in (*lengths, [self.length]) for length in some if length}
        self.length = min(seen, default=None)
        if len(seen) > 1 or any(early):
            self.value = 0.0
        return self.value
