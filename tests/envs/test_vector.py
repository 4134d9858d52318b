import os
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from rlgrad import TrainingError
from rlgrad.envs import Atari, make_gym
from rlgrad.envs.host import snapshot
from rlgrad.envs.host.subproc import SubprocEnvs
from tests.toy_envs import Counter, Faulty

FIELDS = ["obs", "reward", "terminated", "truncated", "return_ends", "score", "length"]


def trace(envs, steps):
    rng = np.random.default_rng(0)
    shape = (envs.num_envs, *envs.action_space.shape)
    results = (envs.step(rng.integers(2, size=shape)) for _ in range(steps))
    return [[result[field].tobytes() for field in FIELDS] for result in results]


@pytest.mark.parametrize(
    ("ending", "flags"),
    [("terminated", (True, False)), ("truncated", (False, True)), ("both", (True, False))],
)
def test_an_episode_resets_in_its_last_step_and_termination_wins(ending, flags):
    envs = SubprocEnvs(partial(Counter, length=2, ending=ending), [0])
    envs.step([0])
    (step,) = envs.step([0])
    assert (step["terminated"], step["truncated"]) == flags
    assert (step["final_obs"].item(), step["obs"].item()) == (2, 0)


def test_an_inactive_slot_stands_still():
    envs = SubprocEnvs(Counter, [0, 1])
    envs.step([0, 0])
    steps = envs.step([0, 0], np.array([True, False]))
    assert steps["obs"].flatten().tolist() == [2, 1]
    assert steps["reward"].tolist() == [1, 0]


def test_results_do_not_depend_on_the_number_of_processes():
    traces = []
    for processes in (1, 2, 9):
        with closing(SubprocEnvs(partial(make_gym, "CartPole-v1"), [4, 5, 6], processes)) as envs:
            traces.append(trace(envs, 100))
    assert traces[0] == traces[1] == traces[2]


@pytest.mark.parametrize(
    "make_env",
    [
        partial(make_gym, "CartPole-v1"),
        partial(make_gym, "Pendulum-v1"),
        partial(Atari, "pong", sticky_actions=0.25, max_frames=700),
        partial(Atari, "breakout", sticky_actions=0.25),
    ],
    ids=lambda factory: factory.args[0],
)
def test_restored_environments_go_on_exactly_across_episode_ends(make_env):
    with closing(SubprocEnvs(make_env, [0, 1, 2])) as envs:
        trace(envs, 230)
        state = envs.state_dict()
        expected = trace(envs, 250)
    with closing(SubprocEnvs(make_env, [7, 8, 9], processes=2)) as envs:
        assert envs.load_state_dict(state) == []
        assert trace(envs, 250) == expected


def test_an_episode_too_long_to_replay_restarts(monkeypatch):
    monkeypatch.setattr(snapshot, "_MOST_ACTIONS_KEPT", 3)
    envs = SubprocEnvs(partial(Counter, length=100), [0])
    trace(envs, 4)
    assert envs.load_state_dict(envs.state_dict()) == [0]
    assert envs.step([0])["length"].item() == 1


def test_only_the_emulator_whose_state_is_refused_restarts():
    with closing(SubprocEnvs(partial(Atari, "pong"), [0, 1], processes=2)) as envs:
        trace(envs, 3)
        state = envs.state_dict()
        state[1]["env"]["emulator"] = b"from another version"
        assert envs.load_state_dict(state) == [1]
        assert envs.step([0, 0])["length"].tolist() == [4, 1]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [("raise", RuntimeError, r"(?s)toy_envs.py.*own bug"), ("exit", TrainingError, "exit code 7")],
)
def test_a_failing_worker_is_reported(fault, error, message):
    envs = SubprocEnvs(partial(Faulty, fault, spared_pid=os.getpid()), [0, 1], processes=2)
    with closing(envs), pytest.raises(error, match=message):
        trace(envs, 50)


def test_an_environment_in_a_worker_may_print(capfd):
    with closing(SubprocEnvs(partial(Faulty, "print", os.getpid()), [0, 1], processes=2)) as envs:
        trace(envs, 50)
        assert envs.steps["length"].tolist() == [50, 50]
    assert "chatter" in capfd.readouterr().err
