"""Short runs that between them use every algorithm, network and kind of action."""

import torch

from rlgrad import make_config
from tests.research_envs import Aim, Predicting, Privileged
from tests.simulators import Drift
from tests.space_envs import Everything
from tests.toy_envs import Bandit, Counter, Target

SHORT = ("env.num_envs=2", "algo.horizon=4", "log.every_steps=1", "eval.episodes=0")
PONG = ("env=pong", "env.processes=1", "env.max_frames=40", "env.noop_max=0")
ONCE = ("algo.epochs=1",)
CASES = {
    "ppo, lstm, all spaces": (Everything, *ONCE, "network=lstm", "algo.max_kl=1"),
    "ppo, a head, dict actions": (Aim, *ONCE, {"algo._target_": Predicting}, "optimizer=sgd"),
    "ppo, time limits": (Counter, "algo.refresh_advantages=exact", "train.max_episode_steps=3"),
    "a2c, an image in a dict": (Privileged, "algo=a2c", "optimizer.schedule=adaptive"),
    "reinforce, gru": (Aim, "algo=reinforce", "network=gru", "algo.episodes_per_update=null"),
    "reinforce, box": (Target, "algo=reinforce", "algo.returns=trajectory", "optimizer=rmsprop"),
    "groups": (Bandit, "algo=reinforce", "algo.baseline=leave_one_out", "algo.group_size=2"),
    "gradient scaling": (Bandit, "algo=gradient_scaling", "algo.loss=squared_error"),
    "sparse_mlp": (None, *PONG, *ONCE, "network.calibration_steps=4", "network.embedding=4"),
    "small_cnn": (None, *PONG, *ONCE, "network=small_cnn", "network.calibration_steps=4"),
    "nature_cnn": (None, *PONG, *ONCE, "network=nature_cnn", "network.hidden=8"),
}


def config(env, *settings, device="mps", precision="fp32"):
    more = ("diagnostics.gradient_noise=true", f"device.precision={precision}", f"device={device}")
    return make_config(*SHORT, "train.total_steps=16", *settings, *more, env=env)


class Recordable(Drift):
    """A simulator that a graph may hold. It draws random numbers, and changes a tensor in place."""

    is_recordable = True
    wind = 0.0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.distance = torch.zeros_like(self.starts)

    def step(self, actions):
        self.distance += self.position.abs()
        gust = 0.1 * torch.rand_like(self.position) + self.wind
        self.position = self.position + gust + 0.01 * self.distance
        return super().step(actions)

    def set_wind(self, wind):
        self.wind = wind
