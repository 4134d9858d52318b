import json
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from rlgrad import make_config
from rlgrad.assembly import build_training_envs
from rlgrad.trainer import Trainer

COMMAND = [sys.executable, "-c", "from rlgrad.cli.train import main; main()"]
SHORT_PONG = (
    "env=pong",
    "env.num_envs=2",
    "algo.horizon=16",
    "algo.minibatch_size=16",
    "network.calibration_steps=32",
    "eval.episodes=0",
)


def toy_config(name, *overrides, **options):
    """A config for a class in `toy_envs`, with `options` as its arguments."""
    arguments = [f"+env.{key}={value}" for key, value in options.items()]
    target = f"env._target_=tests.toy_envs.{name}"
    return make_config("env=gym", "env.id=unused", "~env.id", target, *arguments, *overrides)


@contextmanager
def open_trainer(config):
    with closing(build_training_envs(config)) as envs:
        yield Trainer(config, envs)


def collect(trainer, most_steps=10**9):
    return trainer.collector.collect(trainer.algorithm.wish, most_steps, trainer.stopwatch)


def finish(trainer):
    while not trainer.done:
        trainer.advance()
    return trainer.agent


def run_command(*arguments, cwd):
    return subprocess.run([*COMMAND, *arguments], cwd=cwd, capture_output=True, text=True)


def rows(folder, having="step"):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if having in row]


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def checkpoint(folder, name="last"):
    return torch.load(Path(folder, "checkpoints", f"{name}.pt"), weights_only=True)


def same_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)
