"""What a plain environment and a game of several agents have in common on the host."""

import pickle
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from rlgrad.config.types import State
from rlgrad.envs.host.arrays import StepArrays
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.statistics import WrapperStatistics
from rlgrad.envs.host.wrappers import Statistics, call_member
from rlgrad.envs.spec import Viewer
from rlgrad.envs.validation import close_safely


class EvaluationPlan(NamedTuple):
    """One instance's part in an evaluation."""

    resets: list[list[int]]  # for each episode, the seeds of the resets that lead up to it
    max_episode_steps: int | None
    statistics: Statistics


class Restored(NamedTuple):
    """What came of loading one instance's state."""

    goes_on: bool  # false if its episode had to restart
    lost: Sequence[str] = ()  # the attributes that a replay did not bring back


class Instance(ABC):
    """One environment, which writes to its own columns and resets in the step that ends it."""

    rng: IsolatedRNG | None = None  # its group installs it around every call

    def __init__(self, env: Any, arrays: StepArrays, viewers: Sequence[Viewer]) -> None:
        self.env = env
        self._arrays = arrays
        self._viewers = viewers
        self._max_episode_steps = arrays.layout.options.max_episode_steps
        self._statistics = WrapperStatistics(env)
        self._numbers: deque[int] = deque()  # of the next episodes, after a restart
        self._resets: deque[list[int]] = deque()  # of the next episodes, in an evaluation

    @abstractmethod
    def step(self, actions: list[Any], plain_actions: list[Any]) -> None:
        """Play its own columns' items of `StepArrays.read_actions`."""

    @abstractmethod
    def infos(self) -> list[dict[str, Any]]:
        """Return the latest `info` of each of its columns."""

    @abstractmethod
    def state_dict(self) -> State:
        """Return what restores the episode that is under way."""

    @abstractmethod
    def load_state_dict(self, state: State) -> Restored:
        """Restore that episode, or else begin a new one."""

    @abstractmethod
    def _begin(self, number: int | None) -> None:
        """Begin the episode that this number decides, or else the next one of its own."""

    @abstractmethod
    def _begin_seeded(self, seed: int) -> None:
        """Begin the episode that an instance with this seed would open with."""

    def _next_episode(self) -> None:
        if self._resets:
            for seed in self._resets.popleft():
                self._begin_seeded(seed)
        else:
            self._begin(self._numbers.popleft() if self._numbers else None)

    def restart(self, numbers: list[int]) -> None:
        """Drop the episode that is under way. These numbers decide the next ones."""
        self._numbers = deque(numbers)
        self._resets.clear()
        self._next_episode()

    def begin_evaluation(self, plan: EvaluationPlan) -> None:
        """Drop the episode that is under way, unless the plan's first one needs no reset."""
        self._max_episode_steps = plan.max_episode_steps
        self._statistics.freeze(plan.statistics)
        self._numbers.clear()
        self._resets = deque(plan.resets)
        if self._resets:
            self._next_episode()

    def call(self, request: bytes) -> Any:
        """Call a member. The request is pickled, so that each instance has its own arguments."""
        return call_member(self.env, *pickle.loads(request))

    def close(self) -> None:
        """Close the environment."""
        close_safely(self.env)
