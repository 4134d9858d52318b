"""Statistics of an update's whole batch, which with several ranks is that of all together."""

from collections import defaultdict

import torch
from torch import Tensor

from rlgrad.experience.rollout import Rollout
from rlgrad.functional.losses import Reduction
from rlgrad.functional.statistics import standardize
from rlgrad.system import ranks


def standardized(samples: Tensor, valid: Tensor) -> Tensor:
    """[T, N] at mean 0 and deviation 1 over the valid steps. The rest is zero."""
    return standardize(samples, ranks.joined_samples(samples[valid])).where(valid, 0)


def step_share(rollout: Rollout, reduction: Reduction) -> Tensor:
    """The factor for a sum over the valid steps.

    `mean` is 1 / steps. `sum` is 1 / trajectories: a sum within each, and a mean over them.
    That is the mean times the usual length of a trajectory, which all ranks measure together.
    """
    steps = rollout.valid.sum()
    if reduction == "mean":
        return 1 / steps
    return ranks.summed(steps) / ranks.summed((rollout.valid & rollout.ends).sum()) / steps


class Means:
    """Averages metrics over an update. They stay tensors until the end, so a GPU never waits."""

    def __init__(self) -> None:
        self._values: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, metrics: dict[str, Tensor]) -> None:
        for key, value in metrics.items():
            self._values[key].append(value.detach())

    def results(self) -> dict[str, float]:
        return {key: torch.stack(values).mean().item() for key, values in self._values.items()}
