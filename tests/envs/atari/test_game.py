from itertools import pairwise
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from ale_py import Action
from gymnasium.utils.env_checker import check_env

from rlgrad import make_config
from rlgrad.envs import Atari

UP, DOWN, FIRE = 2, 3, 1
BALL, PADDLE = 236, 147  # their shades of grey


def play(env, actions):
    """Each step's results, up to the end of the game."""
    for action in actions:
        result = env.step(action)
        yield result
        if result[2] or result[3]:
            return


@pytest.mark.parametrize("game", ["Pong", "Breakout"])
def test_a_whole_game_matches_gymnasiums_preprocessing(game):
    ours = Atari(game.lower(), noop_max=0)
    theirs = gym.wrappers.AtariPreprocessing(gym.make(f"{game}NoFrameskip-v4"), noop_max=0)
    ours.reset(seed=0)
    theirs.reset(seed=0)
    actions = np.random.default_rng(0).integers(ours.action_space.n, size=3000)
    previous = None
    for (obs, reward, over, *_), expected in zip(
        play(ours, actions), play(theirs, actions), strict=True
    ):
        assert (reward, over) == expected[1:3]
        if not over:  # Gymnasium does not look at the screen in a game's last step
            assert np.abs(obs[-1].astype(int) - expected[0]).max() <= 1
        if previous is not None:
            assert np.array_equal(obs[:-1], previous[1:])
        previous = obs
    assert over


@pytest.mark.parametrize(
    ("game", "ends_at", "ends"),
    [("pong", "point", 21), ("pong", "game", 0), ("breakout", "life", 5)],
)
def test_returns_end_without_ending_the_game(game, ends_at, ends):
    env = Atari(game, return_ends_at=ends_at)
    env.reset(seed=0)
    results = list(play(env, [FIRE] * 5000))
    assert results[-1][2]
    assert sum(info["return_ends"] for *_, info in results) == ends


@pytest.mark.parametrize("game", ["beam_rider", "hangman"])
def test_one_seed_gives_one_game_however_much_was_played_before(game):
    env, games = Atari(game, frame_stack=1), []
    for _ in range(2):
        env.reset(seed=3)
        games.append([obs.tobytes() for obs, *_ in play(env, [1, 2] * 30)])
    assert games[0] == games[1]


def test_it_passes_gymnasiums_own_check():
    check_env(Atari("freeway", frame_stack=1))


def test_a_game_is_truncated_at_max_frames():
    env = Atari("pong", max_frames=40, noop_max=0)
    env.reset(seed=0)
    assert [result[2:4] for result in play(env, [0] * 50)] == [(False, False)] * 9 + [(False, True)]


def frames_until_the_ball(env):
    """Pong serves at a fixed frame, so this shows from outside how many have gone before."""
    return next(n for n in range(1, 99) if (env.step(0)[0][-1, 35:194] == BALL).any())


def test_games_start_after_1_to_30_idle_frames():
    options = {"frame_skip": 1, "frame_size": (210, 160), "resize": "nearest", "frame_stack": 1}
    prompt, env = Atari("pong", noop_max=0, **options), Atari("pong", **options)
    prompt.reset(seed=0)
    serve, idle = frames_until_the_ball(prompt), set()
    env.reset(seed=0)
    for _ in range(150):
        env.reset()
        idle.add(serve - frames_until_the_ball(env))
    assert idle == set(range(1, 31))


def test_sticky_actions_reach_the_emulator_with_the_stated_chance():
    env = Atari("pong", frame_skip=1, sticky_actions=0.25, max_pool=False, resize="nearest")
    env.reset(seed=0)
    env._ale = emulator = mock.Mock(wraps=env._ale)
    played = [Action.NOOP]
    for _ in range(2000):
        env.step(DOWN if played[-1] == Action.RIGHT else UP)  # always another than the last
        played.append(emulator.act.call_args.args[0])
    assert np.mean([a == b for a, b in pairwise(played)]) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(("action", "direction"), [(0, 1), (1, -1)])
def test_a_subset_of_actions_keeps_their_order_and_meaning(action, direction):
    env = Atari("pong", actions=("LEFT", "RIGHT"), frame_size=(210, 160), noop_max=0)
    env.reset(seed=0)
    first, *_, last = (np.argmax(obs[-1, :, 141] == PADDLE) for obs, *_ in play(env, [action] * 3))
    assert (env.action_space.n, np.sign(last - first)) == (2, direction)


def test_cropping_keeps_the_named_rows():
    cropped = {"frame_size": (80, 80), "crop_rows": (34, 194), "resize": "nearest"}
    env = Atari("pong", max_pool=False, noop_max=0, **cropped)
    theirs = gym.make("PongNoFrameskip-v4", obs_type="grayscale", frameskip=4)
    env.reset(seed=0)
    theirs.reset(seed=0)
    for (obs, *_), (screen, *_) in zip(play(env, [0] * 30), play(theirs, [0] * 30), strict=True):
        assert np.array_equal(obs[-1], screen[34:194:2, ::2])
    assert BALL in obs


def test_a_range_of_frame_skips_is_drawn_evenly():
    env = Atari("pong", frame_skip=(2, 4), noop_max=0)
    env.reset(seed=0)
    frames = [env._ale.getEpisodeFrameNumber() for _ in play(env, [0] * 600)]
    assert np.bincount(np.diff(frames)) / 600 == pytest.approx([0, 0, *[1 / 3] * 3], abs=0.06)


def test_the_classic_preprocessing_of_gymnasiums_colour_frames():
    env = make_config("experiment=pong_reward_scaling").env
    ours = Atari(
        frame_stack=env.frame_stack, **env.options | {"frame_skip": 1, "sticky_actions": 0}
    )
    theirs = gym.make("PongNoFrameskip-v4")

    def lit(screen):
        return ~np.isin(screen[35:195:2, ::2, 0], [0, 109, 144]) * 1.0

    assert not ours.reset(seed=0)[0].any()
    before, values = lit(theirs.reset(seed=0)[0]), set()
    for action in np.random.default_rng(0).integers(6, size=200):
        obs, now = ours.step(action)[0], lit(theirs.step(action)[0])
        assert ours.observation_space.contains(obs)
        assert np.array_equal(obs[0], now - before)
        before, values = now, values | set(obs.flat)
    assert values == {-1, 0, 1}


@pytest.mark.parametrize("game", ["assault", "beam_rider"])
def test_a_seed_repeats_a_game_on_a_used_console_without_loading_it_again(game, monkeypatch):
    def memory_after(seed):
        env.reset(seed=seed)
        for step in range(25):
            env.step(step % env.action_space.n)
        return env._ale.getRAM().tobytes()

    env = Atari(game)
    monkeypatch.delattr("ale_py.roms.get_rom_path")
    first, again, other = map(memory_after, (1, 1, 2))
    assert first == again != other
