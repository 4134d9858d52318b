"""Small environments as users write them, on which `feature_trials.py` times each library."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

LENGTH = 100  # of an episode


class Tank(gym.Env):
    """Hold a level: a few lines of numpy, with its global generator."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        """Begin with an empty tank and a new goal."""
        super().reset(seed=seed)
        self.level = 0.0
        self.goal = np.random.uniform(-1, 1)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action: Any) -> tuple[Any, ...]:
        """Fill or drain."""
        self.level = 0.95 * self.level + 0.2 * self.flow(action) + 0.01 * np.random.randn()
        self.time += 1
        reward = -abs(self.level - self.goal)
        return self.observe(), reward, False, self.time == LENGTH, self.info()

    def flow(self, action: Any) -> float:
        """Return the inflow that an action stands for."""
        return float(action[0])

    def observe(self) -> np.ndarray:
        """Return the observation."""
        return np.float32([self.level, self.goal, self.time / LENGTH])

    def info(self) -> dict[str, Any]:
        """Return the `info`."""
        return {}


class Valves(Tank):
    """The tank with five settings, of which draining needs something to drain."""

    action_space = gym.spaces.Discrete(5)

    def flow(self, action: Any) -> float:
        """Return the setting's inflow."""
        return (action - 2) / 2

    def info(self) -> dict[str, Any]:
        """Return the allowed settings."""
        can_drain = self.level > -1
        return {"action_mask": np.array([can_drain, can_drain, True, True, True])}


class Camera(Tank):
    """The tank as a picture, with a line for the level and one for the goal."""

    observation_space = gym.spaces.Box(0, 255, (3, 64, 64), np.uint8)

    def observe(self) -> np.ndarray:
        """Return the picture."""
        picture = np.zeros(self.observation_space.shape, np.uint8)
        for channel, height in enumerate((self.level, self.goal)):
            picture[channel, min(63, max(0, int(32 + 16 * height)))] = 255
        return picture


class Tanks:
    """Three agents with a tank each, with PettingZoo's parallel interface."""

    metadata: ClassVar[dict[str, Any]] = {}
    possible_agents = ("a", "b", "c")

    def __init__(self) -> None:
        self.tanks = {name: Tank() for name in self.possible_agents}
        self.unwrapped = self

    def observation_space(self, agent: str) -> gym.Space:
        """Return an agent's space of observations."""
        return Tank.observation_space

    def action_space(self, agent: str) -> gym.Space:
        """Return an agent's space of actions."""
        return Tank.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        """Reset every tank."""
        self.agents = list(self.possible_agents)
        return self._by_agent([tank.reset(seed=seed) for tank in self.tanks.values()])

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        """Step every tank."""
        results = self._by_agent([tank.step(actions[name]) for name, tank in self.tanks.items()])
        self.agents = [name for name, is_over in results[3].items() if not is_over]
        return results

    def close(self) -> None:
        """Do nothing."""

    def _by_agent(self, results: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        fields = zip(*results, strict=True)
        return tuple(dict(zip(self.possible_agents, field, strict=True)) for field in fields)


def rule(obs: np.ndarray) -> np.ndarray:
    """Return a teacher's action for the tank."""
    return np.clip(3 * (obs[1:2] - obs[:1]), -1, 1)


gym.register("Tank-v0", Tank)
gym.register("Valves-v0", Valves)
gym.register("Camera-v0", Camera)
