"""Restoring an episode by playing its moves again."""

from collections.abc import Callable, Iterable
from typing import Any

from rlgrad.config.types import State
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.errors import NotRestorableError


def replay(
    moves: Iterable[Any],
    play: Callable[[Any], bool],
    saved_outcome: State,
    outcome: Callable[[], State],
    rng: IsolatedRNG | None = None,
) -> None:
    """Play the moves of an episode that has just begun again, and check where they lead.

    `play` makes one move, and returns whether the episode goes on. Raises `NotRestorableError`
    if it ends early, refuses a move, or has another outcome than was saved.
    """
    for move in moves:
        if rng:
            rng.begin_step()
        try:
            goes_on = play(move)
        except (AssertionError, IndexError, KeyError, ValueError):  # the move is illegal now
            goes_on = False
        if not goes_on:
            raise NotRestorableError
    if not saved_outcome.items() <= outcome().items():
        raise NotRestorableError
