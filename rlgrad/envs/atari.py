"""Atari games as stacks of small grey frames, on the emulator's own interface."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms
from gymnasium.envs.registration import EnvSpec

from rlgrad.envs.frames import AreaResize, Frame, NearestResize
from rlgrad.errors import InputError, suggest
from rlgrad.options import Count, CountOrZero, Fraction

_TARGET_SCORES = {"pong": 18.0}
# ale-py bundles these, but they need two players: loading one ends the process.
_MULTIPLAYER_GAMES = {"combat", "joust", "maze_craze", "warlords"}


class Atari(gym.Env[Frame, int]):
    """One game. An episode is a whole game and rewards are raw.

    `info["return_ends"]` marks a lost life or a scored point as the end of the return, if
    `return_ends_at` asks for that. The game itself goes on.
    """

    def __init__(
        self,
        game: str,
        *,
        actions: tuple[str, ...] | None = None,
        frame_skip: Count = 4,
        sticky_actions: Fraction = 0.0,
        noop_max: CountOrZero = 30,
        max_frames: Count = 108_000,
        return_ends_at: Literal["game", "life", "point"] = "game",
        frame_stack: Count = 4,
        frame_size: tuple[Count, Count] = (84, 84),
        crop_rows: tuple[CountOrZero, Count] | None = None,
        resize: Literal["area", "nearest"] = "area",
        max_pool: bool = True,
    ) -> None:
        self._ale = _load(game)
        self._actions = self._ale.getMinimalActionSet() if actions is None else _named(actions)
        self._frame_skip, self._sticky_actions = frame_skip, sticky_actions
        self._noop_max, self._max_frames = noop_max, max_frames
        self._return_ends_at = return_ends_at
        self._max_pool = max_pool and frame_skip > 1

        height, width = self._ale.getScreenDims()
        top, bottom = crop_rows or (0, height)
        if not top < bottom <= height:
            raise InputError(
                f"env.crop_rows=[{top},{bottom}] should be a rising pair within [0,{height}]."
            )
        self._rows = slice(top, bottom)
        resizer = AreaResize if resize == "area" else NearestResize
        self._resize = resizer((bottom - top, width), frame_size)
        self._screen = np.zeros((height, width), np.uint8)
        self._previous_screen = np.zeros_like(self._screen)
        self._stack = np.zeros((frame_stack, *frame_size), np.uint8)
        self._held_action = Action.NOOP

        self.observation_space = gym.spaces.Box(0, 255, self._stack.shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._actions))  # type: ignore[assignment]
        self.spec = EnvSpec(game, reward_threshold=_TARGET_SCORES.get(game))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        super().reset(seed=seed)
        self._ale.reset_game()
        self._held_action = Action.NOOP
        noops = self.np_random.integers(1, self._noop_max + 1) if self._noop_max else 0
        for _ in range(noops):
            self._ale.act(Action.NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        self._ale.getScreenGrayscale(self._screen)
        self._stack[:] = self._resize(self._screen[self._rows])
        return self._stack.copy(), {}

    def step(self, action: int) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        ale, lives, reward = self._ale, self._ale.lives(), 0
        for frames_left in range(self._frame_skip, 0, -1):
            # Drawn here because the emulator's own sticky actions do not survive a restore.
            if not self._sticky_actions or self.np_random.random() >= self._sticky_actions:
                self._held_action = self._actions[action]
            if self._max_pool and frames_left == 1:
                ale.getScreenGrayscale(self._previous_screen)
            reward += ale.act(self._held_action)

        ale.getScreenGrayscale(self._screen)
        if self._max_pool:  # some games draw a sprite on every second frame only
            np.maximum(self._screen, self._previous_screen, out=self._screen)
        self._stack[:-1] = self._stack[1:]
        self._stack[-1] = self._resize(self._screen[self._rows])

        ended = {"game": False, "life": ale.lives() < lives, "point": reward != 0}
        info = {"return_ends": ended[self._return_ends_at]}
        truncated = ale.getEpisodeFrameNumber() >= self._max_frames
        return self._stack.copy(), float(reward), ale.game_over(), truncated, info

    def state_dict(self) -> dict[str, Any]:
        return {
            "emulator": self._ale.cloneState(include_rng=True).serialize(),
            "stack": self._stack.tobytes(),
            "held_action": self._held_action.value,
            "random": self.np_random.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._ale.restoreState(ALEState(state["emulator"]))
        self._stack[:] = np.frombuffer(state["stack"], np.uint8).reshape(self._stack.shape)
        self._held_action = Action(state["held_action"])
        self.np_random.bit_generator.state = state["random"]


def _named(names: tuple[str, ...]) -> list[Action]:
    if not names:
        raise InputError("env.actions is empty. Give a list such as [NOOP,RIGHT,LEFT], or null.")
    for name in names:
        if name not in Action.__members__:
            raise InputError(
                f"env.actions: '{name}' is no action. {suggest(name, Action.__members__)}"
            )
    return [Action[name] for name in names]


def _load(game: str) -> ALEInterface:
    games = set(roms.get_all_rom_ids()) - _MULTIPLAYER_GAMES
    if game not in games:
        raise InputError(f"env.game={game} is no single-player Atari game. {suggest(game, games)}")
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)  # the default is the clock; chance comes from `np_random`
    ale.loadROM(str(roms.get_rom_path(game)))
    return ale
