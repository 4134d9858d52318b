import os
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch

from rlgrad import TrainingError
from rlgrad.envs import Atari, make_gym
from rlgrad.envs.host import autoreset
from tests.helpers import plain_envs
from tests.toy_envs import Counter, Faulty


def trace(envs, steps):
    rng, results = np.random.default_rng(0), []
    for _ in range(steps):
        actions = rng.integers(2, size=(envs.num_envs, *envs.spaces.action_space.shape))
        step = envs.step(torch.from_numpy(actions))
        results.append([tensor.numpy().tobytes() for tensor in (envs.observe(), *step)])
    return results


def lengths(envs):
    return [state["length"] for state in envs.state_dict()]


@pytest.mark.parametrize(
    ("ending", "flags"),
    [("terminated", (True, False)), ("truncated", (False, True)), ("both", (True, False))],
)
def test_an_episode_resets_in_its_last_step_and_termination_wins(ending, flags):
    envs = plain_envs(partial(Counter, length=2, ending=ending), [0])
    envs.step(torch.tensor([0]))
    step = envs.step(torch.tensor([0]))
    assert (step.terminated.item(), step.truncated.item()) == flags
    assert (envs.final_obs[0].item(), envs.observe().item()) == (2, 0)


def test_an_inactive_slot_stands_still():
    envs = plain_envs(Counter, [0, 1])
    envs.step(torch.tensor([0, 0]))
    step = envs.step(torch.tensor([0, 0]), torch.tensor([True, False]))
    assert envs.observe().flatten().tolist() == [2, 1]
    assert step.reward.tolist() == [1, 0]


def test_results_do_not_depend_on_the_number_of_processes():
    traces = []
    for processes in (1, 2, 9):
        with closing(plain_envs(partial(make_gym, "CartPole-v1"), [4, 5, 6], processes)) as envs:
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
    with closing(plain_envs(make_env, [0, 1, 2])) as envs:
        trace(envs, 230)
        state = envs.state_dict()
        expected = trace(envs, 250)
    with closing(plain_envs(make_env, [7, 8, 9], processes=2)) as envs:
        assert envs.load_state_dict(state) == []
        assert trace(envs, 250) == expected


def test_an_episode_too_long_to_replay_restarts(monkeypatch):
    monkeypatch.setattr(autoreset, "_MAX_ACTIONS_KEPT", 3)
    envs = plain_envs(partial(Counter, length=100), [0])
    trace(envs, 4)
    assert envs.load_state_dict(envs.state_dict()) == [0]
    assert lengths(envs) == [0]


def test_only_the_emulator_whose_state_is_refused_restarts():
    with closing(plain_envs(partial(Atari, "pong"), [0, 1], processes=2)) as envs:
        trace(envs, 3)
        state = envs.state_dict()
        state[1]["env"]["emulator"] = b"from another version"
        assert envs.load_state_dict(state) == [1]
        assert lengths(envs) == [3, 0]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [("raise", RuntimeError, r"(?s)toy_envs.py.*own bug"), ("exit", TrainingError, "exit code 7")],
)
def test_a_failing_worker_is_reported(fault, error, message):
    envs = plain_envs(partial(Faulty, fault, spared_pid=os.getpid()), [0, 1], processes=2)
    with closing(envs), pytest.raises(error, match=message):
        trace(envs, 50)


def test_an_environment_in_a_worker_may_print(capfd):
    with closing(plain_envs(partial(Faulty, "print", os.getpid()), [0, 1], processes=2)) as envs:
        trace(envs, 50)
        assert lengths(envs) == [50, 50]
    assert "chatter" in capfd.readouterr().err
