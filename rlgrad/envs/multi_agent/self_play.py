"""A game for two as a plain environment, in which the other player is part of the world."""

import copy
import zlib
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from rlgrad.envs.factory import shared_interface
from rlgrad.envs.masks import find_mask, flat_mask
from rlgrad.envs.spaces import Packing, as_plain, as_typed, choice_counts
from rlgrad.errors import EnvFaultError, InputError, NotRestorableError

_MOST_EMPTY_GAMES = 100  # in a row, which end before the agent's first move


class Opponents(Protocol):
    def choose(self, random: np.random.Generator) -> int | None:
        """Who plays the next game. None moves at random."""

    def move(self, who: int, obs: Any, info: Any, memory: Any) -> tuple[Any, Any]:
        """An action, and what that player then remembers. Its memory starts as None."""


class SelfPlayEnv(gym.Env[Any, Any]):
    """The agent takes either seat of a PettingZoo `AECEnv` by chance, or the `seat` in the options.

    The last step's `info` has `won`, `lost` and `seat`.
    """

    _paid: float  # what the agent has been handed of its total

    def __init__(self, game: Any, name: str, opponents: Opponents | None, options: Any) -> None:
        if len(game.possible_agents) != 2:
            raise InputError(
                f"Self-play is for two players, and {name} has {len(game.possible_agents)}. "
                "For agents that share a policy, give its ParallelEnv, without env.self_play."
            )
        interface = shared_interface(game, name)
        self.observation_space = interface.observation_space
        self.action_space = copy.deepcopy(interface.action_space)
        self.game, self.opponents, self._options = game, opponents, options
        self.metadata = getattr(game, "metadata", {})
        self.render_mode = getattr(game, "render_mode", None)
        self._packing = Packing(self.observation_space)
        if options.get("seat") not in (None, 0, 1):
            raise InputError(f"reset_options.seat={options['seat']}: should be 0 or 1.")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        random, options = self.np_random, dict(self._options if options is None else options)
        seat = options.pop("seat", None)
        for _ in range(_MOST_EMPTY_GAMES):
            self._begin(
                seed=int(random.integers(2**31)),
                seat=int(random.integers(2)) if seat is None else seat,
                who=self.opponents.choose(random) if self.opponents else None,
                options=options,
            )
            obs, terminated, truncated, info = self._until_own_turn()
            if not (terminated or truncated):
                return obs, info
        raise EnvFaultError("its games end before one of the players has moved")

    def step(self, action: Any) -> Any:
        self._move(action)
        obs, terminated, truncated, info = self._until_own_turn()
        own, other = self._totals if self._start["seat"] == 0 else self._totals[::-1]
        reward, self._paid = own - self._paid, own
        if terminated or truncated:
            info = {**info, "won": own > other, "lost": own < other, "seat": self._start["seat"]}
        return obs, reward, terminated, truncated, info

    def _begin(self, **start: Any) -> None:
        self._start, self._memory, self._totals, self._paid = start, None, [0.0, 0.0], 0.0
        self._moves: list[Any] = []
        self.game.reset(seed=start["seed"], options=copy.deepcopy(start["options"]) or None)

    def _move(self, action: Any) -> None:
        self._moves.append(None if action is None else as_plain(action))
        self.game.step(action)
        for seat, name in enumerate(self.game.possible_agents if action is not None else ()):
            self._totals[seat] += float(self.game.rewards.get(name, 0))

    def _until_own_turn(self) -> Any:
        game, seat, who = self.game, self._start["seat"], self._start["who"]
        while game.agent_selection != game.possible_agents[seat]:
            obs, _, terminated, truncated, info = game.last()
            if terminated or truncated:
                action = None
            elif who is None or self.opponents is None:
                action = self._at_random(find_mask(obs, info))
            else:
                action, self._memory = self.opponents.move(who, obs, info, self._memory)
            self._move(action)
        obs, _, terminated, truncated, info = game.last()
        return obs, terminated, truncated, info

    def _at_random(self, mask: Any) -> Any:
        space = self.action_space
        space.seed(int(self.np_random.integers(2**31)))
        if isinstance(space, Discrete) and mask is not None:
            return space.sample(flat_mask(mask, choice_counts(space)).astype(np.int8))
        return space.sample(mask)

    def state_dict(self) -> dict[str, Any]:
        memory = None if self._memory is None else self._memory.clone()
        played = {"moves": list(self._moves), "paid": self._paid, "outcome": self._outcome()}
        return {"start": self._start, "memory": memory, **played}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._begin(**state["start"])
        try:
            for move in state["moves"]:
                self._move(None if move is None else as_typed(move, self.action_space))
        except (AssertionError, ValueError):  # such as a move that is now illegal
            raise NotRestorableError from None
        if self._outcome() != state["outcome"]:
            raise NotRestorableError
        self._memory, self._paid = state["memory"], state["paid"]

    def _outcome(self) -> list[Any]:
        return [zlib.crc32(self._packing.pack(self.game.last()[0]).tobytes()), *self._totals]

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()
