"""What `benchmark.py` times. Each call has a fresh process, and imports only what it needs."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rlgrad

# The RL Zoo's settings for CartPole-v1, for both libraries. Their networks are alike by default.
ZOO_CARTPOLE = (
    *("env=cartpole", "preset=none", "env.num_envs=8", "algo.horizon=32", "algo.epochs=20"),
    *("algo.minibatch_size=256", "algo.gamma=0.98", "algo.gae_lambda=0.8"),
    *("algo.entropy_weight=0", "algo.clip_schedule=linear", "optimizer.lr=1e-3"),
)
CARTPOLE_BUDGET, CARTPOLE_TARGET, WINDOW = 100_000, 475, 20
POLE_HORIZON = 24
WARM_UP = 4  # updates, in which CUDA graphs are recorded and checked


class Timing(NamedTuple):
    """Steps, the time that they took, and any score."""

    steps: int
    seconds: float
    score: float | None = None

    @property
    def speed(self) -> float:
        """Steps per second."""
        return self.steps / self.seconds


class Threads(NamedTuple):
    """How SB3 uses the cores."""

    torch: int
    subprocesses: bool


def _summary(*overrides: str) -> dict[str, Any]:
    config = rlgrad.make_config("algo=ppo", "device=cpu", "eval.episodes=0", *overrides)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        return rlgrad.train(config, folder)


def rlgrad_steps(steps: int, *overrides: str) -> Timing:
    """Time a run with calibration, logging and checkpoints, and with no warm-up."""
    summary = _summary(f"train.total_steps={steps}", *overrides)
    return Timing(summary["steps"], summary["seconds"])


def rlgrad_beside_busy(steps: int, *overrides: str) -> Timing:
    """Time a run beside a process that spins."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return rlgrad_steps(steps, *overrides)
        finally:
            busy.kill()


def rlgrad_to_target(seed: int, env: str) -> Timing | None:
    """Time a run until it is solved. None if it never is."""
    solved = _summary(f"env={env}", f"seed={seed}", "train.stop_when_solved=true")["solved"]
    return Timing(**solved) if solved else None


def _sb3(env: str, threads: Threads, seed: int = 0, device: str = "cpu") -> Any:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    def falling(start: float) -> Callable[[float], float]:
        return lambda left: start * left

    torch.set_num_threads(threads.torch)
    vector = {"n_envs": 8, "vec_env_cls": SubprocVecEnv if threads.subprocesses else DummyVecEnv}
    common = {"batch_size": 256, "device": device, "seed": seed}
    if env == "pong":
        envs = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", **vector), 4)
        rates = {"learning_rate": falling(2.5e-4), "clip_range": falling(0.1)}
        return PPO("CnnPolicy", envs, n_steps=128, n_epochs=4, ent_coef=0.01, **rates, **common)
    rates = {"learning_rate": falling(1e-3), "clip_range": falling(0.2)}
    envs = make_vec_env("CartPole-v1", **vector)
    return PPO(
        "MlpPolicy", envs, n_steps=32, n_epochs=20, gamma=0.98, gae_lambda=0.8, **rates, **common
    )


def sb3_steps(steps: int, env: str, threads: Threads, device: str = "cpu") -> Timing:
    """Time SB3, after a reset and a few steps to warm up."""
    model = _sb3(env, threads, device=device)
    model.learn(steps, callback=lambda *_: model.num_timesteps < 64)
    before, start = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    timing = Timing(model.num_timesteps - before, time.perf_counter() - start)
    model.env.close()
    return timing


def sb3_to_cartpole_target(seed: int, threads: Threads) -> Timing | None:
    """Time SB3 until it has solved CartPole. None if it never does."""
    model = _sb3("cartpole", threads, seed)

    def is_solved() -> bool:
        scores = [episode["r"] for episode in model.ep_info_buffer][-WINDOW:]
        return len(scores) == WINDOW and sum(scores) >= WINDOW * CARTPOLE_TARGET

    start = time.perf_counter()
    model.learn(CARTPOLE_BUDGET, callback=lambda *_: not is_solved())
    timing = Timing(model.num_timesteps, time.perf_counter() - start)
    model.env.close()
    return timing if is_solved() else None


