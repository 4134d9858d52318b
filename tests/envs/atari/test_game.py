import gymnasium as gym
import numpy as np
import pytest

from rlgrad import make_config
from rlgrad.envs import Atari

UP, DOWN, FIRE = 2, 3, 1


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


def test_a_game_is_truncated_at_max_frames():
    env = Atari("pong", max_frames=40, noop_max=0)
    env.reset(seed=0)
    assert [result[2:4] for result in play(env, [0] * 50)] == [(False, False)] * 9 + [(False, True)]


def test_games_start_after_1_to_30_idle_frames():
    env = Atari("pong")
    env.reset(seed=0)
    idle = set()
    for _ in range(150):
        env.reset()
        idle.add(env._ale.getEpisodeFrameNumber())
    assert idle == set(range(1, 31))


def test_sticky_actions_repeat_the_last_one_with_the_stated_chance():
    env = Atari("pong", frame_skip=1, sticky_actions=0.25, max_pool=False, resize="nearest")
    env.reset(seed=0)
    stuck = 0
    for _ in range(2000):
        wanted = DOWN if env._held_action == env._actions[UP] else UP
        env.step(wanted)
        stuck += env._held_action != env._actions[wanted]
    assert stuck / 2000 == pytest.approx(0.25, abs=0.03)


def test_a_subset_of_actions_plays_like_the_same_actions_of_the_whole_set():
    whole = Atari("pong", sticky_actions=0.9)
    subset = Atari("pong", sticky_actions=0.9, actions=("LEFT", "RIGHT"))
    whole.reset(seed=0)
    subset.reset(seed=0)
    assert subset.action_space.n == 2
    for action in np.random.default_rng(0).integers(2, size=100):
        assert np.array_equal(subset.step(action)[0], whole.step([DOWN, UP][action])[0])


def test_cropping_keeps_the_named_rows():
    whole = Atari("pong", frame_size=(210, 160))
    cropped = Atari("pong", frame_size=(80, 80), crop_rows=(34, 194), resize="nearest")
    assert np.array_equal(cropped.reset(seed=0)[0], whole.reset(seed=0)[0][:, 34:194:2, ::2])


def test_a_range_of_frame_skips_is_drawn_evenly():
    env = Atari("pong", frame_skip=(2, 4), noop_max=0)
    env.reset(seed=0)
    frames = [env._ale.getEpisodeFrameNumber() for _ in play(env, [0] * 600)]
    assert np.bincount(np.diff(frames)) / 600 == pytest.approx([0, 0, *[1 / 3] * 3], abs=0.06)


def test_the_classic_preprocessing_of_gymnasiums_colour_frames():
    ours = make_config("experiment=pong_reward_scaling").env.options
    ours = Atari(**ours | {"frame_skip": 1, "sticky_actions": 0})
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
