"""One library's turn at one row of `feature_table.py`: feature_trials.py ROW LIBRARY FOLDER

It prints a speed or a time. Only documented interfaces are used, so an older rlgrad can take part.
"""

import importlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TANK = "feature_tasks:Tank-v0"
WARM_UP = 4  # updates, in which SBX compiles and rlgrad records
RLGRAD = ("rlgrad",)
PEERS = ("rlgrad", "sb3", "sbx")
ONE_CORE = ("env.processes=1", "train.torch_threads=1", "device=cpu", "log.quiet=true")
EVAL_EPISODES = 200
ACTS = 10_000


@dataclass(frozen=True)
class Work:
    """What PPO is given in every library."""

    task: str = TANK
    settings: tuple[str, ...] = ()  # more for rlgrad
    updates: int = 24
    envs: int = 8
    horizon: int = 128
    epochs: int = 8
    minibatch: int = 256
    hidden: tuple[int, ...] = (64, 64)

    @property
    def rollout(self) -> int:
        """The steps of one update."""
        return self.envs * self.horizon

    def overrides(self, steps: int) -> list[str]:
        """Return rlgrad's settings for this work. They leave out the evaluation."""
        given = " ".join(self.settings)
        chosen = [f"env.num_envs={self.envs}", f"train.total_steps={steps}", "eval.episodes=0"]
        if "env=" not in given:
            chosen += ["env=gym", f"env.id={self.task}"]
        if "algo=" not in given:
            chosen += [f"algo.horizon={self.horizon}", f"algo.epochs={self.epochs}"]
            chosen += [f"algo.minibatch_size={self.minibatch}"]
        if "network=" not in given:
            chosen += [f"network.hidden={list(self.hidden)}"]
        return [*chosen, *ONE_CORE, *self.settings]

    def peer(self, library: str) -> Any:
        """Return SB3's or SBX's PPO for this work."""
        import gymnasium as gym
        import torch
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.vec_env import VecNormalize

        torch.set_num_threads(1)
        has_pictures = "network=nature_cnn" in self.settings
        envs = make_vec_env(lambda: gym.make(self.task), self.envs)
        return importlib.import_module({"sb3": "stable_baselines3"}.get(library, library)).PPO(
            "CnnPolicy" if has_pictures else "MlpPolicy",
            VecNormalize(envs, norm_obs=not has_pictures),
            n_steps=self.horizon,
            n_epochs=self.epochs,
            batch_size=self.minibatch,
            policy_kwargs={} if has_pictures else {"net_arch": list(self.hidden)},
            device="cpu",
        )


def training_speed(work: Work, library: str, folder: Path) -> float:
    """Return the steps/s of training after the warm-up, with rlgrad's logging of each update."""
    first = WARM_UP * work.rollout
    steps = work.updates * work.rollout
    if library != "rlgrad":
        model = work.peer(library)
        model.learn(first)
        return steps / seconds_of(lambda: model.learn(steps, reset_num_timesteps=False))
    import rlgrad

    clock = []

    def note_time(row: dict[str, Any], run: Any) -> None:
        if row["step"] >= first and any(key.startswith("loss/") for key in row):
            clock.append((row["step"], time.perf_counter()))

    config = rlgrad.make_config(*work.overrides(first + steps), "log.every_steps=1")
    rlgrad.train(config, folder / "run", [note_time])
    return (clock[-1][0] - clock[0][0]) / (clock[-1][1] - clock[0][1])


