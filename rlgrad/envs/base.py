"""The contract of tensors that every kind of environment follows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.host.statistics import WrapperStatistics
from rlgrad.envs.host.wrappers import Statistics
from rlgrad.envs.spec import EnvSpaces, StepOptions, episode_quotas
from rlgrad.errors import EnvFaultError, InputError, TrainingError


class Step(NamedTuple):
    """What followed the actions, for each of N columns. The next step may overwrite it."""

    valid: Tensor  # false if the column sat this step out, was only reset, or awaits its outcome
    reward: Tensor  # to learn from
    terminated: Tensor
    truncated: Tensor  # never together with `terminated`
    return_ends: Tensor  # terminated, or a life or a point ended with no reset
    episode_over: Tensor  # for all agents of an environment at once
    stats: Tensor  # [N, 1 + K]: the task's own reward, then `env.log_info`. NaN: not reported.
    succeeded: Tensor  # terminated, and not by what the simulator calls a failure


class Envs(ABC):
    """Several environments as N columns of tensors: one for each agent of each environment.

    An episode resets in the step that ends it, so `observe` then shows the next one's start.
    """

    # The facts that each kind of environment declares:
    agent_names: Sequence[Any] = ()  # if an environment has several agents
    is_batched = False  # a simulator cannot pause one environment, so an inactive one moves on
    is_self_play = False  # copies of the agent take the other seats of a game
    is_competitive = False  # and are its opponents
    is_stateless = False  # a seeded reset decides the whole episode, so instances may be reused
    resets_itself = False  # rlgrad cannot end one of its episodes early
    is_recordable = False  # its step is plain torch, which a CUDA graph may hold
    bootstraps_terminations = False  # its default for `env.bootstrap_terminations`

    obs: list[Tensor]  # a tensor for each part, in the environment's own units
    final_obs: list[Tensor]  # the true last observations, where a step was truncated
    mask: Tensor  # [N, choices]: the allowed actions. It has no columns if masks are off.
    pending: Tensor | None = None  # the columns whose last action still awaits its outcome

    def __init__(
        self, first: Any, name: str, spaces: EnvSpaces, num_envs: int, options: StepOptions
    ) -> None:
        self.first_env = first  # for the identity of its code
        self.name = name
        self.spaces = spaces
        self.num_envs = num_envs
        self.num_columns = num_envs * max(1, len(self.agent_names))
        self.options = options
        self.converter = SpaceConverter(spaces)
        self.statistics = WrapperStatistics(first)
        self.target_score = getattr(getattr(first, "spec", None), "reward_threshold", None)
        # The most that the positive rewards of one episode can add up to, if that is known.
        self.max_gain: float | None = getattr(first, "max_gain", None)
        self._steps_taken: Any = 0
        self._faults_named = faults_named(name, self)

    @property
    def steps_taken(self) -> int:
        """The valid steps of all columns."""
        return int(self._steps_taken)

    @property
    def is_plain(self) -> bool:
        """Whether each is a Gymnasium environment of its own, as workers and groups need."""
        return not (self.is_batched or self.agent_names or self.is_self_play)

    def use_converter(self, converter: SpaceConverter) -> None:
        """Convert values as this agent does, but keep its actions within these spaces too."""
        self.converter = converter.within(self.spaces.action_space)

    def observe(self) -> Tensor:
        """Return a packed copy of the current observations."""
        return self.converter.pack(self.obs)

    def by_env(self, flags: Tensor) -> Tensor:
        """Return whether any agent of each environment has the flag: [N] -> [num_envs]."""
        return flags.view(self.num_envs, -1).any(1)

    def isolated(self) -> AbstractContextManager[Any]:
        """Return a context in which steps share one installation of the environments' RNGs."""
        return nullcontext()

    def step(self, actions: Tensor, active: Tensor | None = None) -> Step:
        """Advance the environments that are `active`, [num_envs], or else all of them."""
        self.send(actions, active)
        return self.receive()

    @abstractmethod
    def send(self, actions: Tensor, active: Tensor | None = None) -> None:
        """Begin a step. Until `receive`, call nothing else and read none of the tensors."""

    @abstractmethod
    def receive(self) -> Step:
        """Finish the step that `send` began."""

    @abstractmethod
    def infos(self) -> list[dict[str, Any]]:
        """Return the `info` that came with each column's observation, with any `action_mask`."""

    @abstractmethod
    def restart(self, seeds: np.ndarray, counts: np.ndarray) -> None:
        """Begin anew. Each environment's row of `seeds` is for its next `counts` episodes."""

    def begin_evaluation(
        self,
        seed: int,
        episodes: int,
        max_episode_steps: int | None,
        statistics: Statistics | None = None,
    ) -> np.ndarray:
        """Restart for an evaluation, and return how many episodes each environment must play.

        Of n environments, the i-th plays the episodes i, i + n and so on. Episode k has the seed
        `seed + k`, and is an instance's k-th reset, so no return depends on n. The reset made on
        opening counts, if each environment was opened with this seed and these statistics.
        A batched simulator takes the one seed for all its episodes.

        Training cannot go on afterwards, so take a `state_dict` before.
        """
        self.options = self.options._replace(max_episode_steps=max_episode_steps)
        quotas = episode_quotas(episodes, self.num_envs)
        with self._faults_named:
            self._begin_evaluation(seed, quotas, statistics or {})
        return quotas

    @abstractmethod
    def _begin_evaluation(self, seed: int, quotas: np.ndarray, statistics: Statistics) -> None: ...

    @abstractmethod
    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Return each environment's answer. There is none once they are closed."""

    @abstractmethod
    def state_dict(self) -> Any:
        """Return what restores the episodes that are under way."""

    def load_state_dict(self, states: Any, steps_taken: int = 0) -> list[int]:
        """Restore the episodes, and return the columns that had to begin a new one instead."""
        self._steps_taken = steps_taken
        with self._faults_named:
            return self._restore(states)

    @abstractmethod
    def _restore(self, states: Any) -> list[int]: ...

    @abstractmethod
    def close(self) -> None:
        """Close the environments."""


def faults_named(name: str, envs: Envs | None = None) -> AbstractContextManager[None, None]:
    """Return a reusable context that says which environment failed, and when.

    Without `envs`, it failed at its start, which counts as a mistake in the input.
    """
    return _FaultsNamed(name, envs)


class _FaultsNamed(AbstractContextManager[None, None]):
    def __init__(self, name: str, envs: Envs | None) -> None:
        self._name = name
        self._envs = envs

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, InputError | TrainingError):
            return
        envs = self._envs
        when = "at its start" if envs is None else f"after step {envs.steps_taken:,}"
        headline = f"The environment {self._name} failed {when}"
        worded = InputError if envs is None else TrainingError
        if isinstance(error, SystemExit):
            raise worded(f"{headline}: it called sys.exit({error.code!r}).") from None
        if isinstance(error, EnvFaultError):
            raise worded(f"{headline}: {error}.") from None
        if isinstance(error, Exception):
            error.add_note(f"{headline}.")  # the user's own error keeps its type and traceback
