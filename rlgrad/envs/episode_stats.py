"""Finished episodes, and playing a set number of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Episode(NamedTuple):
    step: int  # the run's step count when it ended
    score: float  # raw, of the whole episode
    length: float
    info: Mapping[str, float] = {}  # what `env.log_info` chose
    weight: int = 1  # more, if this is the mean of several


def as_episodes(
    results: Sequence[tuple[NDArray[Any], ...]], info_keys: Sequence[str], most: int | None = None
) -> list[Episode]:
    """From arrays of steps, scores, lengths and infos. Beyond `most`, neighbours are averaged."""
    if not results:
        return []
    steps, scores, lengths, infos = map(np.concatenate, zip(*results, strict=True))
    counts = np.ones(len(steps), int)
    if most and len(steps) > most:
        edges = np.linspace(0, len(steps), most + 1).astype(int)
        starts, counts, steps = edges[:-1], np.diff(edges), steps[edges[1:] - 1]
        scores, lengths = (np.add.reduceat(x, starts) / counts for x in (scores, lengths))
        given = np.add.reduceat(~np.isnan(infos), starts, dtype=int)
        infos = np.add.reduceat(np.nan_to_num(infos), starts) / np.where(given, given, np.nan)
    columns = (array.tolist() for array in (steps, scores, lengths, infos, counts))
    return [
        Episode(step, score, length, dict(zip(info_keys, info, strict=True)), count)
        for step, score, length, info, count in zip(*columns, strict=True)
    ]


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
