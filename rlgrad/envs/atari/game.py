"""Atari games as stacks of small grey frames, on the emulator's own interface."""

from statistics import fmean
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms
from gymnasium.envs.registration import EnvSpec

from rlgrad.config.types import Count, CountOrZero, Fraction, Shade, State
from rlgrad.envs.atari.preprocessing import Camera, Channel, FrameStack, Observation
from rlgrad.errors import InputError, NotRestorableError, suggest

_FRAMES_PER_SECOND = 60
_TARGET_SCORES = {"pong": 18.0}
_MAX_GAINS = {"pong": 21.0}
# ale-py bundles these, but they need two players: loading one ends the process.
_MULTIPLAYER_GAMES = {"combat", "joust", "maze_craze", "warlords"}


class Atari(gym.Env[Observation, int]):
    """One game. An episode is a whole game and rewards are raw.

    `info["return_ends"]` marks a lost life or a scored point as the end of the return, if
    `return_ends_at` asks for that. The game itself goes on.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        game: str,  # as ale-py names it, such as space_invaders
        *,
        frame_skip: Count | tuple[Count, Count] = 4,  # frames for each step; [2, 4] draws 2 to 4
        sticky_actions: Fraction = 0.0,  # the probability that a frame repeats the last action
        noop_max: CountOrZero = 30,  # a game starts with 1 to this many idle frames
        max_frames: Count = 108_000,  # a game is cut off after 30 minutes of play
        # Where a return ends, although the game goes on.
        return_ends_at: Literal["game", "life", "point"] = "game",
        actions: tuple[str, ...] | None = None,  # such as [NOOP, RIGHT]; null: the game's
        # From the screen to the observation, in this order:
        channel: Channel = "grey",  # the one that is kept of the screen's colours
        max_pool: bool = True,  # of the last two frames of a step
        crop_rows: tuple[CountOrZero, Count] | None = None,  # [first, end); null: all
        frame_size: tuple[Count, Count] = (84, 84),  # height, width
        # Area: each pixel is the mean of those that it covers.
        resize: Literal["area", "nearest"] = "area",
        erase_shades: tuple[Shade, ...] = (),  # these become 0
        binarize: bool = False,  # every other shade becomes 255
        frame_difference: bool = False,  # each frame minus the one before, in [-1, 1]
        frame_stack: Count = 4,
        render_mode: Literal["rgb_array"] | None = None,
    ) -> None:
        # For the spec, from which Gymnasium's tools make further instances.
        arguments = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        self._ale = _load(game)
        self._new_console = self._ale.cloneState(include_rng=True)
        self._actions = self._ale.getMinimalActionSet() if actions is None else _named(actions)
        self._skips = (frame_skip, frame_skip) if isinstance(frame_skip, int) else frame_skip
        if self._skips[0] > self._skips[1]:
            raise InputError(f"env.frame_skip={list(self._skips)} should be [fewest,most].")
        self._sticky_actions = sticky_actions
        self._max_pool = max_pool
        self._noop_max = noop_max
        self._max_frames = max_frames
        self._return_ends_at = return_ends_at
        self._camera = Camera(
            self._ale, channel, crop_rows, frame_size, resize, erase_shades, binarize
        )
        self._stack = FrameStack(frame_stack, frame_size, frame_difference)
        self._held_action = Action.NOOP

        self.observation_space = self._stack.space
        self.action_space = gym.spaces.Discrete(len(self._actions))  # type: ignore[assignment]
        self.spec = EnvSpec(game, "rlgrad.envs:Atari", _TARGET_SCORES.get(game), kwargs=arguments)
        self.joystick_actions = self.get_action_meanings()
        self.max_gain = _MAX_GAINS.get(game)
        self.render_mode = render_mode
        fps = _FRAMES_PER_SECOND / fmean(self._skips)
        self.metadata = self.metadata | {"render_fps": fps}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start a game. With a seed, it starts on a console that is as good as new."""
        if seed is not None and self._np_random is not None:
            # A console keeps some memory through a reset, so only a new one repeats a seed.
            self._ale.restoreState(self._new_console)
        super().reset(seed=seed)
        self._ale.reset_game()
        self._held_action = Action.NOOP
        noops = self.np_random.integers(1, self._noop_max + 1) if self._noop_max else 0
        for _ in range(noops):
            self._ale.act(Action.NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        return self._stack.fill(self._camera.frame()), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Hold the action for a step's frames."""
        ale = self._ale
        lives = self._ale.lives()
        reward = 0
        fewest, most = self._skips
        frames = most if fewest == most else int(self.np_random.integers(fewest, most + 1))
        for frames_left in range(frames, 0, -1):
            # Drawn here because the emulator's own sticky actions do not survive a restore.
            if not self._sticky_actions or self.np_random.random() >= self._sticky_actions:
                self._held_action = self._actions[action]
            if self._max_pool and frames_left == 1 and frames > 1:
                self._camera.hold()
            reward += ale.act(self._held_action)

        obs = self._stack.push(self._camera.frame())
        ended = {"game": False, "life": ale.lives() < lives, "point": reward != 0}
        info = {"return_ends": ended[self._return_ends_at]}
        truncated = ale.getEpisodeFrameNumber() >= self._max_frames
        return obs, float(reward), ale.game_over(), truncated, info

    def get_action_meanings(self) -> list[str]:
        """Return the name of each action."""
        return [action.name for action in self._actions]

    def render(self) -> Any:
        """Return the screen, in colour."""
        return self._ale.getScreenRGB()

    def state_dict(self) -> State:
        """Return the state of the emulator, the frames and the RNG."""
        return {
            "emulator": self._ale.cloneState(include_rng=True).serialize(),
            "stack": self._stack.frames.tobytes(),
            "held_action": self._held_action.value,
            "random": self.np_random.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        """Restore that state. Raises `NotRestorableError` if the emulator refuses it."""
        try:
            self._ale.restoreState(ALEState(state["emulator"]))
        except (RuntimeError, SystemError):  # such as a state from another version of ale-py
            raise NotRestorableError from None
        self._stack.frames.ravel()[:] = np.frombuffer(state["stack"], np.uint8)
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
    return [Action.__members__[name] for name in names]


def _load(game: str) -> ALEInterface:
    games = set(roms.get_all_rom_ids()) - _MULTIPLAYER_GAMES
    if game not in games:
        raise InputError(f"env.game={game} is no single-player Atari game. {suggest(game, games)}")
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)  # the default is the clock; random numbers come from `np_random`
    ale.loadROM(str(roms.get_rom_path(game)))
    return ale