def seconds_of(work: Callable[[], Any]) -> float:
    """Return how long a call takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments: Any) -> float:
    """Return the seconds from the start of Python, with these arguments, to its exit."""
    line = [sys.executable, *map(str, arguments)]
    return seconds_of(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL))


def whole_command(work: Work, library: str, folder: Path, steps: int) -> float:
    """Return the seconds of a whole run, imports included."""
    if library == "rlgrad":
        return command("-m", "rlgrad", *work.overrides(steps), f"hydra.run.dir={folder}/run")
    return command(
        "-c", f"from feature_trials import Work; {work}.peer({library!r}).learn({steps})"
    )


def with_defaults(work: Work, library: str, folder: Path, steps: int) -> float:
    """Return the seconds of a run that sets nothing but its budget, and so also evaluates."""
    settings = "env=gym", f"env.id={work.task}", f"train.total_steps={steps}"
    return command("-m", "rlgrad", *settings, f"hydra.run.dir={folder}/run")


def sweep(work: Work, library: str, folder: Path) -> float:
    """Return the seconds of a sweep over four seeds of 20,000 steps."""
    settings = *work.overrides(20_000), "seed=0,1,2,3", f"hydra.sweep.dir={folder}/sweep"
    return command("-m", "rlgrad", "-m", *settings)


def evaluation(work: Work, library: str, folder: Path) -> float:
    """Return the seconds of `rlgrad-eval`."""
    whole_command(work, library, folder, work.rollout)
    code = "from rlgrad.cli.eval import main; main()"
    return command("-c", code, folder / "run", "--episodes", EVAL_EPISODES)


def acting_speed(work: Work, library: str, folder: Path) -> float:
    """Return how many single observations a loaded agent answers in a second."""
    import gymnasium as gym

    if library == "rlgrad":
        import rlgrad

        rlgrad.train(rlgrad.make_config(*work.overrides(work.rollout)), folder / "run")
        act = rlgrad.load_agent(folder / "run").act
    else:
        act = work.peer(library).predict
    obs, _ = gym.make(work.task).reset(seed=0)
    act(obs)
    return ACTS / seconds_of(lambda: [act(obs) for _ in range(ACTS)])


@dataclass(frozen=True)
class Row:
    """One row of the table."""

    title: str
    work: Work = Work()
    libraries: tuple[str, ...] = RLGRAD
    trial: Callable[..., float] = training_speed
    arguments: tuple[int, ...] = ()

    @property
    def is_speed(self) -> bool:
        """Whether the trial returns steps/s, and not seconds."""
        return self.trial in (training_speed, acting_speed)


_LARGE = Work(envs=256, horizon=32, epochs=4, minibatch=2048, hidden=(256, 256), updates=6)
_PICTURES = Work("feature_tasks:Camera-v0", ("network=nature_cnn",), 6, horizon=32, epochs=2)
_AGENTS = Work(settings=("env=pettingzoo", "env._target_=feature_tasks.Tanks"))
_IMITATION = Work(settings=("imitate.policy=feature_tasks.rule", "imitate.steps=1M"), updates=4)
ROWS = {
    "own": Row("A user's own environment", libraries=PEERS),
    "cartpole": Row("CartPole", Work("CartPole-v1"), PEERS),
    "pendulum": Row("Pendulum", Work("Pendulum-v1"), PEERS),
    "lunar-lander": Row("LunarLander", Work("LunarLander-v3"), PEERS),
    "hopper": Row("Hopper", Work("Hopper-v5"), PEERS),
    "large": Row("256 environments, layers of 256", _LARGE, PEERS),
    "cnn": Row("The Nature CNN", _PICTURES, ("rlgrad", "sb3")),
    "gru": Row("GRU", Work(settings=("network=gru",), updates=8)),
    "transformer": Row("Transformer", Work(settings=("network=transformer",), updates=8)),
    "variant": Row("A variant of PPO", Work(settings=("algo._target_=feature_variant.Wide",))),
    "reinforce": Row("REINFORCE", Work(settings=("algo=reinforce",))),
    "a2c": Row("A2C", Work(settings=("algo=a2c",))),
    "masks": Row("Action masks", Work("feature_tasks:Valves-v0")),
    "agents": Row("Three agents", _AGENTS),
    "imitation": Row("Imitation", _IMITATION),
    "act": Row("agent.act", Work(), PEERS, acting_speed),
    "eval": Row(f"rlgrad-eval, {EVAL_EPISODES} episodes", trial=evaluation),
    "first-update": Row("A command of one update", Work(), PEERS, whole_command, (1024,)),
    "100k": Row("A command of 100,000 steps", Work(), PEERS, whole_command, (100_000,)),
    "100k-defaults": Row("The same with default settings", trial=with_defaults, arguments=(10**5,)),
    "2k-defaults": Row("2,000 steps with default settings", trial=with_defaults, arguments=(2000,)),
    "sweep": Row("A sweep of four seeds", trial=sweep),
}


if __name__ == "__main__":
    name, library, folder = sys.argv[1:]
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting that keeps it to one core
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    row = ROWS[name]
    print(row.trial(row.work, library, Path(folder), *row.arguments))
