"""Steps/s on Pong: rlgrad's defaults beside Stable-Baselines3's PPO with the RL Zoo's settings.

The two take turns, each in a fresh process, so that a noisy machine slows both alike.
Run it when nothing else does. Needs the `benchmark` extra.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import rlgrad
from rlgrad.cores import usable_cores
from rlgrad.hardware import cpu_has_bf16, cpu_name

SB3_ROLLOUT = 8 * 128


def rlgrad_speed(steps: int) -> float:
    """With calibration, logging and checkpoints, as in any run."""
    config = rlgrad.make_config(
        "algo=ppo", "env=pong", "device=cpu", f"train.total_steps={steps}", "eval.episodes=0"
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        return float(rlgrad.train(config, folder)["steps_per_second"])


def sb3_speed(rollouts: int, threads: int, subprocesses: bool) -> float:
    """After one rollout and update to warm up."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    torch.set_num_threads(threads)
    vector = SubprocVecEnv if subprocesses else DummyVecEnv
    envs = make_atari_env("ale_py:PongNoFrameskip-v4", n_envs=8, seed=0, vec_env_cls=vector)
    model = PPO(
        "CnnPolicy",
        VecFrameStack(envs, 4),
        n_steps=128,
        n_epochs=4,
        batch_size=256,
        learning_rate=lambda left: 2.5e-4 * left,
        clip_range=lambda left: 0.1 * left,
        ent_coef=0.01,
        device="cpu",
    )
    model.learn(SB3_ROLLOUT)
    start = time.perf_counter()
    model.learn(rollouts * SB3_ROLLOUT, reset_num_timesteps=False)
    seconds = time.perf_counter() - start
    envs.close()
    return rollouts * SB3_ROLLOUT / seconds


def in_fresh_process(measure: Callable[..., float], *arguments: object) -> float:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rlgrad-steps", type=int, default=50_000)
    parser.add_argument("--sb3-rollouts", type=int, default=4)
    args = parser.parse_args()

    cores = usable_cores()
    print(f"{cpu_name()}, {cores} cores, {'with' if cpu_has_bf16() else 'no'} bf16", flush=True)
    trials = {}
    for threads, subprocesses in sorted({(1, False), (cores, False), (cores, True)}):
        speed = trials[threads, subprocesses] = in_fresh_process(
            sb3_speed, 2, threads, subprocesses
        )
        print(f"SB3 with {threads=}, {subprocesses=}: {speed:.0f} steps/s", flush=True)
    fastest = max(trials, key=trials.__getitem__)

    ratios = []
    for _ in range(args.rounds):
        ours = in_fresh_process(rlgrad_speed, args.rlgrad_steps)
        theirs = in_fresh_process(sb3_speed, args.sb3_rollouts, *fastest)
        ratios.append(ours / theirs)
        print(f"rlgrad {ours:.0f}, SB3 {theirs:.0f} steps/s: {ratios[-1]:.1f}x", flush=True)
    print(f"Median {statistics.median(ratios):.1f}x, from {min(ratios):.1f} to {max(ratios):.1f}")


if __name__ == "__main__":
    main()
