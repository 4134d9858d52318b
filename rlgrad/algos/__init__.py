"""The algorithms. Each is a plain class that fulfils `Algorithm`, and does no I/O."""

from typing import Any, Protocol

from rlgrad.algos.ppo import PPO
from rlgrad.learner import Learner
from rlgrad.rollout import Horizon, Rollout, WholeEpisodes

__all__ = ["PPO"]


class Algorithm(Protocol):
    @property
    def wish(self) -> Horizon | WholeEpisodes:
        """What to collect for one update."""

    def update(self, rollout: Rollout, learner: Learner) -> dict[str, float]:
        """Improve the agent and return metrics."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