def rlgrad_to_evaluation(seed: int) -> Timing | None:
    """Time `experiment=cartpole_fast`, if its policy then evaluates at the target."""
    summary = _summary("experiment=cartpole_fast", f"seed={seed}", "eval.episodes=100")
    is_solved = summary["eval"]["mean"] >= CARTPOLE_TARGET
    return Timing(summary["steps"], summary["seconds"]) if is_solved else None


def sb3_batched(steps: int, threads: int) -> Timing:
    """Time SB3 with the simulator, batch, network and epochs of `experiment=cartpole_fast`."""
    import gymnasium as gym
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv

    config = rlgrad.make_config("experiment=cartpole_fast")
    sim, algo = gym.make_vec("CartPole-v1", config.env.num_envs), config.algo.options

    class Adapter(VecEnv):
        """The least that SB3 needs. It trains on reset steps too, which only flatters its speed."""

        def reset(self) -> Any:
            return sim.reset(seed=0)[0]

        def step_async(self, actions: Any) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            obs, rewards, terminated, truncated, _ = sim.step(self.actions)
            return obs, rewards, terminated | truncated, [{}] * self.num_envs

        def get_attr(self, *_: Any) -> list[Any]:
            return [None] * self.num_envs

        close = set_attr = env_method = env_is_wrapped = get_attr

    torch.set_num_threads(threads)
    envs = Adapter(sim.num_envs, sim.single_observation_space, sim.single_action_space)
    sizes = {"n_steps": algo["horizon"], "batch_size": algo["minibatch_size"]}
    network = {"net_arch": list(config.network.options["hidden"])}
    model = PPO("MlpPolicy", envs, n_epochs=algo["epochs"], policy_kwargs=network, **sizes)
    model.learn(1)
    before, start = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return Timing(model.num_timesteps - before, time.perf_counter() - start)


def seconds_to_first_update(env: str) -> float:
    """Return the time from the command to the first update's row in its log."""
    with tempfile.TemporaryDirectory() as folder:
        log, start = Path(folder, "metrics.jsonl"), time.perf_counter()
        settings = [f"env={env}", "log.every_steps=1", f"hydra.run.dir={folder}"]
        with subprocess.Popen(["rlgrad-train", *settings], stdout=subprocess.DEVNULL) as run:
            while run.poll() is None and not (log.exists() and b"loss/" in log.read_bytes()):
                time.sleep(0.02)
            seconds = time.perf_counter() - start
            run.kill()
    return seconds


def seconds_to_an_optimizer_step() -> float:
    """Return the time that any program needs to import torch and take one step."""
    code = (
        "import os, torch; p = torch.ones(1, requires_grad=True); o = torch.optim.Adam([p]); "
        "p.sum().backward(); o.step(); os._exit(0)"
    )
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - start


