"""A turn-based game as a plain environment, in which the other players are part of the world."""

import copy
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch

from rlgrad.config.types import State
from rlgrad.envs.conversion import as_plain, as_typed, checksum
from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.factory import shared_spaces
from rlgrad.envs.host.replay import replay
from rlgrad.envs.masks import find_mask, flat_mask
from rlgrad.envs.random_actions import RandomActions
from rlgrad.envs.spaces import choice_counts
from rlgrad.envs.validation import observed_array
from rlgrad.errors import EnvFaultError, InputError

_MAX_EMPTY_GAMES = 100  # in a row, which end before the agent's first move
_ENOUGH_GAMES, _ENOUGH_MOVES = 30, 1000  # of random play, to see whether the players cooperate
_MAX_GAMES = 2000
_MAX_MOVES = 50_000


class Opponents(Protocol):
    """The players in the other seats."""

    def choose(self, rng: np.random.Generator, is_cooperative: bool) -> int | None:
        """Return who takes the other seats in the next game. None moves at random."""

    def move(self, who: int, obs: Any, info: Any, memory: Any) -> tuple[Any, Any]:
        """Return an action, and what that player then remembers. Its memory starts as None."""


class SelfPlayEnv(gym.Env[Any, Any]):
    """A PettingZoo `AECEnv` as seen from a random seat, or from the `seat` in the options.

    The last step's `info` has `won`, `lost` and `seat`.
    """

    _paid: float  # what the agent has been handed of its total

    def __init__(
        self,
        game: Any,
        name: str,
        opponents: Opponents | None,
        options: Any,
        is_cooperative: bool | None,
    ) -> None:
        spaces = shared_spaces(game, name)
        self.observation_space = spaces.observation_space
        self.action_space = copy.deepcopy(spaces.action_space)
        self.metadata = getattr(game, "metadata", {})
        self.render_mode = getattr(game, "render_mode", None)
        self.game = game
        self.opponents = opponents
        self._options = options
        self._seats = list(game.possible_agents)
        self._converter = SpaceConverter(spaces)
        self._random_actions = RandomActions(spaces.action_space)
        if options.get("seat") not in (None, *range(len(self._seats))):
            raise InputError(
                f"reset_options.seat={options['seat']}: should be 0 to {len(self._seats) - 1}."
            )
        self.is_cooperative = self._cooperates(name) if is_cooperative is None else is_cooperative

    def _cooperates(self, name: str) -> bool:
        """Whether the players' returns rise and fall together in random games.

        They do unless the variance of their sum is below the sum of their variances.
        """
        self.np_random = np.random.default_rng(0)
        options = {key: value for key, value in self._options.items() if key != "seat"}
        returns: list[list[float]] = []
        moves = 0
        while len(returns) < _MAX_GAMES and moves < _MAX_MOVES:
            self._begin(seed=len(returns), seat=None, who=None, options=options)
            while self.game.agents and len(self._moves) < _MAX_MOVES:
                self._move_for_other()
            returns.append(self._totals)
            moves += len(self._moves)
            is_enough = len(returns) >= _ENOUGH_GAMES or moves >= _ENOUGH_MOVES
            if is_enough and np.ptp(returns, axis=0).any():
                return bool(np.sum(returns, 1).var() >= np.var(returns, 0).sum())
        raise InputError(
            f"Every random game of {name} paid the same, which does not show whether its players "
            "are partners or opponents. Add env.cooperative=true or env.cooperative=false."
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Begin a game, and play the others' moves up to the agent's first turn."""
        super().reset(seed=seed)
        rng = self.np_random
        options = dict(self._options if options is None else options)
        seat = options.pop("seat", None)
        for _ in range(_MAX_EMPTY_GAMES):
            self._begin(
                seed=int(rng.integers(2**31)),
                seat=int(rng.integers(len(self._seats))) if seat is None else seat,
                who=self.opponents and self.opponents.choose(rng, self.is_cooperative),
                options=options,
            )
            obs, terminated, truncated, info = self._until_own_turn()
            if not (terminated or truncated):
                return obs, info
        raise EnvFaultError("its games end before one of the players has moved")

    def step(self, action: Any) -> Any:
        """Make the agent's move, and the others' up to its next turn."""
        self._move(action)
        obs, terminated, truncated, info = self._until_own_turn()
        seat = self._start["seat"]
        own = self._totals[seat]
        reward = own - self._paid
        self._paid = own
        if terminated or truncated:
            best_other = np.delete(self._totals, seat).max(initial=-np.inf)
            info = {**info, "won": own > best_other, "lost": own < best_other, "seat": seat}
        return obs, reward, terminated, truncated, info

    def _begin(self, **start: Any) -> None:
        self._start = start
        self._memories: list[Any] = [None] * len(self._seats)
        self._totals = [0.0] * len(self._seats)
        self._paid = 0.0
        self._moves: list[Any] = []
        self.game.reset(seed=start["seed"], options=copy.deepcopy(start["options"]) or None)

    def _move(self, action: Any) -> None:
        """An action of None takes a player whose episode has ended out of the game."""
        self._moves.append(as_plain(action))
        self.game.step(action)
        if action is not None:
            for seat, name in enumerate(self._seats):
                self._totals[seat] += float(self.game.rewards.get(name, 0))

    def _until_own_turn(self) -> Any:
        """An agent that is out waits for the game's end, since it may still be paid."""
        game = self.game
        own = self._seats[self._start["seat"]]
        result = None
        while game.agents:
            if game.agent_selection == own:
                obs, _, terminated, truncated, info = game.last()
                result = obs, terminated, truncated, info
                if not (terminated or truncated):
                    return result
            self._move_for_other()
        if result is None:
            raise EnvFaultError(f"its agent {own!r} left the game with no last turn")
        return result

    def _move_for_other(self) -> None:
        obs, _, terminated, truncated, info = self.game.last()
        who = self._start["who"]
        if terminated or truncated:
            action = None
        elif who is None or self.opponents is None:
            mask = np.zeros(0, bool)
            if choice_counts(self.action_space).size:
                mask = flat_mask(find_mask(obs, info), self.action_space)
            actions = self._random_actions(torch.from_numpy(mask)[None], self.np_random)
            (action,) = self._converter.env_actions(actions)
        else:
            seat = self._seats.index(self.game.agent_selection)
            action, self._memories[seat] = self.opponents.move(who, obs, info, self._memories[seat])
        self._move(action)

    def state_dict(self) -> State:
        """Return how the current game began, and its moves."""
        return {
            "start": self._start,
            "memories": copy.deepcopy(self._memories),
            "moves": list(self._moves),
            "paid": self._paid,
            "outcome": self._outcome(),
        }

    def load_state_dict(self, state: State) -> None:
        """Replay that game. Raises `NotRestorableError` if it goes another way."""

        def play(move: Any) -> bool:
            self._move(None if move is None else as_typed(move, self.action_space))
            return bool(self.game.agents)

        self._begin(**state["start"])
        replay(state["moves"], play, state["outcome"], self._outcome)
        self._memories = state["memories"]
        self._paid = state["paid"]

    def _outcome(self) -> State:
        obs = self.game.last()[0]
        seen = checksum([observed_array(obs, part) for part in self._converter.parts])
        return {"obs": seen, "totals": list(self._totals)}

    def render(self) -> Any:
        """Return the game's picture."""
        return self.game.render()

    def close(self) -> None:
        """Close the game."""
        self.game.close()
