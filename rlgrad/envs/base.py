"""The contract of tensors that every kind of environment follows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.host.wrappers import WrapperStatistics
from rlgrad.envs.spec import EnvSpaces, StepOptions
from rlgrad.errors import DivergedError, EnvFaultError, InputError, TrainingError

_MAX_FLOAT32 = float(np.finfo(np.float32).max)  # beyond it, a network sees infinity


class Step(NamedTuple):
    """What followed the actions, for each of N columns. The next step may overwrite it."""

    valid: Tensor  # false if the column sat this step out, was only reset, or awaits its outcome
    reward: Tensor  # to learn from
    terminated: Tensor
    truncated: Tensor  # never together with `terminated`
    return_ends: Tensor  # terminated, or a life or a point ended with no reset
    episode_over: Tensor  # for all agents of an environment at once
    stats: Tensor  # [N, 1 + K]: the task's own reward, then `env.log_info`. NaN: not reported.


class Envs(ABC):
    """Several environments as N columns of tensors: one for each agent of each environment.

    An episode resets in the step that ends it, so `observe` then shows the next one's start.
    """

    agent_names: Sequence[Any] = ()  # if an environment has several agents
    is_batched = False  # a simulator cannot pause one environment, so an inactive one moves on
    obs: list[Tensor]  # a tensor for each part, in the environment's own units
    final_obs: list[Tensor]  # the true last observations, where a step was truncated
    mask: Tensor  # [N, choices]: the allowed actions. It has no columns if masks are off.
    pending: Tensor | None = None  # the columns whose last action still awaits its outcome

    def __init__(
        self, first: Any, name: str, spaces: EnvSpaces, num_envs: int, options: StepOptions
    ) -> None:
        self.first_env = first
        self.name = name
        self.spaces = spaces
        self.num_envs = num_envs
        self.num_columns = num_envs * max(1, len(self.agent_names))
        self.options = options
        self.converter = SpaceConverter(spaces)  # an agent replaces it by its own
        self.statistics = WrapperStatistics(first)
        self.target_score = getattr(getattr(first, "spec", None), "reward_threshold", None)
        self._steps_taken: Any = 0

    @property
    def steps_taken(self) -> int:
        """The valid steps of all columns."""
        return int(self._steps_taken)

    def observe(self) -> Tensor:
        return self.converter.pack(self.obs)

    def by_env(self, flags: Tensor) -> Tensor:
        """[N] -> [num_envs]: whether any agent of each environment has the flag."""
        return flags.view(self.num_envs, -1).any(1)

    def step(self, actions: Tensor, active: Tensor | None = None) -> Step:
        """Advances the environments that are `active`, [num_envs], or else all of them."""
        actions = actions.to(self.mask.device)
        if actions.is_cpu and actions.is_floating_point() and not actions.isfinite().all():
            raise DivergedError("an action")  # or the environment would get the blame
        with faults_named(self.name, self):
            step = self._step(actions, active)
            self._check_finite(step)
        self._steps_taken = self._steps_taken + step.valid.sum()
        return step

    @abstractmethod
    def _step(self, actions: Tensor, active: Tensor | None) -> Step: ...

    @abstractmethod
    def restart(self, seeds: np.ndarray, counts: np.ndarray) -> None:
        """Each environment begins anew. Its row of `seeds` is for its next `counts` episodes."""

    @abstractmethod
    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Each environment's answer. There is none once they are closed."""

    @abstractmethod
    def state_dict(self) -> Any: ...

    def load_state_dict(self, states: Any, steps_taken: int = 0) -> list[int]:
        """Returns the columns that could not be restored, and so began a new episode."""
        self._steps_taken = steps_taken
        with faults_named(self.name, self):
            return self._restore(states)

    @abstractmethod
    def _restore(self, states: Any) -> list[int]: ...

    @abstractmethod
    def close(self) -> None: ...

    def _check_finite(self, step: Step | None = None) -> None:
        """Values on a GPU go unchecked, since that would make every step wait for it."""
        if not self.mask.is_cpu:
            return
        checked = list(zip(self.converter.parts, self.obs, strict=True))
        if step is not None:
            if not _is_finite(step.reward):
                raise EnvFaultError("its reward is NaN or infinite")
            if step.truncated.numpy().any():
                last = [values[step.truncated] for values in self.final_obs]
                checked += zip(self.converter.parts, last, strict=True)
        for part, values in checked:
            if not (_is_finite(values) or _is_allowed(values.numpy(), part.space)):
                raise EnvFaultError(f"its {part.label} is NaN or infinite, which its space forbids")


def _is_finite(values: Tensor) -> bool:
    return not values.is_floating_point() or abs(values.numpy()).max(initial=0) <= _MAX_FLOAT32


def _is_allowed(values: np.ndarray, space: Any) -> bool:
    """Whether all that is not finite lies within the space's bounds."""
    is_inside = (getattr(space, "low", 0) <= values) & (values <= getattr(space, "high", 0))
    return bool((is_inside | (abs(values) <= _MAX_FLOAT32)).all())


@contextmanager
def faults_named(name: str, envs: Envs | None = None) -> Iterator[None]:
    """Says which environment failed, and when. Without `envs`, that is a mistake in the input."""
    try:
        yield
    except (InputError, TrainingError):
        raise
    except (Exception, SystemExit) as error:
        when = "at its start" if envs is None else f"after step {envs.steps_taken:,}"
        headline = f"The environment {name} failed {when}"
        kind = InputError if envs is None else TrainingError
        if isinstance(error, SystemExit):
            raise kind(f"{headline}: it called sys.exit({error.code!r}).") from None
        if isinstance(error, EnvFaultError):
            raise kind(f"{headline}: {error}.") from None
        error.add_note(f"{headline}.")  # the user's own error keeps its type and traceback
        raise
