"""The step contract, of tensors, and the episode statistics that are added up from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rlgrad.config.types import State
from rlgrad.envs.host.wrappers import WrapperStatistics
from rlgrad.envs.packing import Packing
from rlgrad.envs.spaces import EnvSpaces, StepOptions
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
        self.packing = Packing(spaces)  # an agent replaces it by its own
        self.statistics = WrapperStatistics(first)
        self.target_score = getattr(getattr(first, "spec", None), "reward_threshold", None)
        self._steps_taken: Any = 0

    @property
    def steps_taken(self) -> int:
        """The valid steps of all columns."""
        return int(self._steps_taken)

    def observe(self) -> Tensor:
        return self.packing.pack(self.obs)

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
        checked = list(zip(self.packing.parts, self.obs, strict=True))
        if step is not None:
            if not _is_finite(step.reward):
                raise EnvFaultError("its reward is NaN or infinite")
            if step.truncated.numpy().any():
                last = [values[step.truncated] for values in self.final_obs]
                checked += zip(self.packing.parts, last, strict=True)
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


_SUMMARIES = ("sum", "mean", "last")


class Episode(NamedTuple):
    step: int  # the run's step count when it ended
    score: float  # the task's own rewards, summed; for several agents, their mean
    length: float
    info: Mapping[str, float] = {}  # what `env.log_info` chose, and each agent's return
    weight: int = 1  # more, if this is the mean of several
    number: int = 0  # within a training run, counted from 1
    running_score: float = 0.0


class EpisodeStats:
    def __init__(self, envs: Envs) -> None:
        log_info = envs.options.log_info
        self._keys = [*log_info, *(f"return/{name}" for name in envs.agent_names)]
        self._summaries = [_SUMMARIES.index(summary) for summary in log_info.values()]
        self._has_agents = bool(envs.agent_names)
        self._shape = (envs.num_envs, envs.num_columns // envs.num_envs, 1 + len(log_info))
        self._totals = np.zeros((3, *self._shape))  # the sum, the count and the last of each
        self._lengths = np.zeros(envs.num_envs, np.int64)
        self.steps = 0

    def add(self, steps: Step, max_rows: int | None = None) -> list[Episode]:
        """The episodes that end within these steps, whose tensors are [T, N, ...].

        Beyond `max_rows`, neighbouring episodes are averaged.
        """
        stats = steps.stats.numpy(force=True).reshape(-1, *self._shape)
        over = steps.episode_over.numpy(force=True)[:, :: self._shape[1]]
        counts = self.steps + steps.valid.numpy(force=True).cumsum()
        counts = counts.reshape(*over.shape, -1)[..., -1]
        self.steps = int(counts[-1, -1])
        is_given = ~np.isnan(stats)
        has_stepped = is_given[..., 0].any(2)
        given = np.where(is_given, stats, 0)

        total, count, last = self._totals
        totals = []
        lengths = []
        for t, has_ended in enumerate(np.any(over, axis=1).tolist()):
            total += given[t]
            count += is_given[t]
            np.copyto(last, given[t], where=is_given[t])
            self._lengths += has_stepped[t]
            if has_ended:
                totals.append(self._totals[:, over[t]])
                lengths.append(self._lengths[over[t]])
                self.clear(over[t])
        if not totals:
            return []
        table = np.column_stack([np.concatenate(lengths), self._results(np.hstack(totals))])
        return self._episodes(counts[over], table, max_rows)

    def add_one(self, step: Step) -> list[Episode]:
        return self.add(Step(*(tensor[None] for tensor in step)))

    def _results(self, totals: np.ndarray) -> np.ndarray:
        """[3, episodes, agents, 1 + K] -> a row for each episode: its score, and then its keys."""
        total, count, last = totals
        took_part = count > 0
        returns = np.where(took_part, total, np.nan)[..., 0]
        with np.errstate(invalid="ignore"):  # a key that was never reported is NaN
            score = total.sum(1)[:, :1] / took_part.sum(1)[:, :1]
            sums = np.where(took_part.any(1), total.sum(1), np.nan)
            summaries = np.stack([sums, sums / count.sum(1), last.sum(1) / took_part.sum(1)], 1)
        info = summaries[:, self._summaries, range(1, self._shape[2])]
        return np.hstack([score, info, returns] if self._has_agents else [score, info])

    def _episodes(
        self, steps: np.ndarray, table: np.ndarray, max_rows: int | None
    ) -> list[Episode]:
        edges = np.linspace(0, len(table), min(len(table), max_rows or len(table)) + 1).round()
        starts = edges[:-1].astype(int)
        ends = edges[1:].astype(int)
        given = np.add.reduceat(~np.isnan(table), starts, dtype=int)
        means = np.add.reduceat(np.nan_to_num(table), starts) / np.where(given, given, np.nan)
        rows = zip(steps[ends - 1].tolist(), means.tolist(), (ends - starts).tolist(), strict=True)
        return [
            Episode(step, score, _whole(length), dict(zip(self._keys, info, strict=True)), weight)
            for step, (length, score, *info), weight in rows
        ]

    def clear(self, envs: Any = slice(None)) -> None:
        """For environments whose episode has ended or was dropped."""
        self._totals[:, envs] = self._lengths[envs] = 0

    def state_dict(self) -> State:
        totals = np.moveaxis(self._totals, -1, 0)
        by_key = dict(zip(["", *self._keys], totals, strict=False))
        return {"totals": {k: v.tobytes() for k, v in by_key.items()}, "lengths": self._lengths}

    def load_state_dict(self, state: State) -> None:
        """A resumed run may log other keys of `info`."""
        self._lengths[:] = state["lengths"]
        for key, totals in zip(["", *self._keys], np.moveaxis(self._totals, -1, 0), strict=False):
            if key in state["totals"]:
                totals[:] = np.frombuffer(state["totals"][key]).reshape(totals.shape)


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


def interleaved(played: Sequence[tuple[range, list[Episode]]], before: int) -> list[Episode]:
    """From each rank's own steps and episodes, one list on the run's count of steps."""
    total = sum(len(steps) for steps, _ in played)
    episodes = [
        episode._replace(step=before + (episode.step - steps.start) * total // len(steps))
        for steps, own in played
        for episode in own
    ]
    return sorted(episodes, key=lambda episode: episode.step)


def episode_quotas(episodes: int, envs: int) -> np.ndarray:
    """How many episodes each environment must play.

    Fixed beforehand, since taking the first ones to finish would favour short episodes.
    """
    return (episodes + np.arange(envs)[::-1]) // envs