def bare_pong(steps: int) -> Timing:
    """Time the environments of `env=pong` on every core, with random actions and no agent."""
    import torch

    from rlgrad.envs.make import build_envs

    env = rlgrad.make_config("env=pong").env
    with contextlib.closing(build_envs(env, range(env.num_envs), None)) as envs:
        shape = (steps // envs.num_envs, envs.num_envs)
        actions = np.random.default_rng(0).integers(envs.spaces.action_space.n, size=shape)
        start = time.perf_counter()
        for row in torch.from_numpy(actions):
            envs.step(row)
        return Timing(actions.size, time.perf_counter() - start)


def ale_vector(game: str, count: int, steps: int) -> Timing:
    """Time ale-py's own vector environment on every core, with random actions and no agent."""
    from ale_py import AtariVectorEnv

    from rlgrad.system.processes import usable_cores

    with contextlib.closing(AtariVectorEnv(game, count, num_threads=usable_cores())) as envs:
        envs.reset()
        shape = (steps // count, count)
        actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=shape)
        start = time.perf_counter()
        for row in actions:
            envs.step(row)
        return Timing(actions.size, time.perf_counter() - start)


def rlgrad_after_warm_up(steps: int, *overrides: str) -> Timing:
    """Time a run's updates after the first few, with any score of its evaluation."""
    clock = []

    def note_time(row: dict[str, Any], _: Any) -> None:
        if "loss/total" in row:
            clock.append((row["step"], time.perf_counter()))

    logging = ("log.quiet=true", "log.every_steps=1")
    config = rlgrad.make_config(f"train.total_steps={steps}", *logging, *overrides)
    with tempfile.TemporaryDirectory() as folder:
        evaluation = rlgrad.train(config, folder, [note_time])["eval"]
    (first_step, start), (last_step, end) = clock[WARM_UP - 1], clock[-1]
    return Timing(last_step - first_step, end - start, evaluation and evaluation["mean"])


def rlgrad_on_pole(device: str, count: int, updates: int, *overrides: str) -> Timing:
    """Time rlgrad with rsl_rl's network, batch and epochs, after the same warm-up."""
    samples = POLE_HORIZON * count
    return rlgrad_after_warm_up(
        (WARM_UP + updates) * samples,
        *("env=gym", "env._target_=pole.Pole", f"env.kwargs.device={device}", f"device={device}"),
        *(f"env.num_envs={count}", "network.hidden=[256,256]", "device.precision=fp32"),
        *(f"algo.horizon={POLE_HORIZON}", f"algo.minibatch_size={samples // 4}", "algo.epochs=5"),
        *("algo.gamma=0.98", "algo.refresh_advantages=never", "optimizer.schedule=constant"),
        *("env.target_score=0", "eval.episodes=100", "eval.greedy=true", *overrides),
    )


def rsl_rl_on_pole(device: str, count: int, updates: int) -> Timing:
    """Time rsl_rl on the torch cart-pole, after a warm-up."""
    import torch
    from pole import Pole
    from rsl_rl.runners import OnPolicyRunner

    network = {"class_name": "MLPModel", "hidden_dims": [256, 256], "activation": "tanh"}
    network["obs_normalization"] = True
    algorithm = {"class_name": "PPO", "num_learning_epochs": 5, "num_mini_batches": 4}
    algorithm |= {"schedule": "fixed", "gamma": 0.98, "rnd_cfg": None, "symmetry_cfg": None}
    settings = {
        "num_steps_per_env": POLE_HORIZON,
        "save_interval": sys.maxsize,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": network,
        "algorithm": algorithm,
    }
    torch.manual_seed(0)
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(Pole(count, device), settings, None, device)
        runner.learn(WARM_UP)
        start = time.perf_counter()
        runner.learn(updates)  # which reads its losses, and so waits for the device
        seconds = time.perf_counter() - start

    policy = runner.get_inference_policy(device)
    sim = Pole(100, device)
    is_playing = torch.ones(100, dtype=torch.bool, device=device)
    score = 0.0
    with torch.inference_mode():
        while is_playing.any():
            score += is_playing.float().mean().item()
            is_playing &= ~sim.step(policy(sim.get_observations()))[2]
    return Timing(updates * POLE_HORIZON * count, seconds, score)


def rlgrad_command(*overrides: str) -> Timing:
    """Time a command, from its start to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        settings = [*overrides, "log.quiet=true", f"hydra.run.dir={folder}"]
        subprocess.run([sys.executable, "-m", "rlgrad", *settings], check=True)
        summary = json.loads(Path(folder, "summary.json").read_text())
    return Timing(summary["steps"], time.perf_counter() - start, summary["eval"]["mean"])
