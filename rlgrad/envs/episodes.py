"""Adding steps up to episodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlgrad.config.types import State
from rlgrad.envs.base import Envs, Step

_SUMMARIES = ("sum", "mean", "last")


class Episode(NamedTuple):
    """An episode that has ended."""

    step: int  # the run's step count when it ended
    score: float  # the task's own rewards, summed; for several agents, their mean
    length: float
    info: Mapping[str, float] = {}  # what `env.log_info` chose, and each agent's return
    weight: int = 1  # more, if this is the mean of several
    number: int = 0  # within a training run, counted from 1
    running_score: float = 0.0


class EpisodeStats:
    """The totals of each environment's episode that is under way."""

    def __init__(self, envs: Envs) -> None:
        log_info = envs.options.log_info
        self._keys = [*log_info, *(f"return/{name}" for name in envs.agent_names)]
        self._summaries = [_SUMMARIES.index(summary) for summary in log_info.values()]
        self._keeps_last = bool(log_info)
        self._has_agents = bool(envs.agent_names)
        self._shape = (envs.num_envs, envs.num_columns // envs.num_envs, 1 + len(log_info))
        self._totals = np.zeros((3, *self._shape))  # the sum, the count and the last of each
        self._lengths = np.zeros(envs.num_envs, np.int64)
        self.steps = 0

    def add(self, steps: Step) -> list[Episode]:
        """Return the episodes that end in one step, [N, ...], or within several, [T, N, ...]."""
        stats = steps.stats.numpy(force=True).reshape(-1, *self._shape)
        over = steps.episode_over.numpy(force=True).reshape(stats.shape[:3])[..., 0]
        counts = self.steps + steps.valid.numpy(force=True).cumsum()
        counts = counts.reshape(*over.shape, -1)[..., -1]
        self.steps = int(counts[-1, -1])
        is_given = ~np.isnan(stats)
        has_stepped = is_given[..., 0].any(2)
        given = np.where(is_given, stats, 0)

        totals = []
        lengths = []
        start = 0
        for end in np.flatnonzero(over.any(1)).tolist():
            part = slice(start, end + 1)
            self._accumulate(given[part], is_given[part], has_stepped[part])
            ended = np.flatnonzero(over[end])
            totals.append(self._totals[:, ended])
            lengths.append(self._lengths[ended])
            self.clear(ended)
            start = end + 1
        self._accumulate(given[start:], is_given[start:], has_stepped[start:])
        if not totals:
            return []
        table = np.column_stack([np.concatenate(lengths), self._results(np.hstack(totals))])
        rows = zip(counts[over].tolist(), table.tolist(), strict=True)
        return [
            Episode(step, score, int(length), dict(zip(self._keys, info, strict=True)))
            for step, (length, score, *info) in rows
            if not math.isnan(score)  # one that began in its middle has none
        ]

    def _accumulate(self, given: np.ndarray, is_given: np.ndarray, has_stepped: np.ndarray) -> None:
        """Add rows of steps to the totals, in order, so that no sum depends on the horizon."""
        total, count, last = self._totals
        for row in given:
            total += row
        count += is_given.sum(0, dtype=np.int32)
        self._lengths += has_stepped.sum(0, dtype=np.int32)
        if self._keeps_last:
            for row, flags in zip(given, is_given, strict=True):
                np.copyto(last, row, where=flags)

    def _results(self, totals: np.ndarray) -> np.ndarray:
        """Return each episode's score and keys, from totals of [3, episodes, agents, 1 + K]."""
        total, count, last = totals
        took_part = count > 0
        returns = np.where(took_part, total, np.nan)[..., 0]
        with np.errstate(invalid="ignore"):  # a key that was never reported is NaN
            score = total.sum(1)[:, :1] / took_part.sum(1)[:, :1]
            sums = np.where(took_part.any(1), total.sum(1), np.nan)
            summaries = np.stack([sums, sums / count.sum(1), last.sum(1) / took_part.sum(1)], 1)
        info = summaries[:, self._summaries, range(1, self._shape[2])]
        return np.hstack([score, info, returns] if self._has_agents else [score, info])

    def clear(self, envs: Any = slice(None)) -> None:
        """Forget the totals of the environments whose episode has ended or was dropped."""
        self._totals[:, envs] = self._lengths[envs] = 0

    def state_dict(self) -> State:
        """Return the totals, by their key of `info`."""
        totals = np.moveaxis(self._totals, -1, 0)
        by_key = dict(zip(["", *self._keys], totals, strict=False))
        return {"totals": {k: v.tobytes() for k, v in by_key.items()}, "lengths": self._lengths}

    def load_state_dict(self, state: State) -> None:
        """Restore the totals. A resumed run may log other keys of `info`."""
        self._lengths[:] = state["lengths"]
        for key, totals in zip(["", *self._keys], np.moveaxis(self._totals, -1, 0), strict=False):
            if key in state["totals"]:
                totals[:] = np.frombuffer(state["totals"][key]).reshape(totals.shape)


def interleaved(played: Sequence[tuple[range, list[Episode]]], before: int) -> list[Episode]:
    """Return all ranks' episodes as one list, on the run's count of steps."""
    total = sum(len(steps) for steps, _ in played)
    episodes = [
        episode._replace(step=before + (episode.step - steps.start) * total // len(steps))
        for steps, own in played
        for episode in own
    ]
    return sorted(episodes, key=lambda episode: episode.step)
