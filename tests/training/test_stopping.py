"""Real signals to real processes, at chosen updates."""

import multiprocessing
import os
import signal
import sys
from functools import partial

import pytest

from rlgrad import make_config, resume, train
from rlgrad.cli.train import main
from tests.helpers import after_updates, assert_same_run, checkpoint, rows, summary

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

ENVS = {
    "cartpole": (
        *("env=cartpole", "env.num_envs=4", "algo.horizon=20", "train.total_steps=960"),
        *("checkpoint.every_steps=400", "eval.every_steps=720", "log.every_steps=150"),
    ),
    "pong": (
        *("env=pong", "env.num_envs=2", "algo.horizon=20", "train.total_steps=480"),
        *("checkpoint.every_steps=200", "eval.every_steps=360", "log.every_steps=70"),
        *("network.calibration_steps=40", "env.sticky_actions=0.25", "env.max_frames=400"),
        *("env.processes=2", "train.torch_threads=2"),
    ),
}
COMMON = (
    *("algo.episodes_per_update=null", "checkpoint.best_window=2"),
    *("eval.episodes=1", "eval.episodes_in_training=1"),
)


def command_with_signal(arguments, number, updates):
    sys.argv = ["rlgrad-train", *arguments]
    with after_updates(updates, partial(os.kill, os.getpid(), number)):
        main()


def exit_code(*arguments):
    """Forked from a server that has imported torch, which saves seconds each time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rlgrad.training.resume", "rlgrad.cli.train", "torch._dynamo"])
    process = context.Process(target=command_with_signal, args=arguments)
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode


@pytest.mark.parametrize(
    ("env", "algo"),
    [("cartpole", "ppo"), ("cartpole", "gradient_scaling"), ("pong", "ppo"), ("pong", "reinforce")],
)
@pytest.mark.slow
def test_a_run_stopped_by_each_signal_ends_like_one_left_alone(algo, env, tmp_path):
    overrides, alone, run = (f"algo={algo}", *ENVS[env], *COMMON), tmp_path / "a", tmp_path / "b"
    train(make_config(*overrides), alone)
    assert rows(alone, "episode/return")
    assert len(rows(alone, "eval/mean")) == 2

    assert exit_code([*overrides, f"hydra.run.dir={run}"], signal.SIGINT, 2) == 130
    assert exit_code([f"resume={run}"], signal.SIGTERM, 2) == 143
    assert checkpoint(run)["steps"] == summary(run)["steps"] == summary(alone)["steps"] / 3
    assert exit_code([f"resume={run}"], signal.SIGKILL, 5) == -signal.SIGKILL
    assert rows(run)[-1]["step"] > checkpoint(run)["steps"]
    resume(run)
    assert_same_run(alone, run)
