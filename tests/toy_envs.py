"""Tiny environments whose right answer is known."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Counter(gym.Env):
    """Observes its step count and pays `reward` a step. It ends after `length` steps."""

    observation_space = Box(0, 1000, (1,))
    action_space = Discrete(2)

    def __init__(self, length=5, reward=1.0, ending="terminated", point_at=None):
        self.length, self.reward, self.ending, self.point_at = length, reward, ending, point_at
        self.buffer = np.zeros(1, np.float32)  # reused on purpose

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[0] = 0
        return self.buffer, {}

    def step(self, action):
        self.buffer[0] += 1
        over = self.buffer[0] == self.length
        terminated = over and self.ending in ("terminated", "both")
        truncated = over and self.ending in ("truncated", "both")
        info = {"return_ends": self.buffer[0] == self.point_at}
        return self.buffer, self.reward, terminated, truncated, info


class ShortOrLong(Counter):
    """Each episode lasts 1 or 50 steps, on the toss of a coin."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 50])
        return result


class RandomPay(Counter):
    """Its score depends on its seed alone."""

    def step(self, action):
        self.reward = self.np_random.random()
        return super().step(action)


class Unrepeatable(Counter):
    """Pays by a count that it keeps across episodes, so replaying one does not restore it."""

    def step(self, action):
        self.reward += 1
        return super().step(action)


class SelfSaving(Unrepeatable):
    def state_dict(self):
        return {"buffer": self.buffer.copy(), "reward": np.float64(self.reward)}

    def load_state_dict(self, state):
        self.buffer, self.reward = state["buffer"], state["reward"]


class SignalsItself(RandomPay):
    """Under submitit, sends a signal in the 30th step of the job's first attempt."""

    def __init__(self, signal_name):
        super().__init__()
        self.number, self.steps = signal.Signals[signal_name], 0

    def step(self, action):
        self.steps += 1
        if self.steps == 30 and "SUBMITIT_FOLDER" in os.environ:
            with suppress(FileExistsError):
                Path(os.environ["SUBMITIT_FOLDER"], self.number.name).touch(exist_ok=False)
                os.kill(os.getpid(), self.number)
        return super().step(action)


class Constant(Counter):
    """Always looks the same, so its value is the worth of paying 1 a step."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), *super().step(action)[1:]


class DelayedMatch(gym.Env):
    """Shows a bit. Naming it pays 1, but only in the step after."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.right = self.np_random.integers(2), None
        return np.array([2 * self.bit - 1, 0], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.right is None:
            self.right = action + 1 == self.bit
            return np.array([0, 2 * self.right - 1], np.float32), 0.0, False, False, {}
        return np.zeros(2, np.float32), float(self.right), True, False, {}


class Bandit(gym.Env):
    """One step, with nothing to see. Action 0 pays 1."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action == 0), True, False, {}


class SmallMDP(gym.Env):
    """Three states, shown one-hot, and chance. Episodes have one to three steps."""

    observation_space = Box(0, 1, (3,))
    action_space = Discrete(2)
    # [state][action] -> (reward, {next state or None for the end: probability})
    RULES = (
        ((1.0, {1: 0.7, None: 0.3}), (0.0, {1: 0.2, 2: 0.8})),
        ((-1.0, {2: 1.0}), (0.5, {2: 0.4, None: 0.6})),
        ((3.0, {None: 1.0}), (-2.0, {None: 1.0})),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return np.eye(3, dtype=np.float32)[0], {}

    def step(self, action):
        reward, chances = self.RULES[self.state][action]
        self.state = list(chances)[int(self.np_random.random() >= next(iter(chances.values())))]
        return np.eye(3, dtype=np.float32)[self.state or 0], reward, self.state is None, False, {}


class Target(gym.Env):
    """Pays most for actions of 0.5. It observes the action it got, and then spoils it."""

    observation_space = Box(-1, 1, (2, 3))

    def __init__(self, bound=1.0):
        self.action_space = Box(-bound, bound, (2, 3))
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros((2, 3), np.float32), {}

    def step(self, action):
        obs, reward = action.copy(), -np.square(action - 0.5).sum()
        action[:] = 99
        self.steps += 1
        return obs, reward, self.steps == 2, False, {}


class Dot(gym.Env):
    """A dot on a grey screen, on the left or the right. Naming its side pays 1."""

    observation_space = Box(0, 255, (2, 42, 42), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        obs = np.full((2, 42, 42), 90, np.uint8)
        row, column = 12 + 4 * self.np_random.integers(4), 8 + 20 * self.side
        obs[:, row : row + 3, column : column + 3] = 230
        return obs, {}

    def step(self, action):
        return np.zeros((2, 42, 42), np.uint8), float(action == self.side), True, False, {}


class Faulty(Counter):
    """Goes wrong in its 40th step. With `spared_pid`, only in processes other than that one."""

    def __init__(self, fault, spared_pid=None):
        super().__init__(length=100)
        self.fault, self.spared_pid = fault, spared_pid

    def step(self, action):
        obs, reward, *rest = super().step(action)
        if obs[0] == 40 and os.getpid() != self.spared_pid:
            if self.fault == "raise":
                raise ZeroDivisionError("the user's own bug")
            if self.fault == "exit":
                os._exit(7)
            if self.fault == "quit":
                raise SystemExit(3)
            if self.fault == "print":
                print("chatter", flush=True)
            if self.fault == "reward":
                reward = float("inf")
            if self.fault == "obs":
                obs = np.array([np.nan], np.float32)
        return obs, reward, *rest


class Killed(Counter):
    """With `dies` of 1, its process is killed in the tenth step, as when memory is short."""

    def __init__(self, dies):
        super().__init__(length=20)
        self.dies = dies

    def step(self, action):
        if self.dies == 1 and self.buffer[0] == 9:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)
