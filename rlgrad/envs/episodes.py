"""Finished episodes, and playing a set number of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Episode(NamedTuple):
    step: int  # the run's step count when it ended
    score: float  # raw, of the whole episode
    length: int
    info: Mapping[str, float] = {}  # what `env.log_info` chose


def finished_episode(step: int, record: np.void, info_keys: Iterable[str]) -> Episode:
    info = dict(zip(info_keys, record["episode_info"].tolist(), strict=True))
    return Episode(step, float(record["score"]), int(record["length"]), info)


def interleaved(played: Sequence[tuple[range, list[Episode]]], before: int) -> list[Episode]:
    """From each rank's own steps and episodes, one list on the run's count of steps."""
    total = sum(len(steps) for steps, _ in played)
    episodes = [
        episode._replace(step=before + (episode.step - steps.start) * total // len(steps))
        for steps, own in played
        for episode in own
    ]
    return sorted(episodes, key=lambda episode: episode.step)


def episode_quotas(episodes: int, envs: int) -> NDArray[np.int64]:
    """How many episodes each environment must play.

    Fixed beforehand, since taking the first ones to finish would favour short episodes.
    """
    return (episodes + np.arange(envs)[::-1]) // envs
