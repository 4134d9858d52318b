"""Small batched simulators in torch, each with the conventions of a real one."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


def boxes(*shape):
    return Box(-np.inf, np.inf, shape)


class Drift(VectorEnv):
    """Steer a point to zero. All of its tensors stay on `device`, and it draws no random number."""

    def __init__(self, num_envs, device="cpu", is_discrete=False):
        self.num_envs, self.device, self.is_discrete = num_envs, device, is_discrete
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = boxes(2)
        self.single_action_space = Discrete(3) if is_discrete else Box(-1, 1, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.starts = torch.linspace(-1, 1, num_envs).to(device)

    def observe(self):
        return torch.stack([self.position, self.age], 1)

    def info(self, **more):
        mask = torch.stack([self.age >= 0, self.age >= 0, self.age > 0], 1)
        return more | {"action_mask": mask} if self.is_discrete else more

    def reset(self, *, seed=None, options=None):
        self.position, self.age = self.starts, torch.zeros_like(self.starts)
        return self.observe(), self.info()

    def step(self, actions):
        self.position = self.position + 0.3 * (actions - 1 if self.is_discrete else actions[:, 0])
        self.age = self.age + 1
        last, reward = self.observe(), -self.position.abs()
        is_lost, is_late = reward < -1.5, self.age >= 5
        self.position = self.starts.where(is_lost | is_late, self.position)
        self.age = self.age.masked_fill(is_lost | is_late, 0)
        return self.observe(), reward, is_lost, is_late, self.info(final_obs=last, error=-reward)


class Lab(gym.Env):
    """As Isaac Lab's tasks. It pays for an action near the policy's observation, for four steps."""

    def __init__(self, num_envs=16):
        self.num_envs = num_envs
        self.single_observation_space = Dict(policy=boxes(1), critic=boxes(2))
        self.single_action_space = Box(-100, 100, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.age = 0
        self.observe()

    def observe(self):
        self.goal = 2 * torch.rand(self.num_envs, 1) - 1
        return {"policy": self.goal, "critic": self.goal.repeat(1, 2)}

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.observe(), {}

    def step(self, actions):
        reward = 1 - (actions - self.goal)[:, 0].square()
        self.age = (self.age + 1) % 4
        truncated = torch.full((self.num_envs,), self.age == 0)
        return self.observe(), reward, torch.zeros_like(truncated), truncated, {}


class Legs:
    """The same task with the members of rsl_rl's `VecEnv`."""

    num_actions = 1

    def __init__(self, num_envs):
        self.num_envs, self.lab = num_envs, Lab(num_envs)

    def get_observations(self):
        return {"policy": self.lab.goal, "critic": self.lab.goal.repeat(1, 2)}

    def step(self, actions):
        obs, reward, _, truncated, _ = self.lab.step(actions)
        return obs, reward, truncated.long(), {"time_outs": truncated}


class ManiSkillVectorEnv(VectorEnv):
    """A step pays more the nearer it ends to the goal, and reaching that ends the episode."""

    def __init__(self, num_envs):
        self.num_envs, self.metadata = num_envs, {}
        self.single_observation_space, self.single_action_space = boxes(1), Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        self.way, self.age = torch.zeros(2, self.num_envs)
        return self.way[:, None], {}

    def step(self, moves):
        way, self.age = self.way + moves, self.age + 1
        success, is_late = way == 4, self.age == 20
        self.way, self.age = (x.masked_fill(success | is_late, 0) for x in (way, self.age))
        info = {"final_observation": way[:, None], "final_info": {"success": success}}
        return self.way[:, None], way / 4, success, is_late, info


class Robot(gym.Env):
    """As Isaac Lab's direct tasks, which stagger their clocks whenever all reset at once.

    An episode has ten steps. Each pays 1, or 3 once the curriculum has passed `easy_steps`.
    """

    def __init__(self, num_envs=8, groups=("policy", "critic"), easy_steps=10**9, finite=False):
        self.num_envs, self.easy_steps = num_envs, easy_steps
        self.cfg = SimpleNamespace(is_finite_horizon=finite)
        self.single_observation_space = Dict({name: boxes(1) for name in groups})
        self.single_action_space = boxes(1)
        self.action_space = boxes(num_envs, 1)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        self.common_step_counter = 0

    def observe(self, is_new):
        self.episode_length_buf[is_new] = 0
        if is_new.all():
            self.episode_length_buf[:] = torch.randint(10, (self.num_envs,))
        return {name: torch.rand(self.num_envs, 1) for name in self.single_observation_space}

    def reset(self, *, seed=None, options=None):
        return self.observe(torch.ones(self.num_envs, dtype=bool)), {}

    def step(self, actions):
        self.common_step_counter += 1
        self.episode_length_buf += 1
        is_late = self.episode_length_buf >= 10
        pay = 3.0 if self.common_step_counter > self.easy_steps else 1.0
        rewards = torch.full((self.num_envs,), pay)
        return self.observe(is_late), rewards, torch.zeros_like(is_late), is_late, {}
