"""What the training loop asks of an algorithm."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
from torch import Tensor, nn

from rlgrad.algos.learner import Learner
from rlgrad.config.types import Metrics, State
from rlgrad.functional.distributions import Distribution
from rlgrad.rollout.batch_specs import BatchSpec
from rlgrad.rollout.buffer import Rollout


class Algorithm(ABC):
    """A way to improve an agent from rollouts. Its defaults spare it the parts that it lacks."""

    @property
    @abstractmethod
    def wish(self) -> BatchSpec:
        """What to collect for one update."""

    @abstractmethod
    def update(self, rollout: Rollout, learner: Learner) -> Metrics:
        """Improve the agent and return metrics."""

    @property
    def uses_values(self) -> bool:
        """Whether the agent needs a value head. Without one, every value is zero."""
        return False

    @property
    def discount(self) -> float:
        """Its `gamma`, or a usual one, for what rlgrad itself computes of the returns."""
        return getattr(self, "gamma", 0.99)

    def check_actions(self, space: gym.Space[Any]) -> None:
        """Raise `InputError` if the options have no meaning for these actions."""
        return

    def make_head(self, width: int, observations: Any, actions: Any) -> nn.Module | None:
        """Return further weights, which are optimised and saved with the run as `learner.head`.

        `width` is that of the policy's features, and the other two are the environment's spaces.
        """
        return None

    def policy_loss(self, rollout: Rollout, indices: Tensor, policy: Distribution) -> Tensor:
        """Return what the samples at `indices` add to the loss behind the policy gradient.

        `policy` is the prediction for those samples. The gradient diagnostics call this.
        """
        raise NotImplementedError

    def weight_per_reward(self, rollout: Rollout) -> float | None:
        """Return how much a reward of 1 adds to a step's weight in the mean policy loss.

        Rare losses are remembered across updates only for an algorithm that gives this.
        """
        return None

    def state_dict(self) -> State:
        """Return what a checkpoint needs of the algorithm's own state."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        return
