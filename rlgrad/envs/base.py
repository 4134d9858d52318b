"""What training asks of its environments, be they plain, batched or with several agents."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.host.wrapper_state import WrapperStatistics
from rlgrad.envs.spaces import Packing
from rlgrad.envs.spec import EnvSpaces
from rlgrad.envs.steps import MakeEnv, StepOptions, Steps, has_ended
from rlgrad.errors import EnvFaultError, InputError, TrainingError
from rlgrad.system.signals import is_requeue

_LARGEST = float(np.finfo(np.float32).max)  # beyond it, a network sees infinity
Flags = NDArray[np.bool_]


class Envs(ABC):
    """`steps` has a record for each column of the rollout: one for each player of each copy."""

    steps: Steps
    players = 1
    is_batched = False  # then a copy that sits a step out moves on all the same

    def __init__(self, first: Any, interface: EnvSpaces, copies: int, options: StepOptions) -> None:
        self.first_env, self.interface, self.options = first, interface, options
        self.observation_space = interface.observation_space
        self.action_space = interface.action_space
        self.copies, self.num_envs = copies, copies * self.players
        self.steps_taken = 0  # summed over the columns
        self.statistics, self.info_keys = WrapperStatistics(first), list(options.log_info)
        self.target_score = getattr(getattr(first, "spec", None), "reward_threshold", None)
        self.packing = Packing(self.observation_space, wide=not options.legacy)

    @abstractmethod
    def step(self, actions: NDArray[Any], active: Flags | bool = True) -> Steps:
        """Advance the active copies. The result, which the next call overwrites, says who acted."""

    def restart(self, seeds: NDArray[np.int64], counts: NDArray[np.int64]) -> None:
        """Each copy begins anew. Its row of `seeds` is for the next `counts` of its episodes.

        It is asked of batched simulators, and for groups, which only plain environments can play.
        """
        raise NotImplementedError

    @abstractmethod
    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Each environment's answer. There is none once they are closed."""

    @abstractmethod
    def state_dict(self) -> Any: ...

    @abstractmethod
    def load_state_dict(self, states: Any, steps_taken: int = 0) -> list[int]:
        """Returns the columns that could not be restored, and so began a new episode."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    def most_rows(self) -> int | None:
        """For the episodes of one update in the log. None: one for each."""
        return None

    def finished(self) -> Flags:
        """The copies whose episode the last step has ended."""
        return has_ended(self.steps)

    def results(self, copies: Flags) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The score, the length and the `info_keys` of each of those episodes."""
        steps = self.steps
        return steps["score"][copies], steps["length"][copies], steps["episode_info"][copies]

    def _check_finite(self) -> None:
        steps = self.steps
        if not (abs(steps["reward"]) <= _LARGEST).all():
            raise EnvFaultError("its reward is NaN or infinite")
        if self.packing.dtype.kind == "f":
            for obs in (steps["obs"], steps["final_obs"][steps["truncated"]]):
                if not (is_finite := abs(obs) <= _LARGEST).all():
                    column = (~is_finite).any(0).argmax()
                    label = self.packing.label_of(int(column))
                    raise EnvFaultError(f"its {label} is NaN or infinite")


@contextmanager
def faults_named(make_env: MakeEnv, step: int | None) -> Iterator[None]:
    """A fault before the first step is a mistake in the input."""
    try:
        yield
    except (InputError, TrainingError):
        raise
    except (Exception, SystemExit) as error:
        when = "at its start" if step is None else f"after step {step:,}"
        headline = f"The environment {getattr(make_env, 'name', 'in use')} failed {when}"
        kind = InputError if step is None else TrainingError
        if isinstance(error, SystemExit) and not is_requeue(error):
            raise kind(f"{headline}: it called sys.exit({error.code!r}).") from None
        if isinstance(error, EnvFaultError):
            raise kind(f"{headline}: {error}.") from None
        error.add_note(f"{headline}.")  # the user's own error keeps its type and traceback
        raise
