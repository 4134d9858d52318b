"""Atari games: the rules in `game.py`, and the way from screen to observation in the rest."""

from rlgrad.envs.atari.game import Atari

__all__ = ["Atari"]
