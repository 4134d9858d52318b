import io
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlgrad import make_config
from rlgrad.envs.factory import EnvFactory
from rlgrad.envs.host.subproc import SubprocEnvs
from rlgrad.envs.spec import StepOptions
from rlgrad.rollout.buffer import Rollout
from rlgrad.training.build import open_trainer as open_trainer
from rlgrad.training.trainer import Trainer

COMMAND = [sys.executable, "-c", "from rlgrad.cli.train import main; main()"]
PLAIN = (  # so that observations and rewards are what the environment gave
    "preset=none",
    "env.normalize_observations=false",
    "env.normalize_rewards=false",
    "env.scale_actions=false",
)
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
    return make_config("env=gym", *PLAIN, target, *arguments, *overrides)


def collect(trainer, max_steps=10**9):
    return trainer.collector.collect(trainer.algorithm.wish, max_steps, trainer.stopwatch)


def plain_envs(make, seeds, processes=1, viewers=()):
    factory = EnvFactory("in use", make)
    first = factory(render_mode="rgb_array") if viewers else factory()
    return SubprocEnvs(first, factory, seeds, StepOptions(), viewers, processes)


def rollout_from(rewards, ends, **others):
    """One slot's rollout from lists. What is not given is zero, and every step is valid."""
    zeros, ends = [0.0] * len(rewards), [bool(end) for end in ends]
    columns = dict.fromkeys(("packed_obs", "log_probs", "values", "next_values"), zeros) | {
        "actions": [0] * len(rewards),
        "rewards": [float(reward) for reward in rewards],
        "return_ends": ends,
        "episode_ends": ends,
        "truncated": [False] * len(rewards),
        "valid": [True] * len(rewards),
    }
    columns |= dict.fromkeys(("masks", "states"), [[]] * len(rewards))
    return Rollout(**{k: torch.tensor(v).unsqueeze(1) for k, v in (columns | others).items()})


def update_gradient(trainer, rollout):
    """The gradient of an update's first step, and its metrics. The weights stay as they are."""
    gradients = []

    def record(loss):
        gradients.append(trainer.learner.gradient(loss))
        return gradients[-1].norm()

    with mock.patch.object(trainer.learner, "step", record):
        metrics = trainer.algorithm.update(rollout, trainer.learner)
    return gradients[0], metrics


def finish(trainer):
    while not trainer.done:
        trainer.advance()
    return trainer.agent


def run_command(*arguments, cwd):
    return subprocess.run([*COMMAND, *arguments], cwd=cwd, capture_output=True, text=True)


def rows(folder, having="step"):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if having in row]


def rows_without_timings(folder):
    return [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows(folder)]


def board(folder):
    return EventAccumulator(str(folder)).Reload()


def gif_frames(content):
    images = ImageSequence.Iterator(Image.open(io.BytesIO(content)))
    return np.stack([np.asarray(image.convert("RGB")) for image in images])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def checkpoint(folder, name="last"):
    return torch.load(Path(folder, "checkpoints", f"{name}.pt"), weights_only=True)


def same_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def assert_same_run(a, b):
    for name in ("last", "best"):
        first, second = checkpoint(a, name), checkpoint(b, name)
        assert same_weights(first["agent"], second["agent"])
        assert (first["steps"], first.get("score")) == (second["steps"], second.get("score"))
    assert rows_without_timings(a) == rows_without_timings(b)
    for key in ("status", "steps", "episodes", "eval"):
        assert summary(a)[key] == summary(b)[key]


@contextmanager
def after_updates(count, action):
    """Calls `action` once the trainer has advanced `count` times, before anything is recorded."""
    advance, calls = Trainer.advance, iter(range(1, 10**9))

    def advance_then_act(trainer):
        result = advance(trainer)
        if next(calls) == count:
            action()
        return result

    with mock.patch.object(Trainer, "advance", advance_then_act):
        yield


def rewrite_checkpoint(folder, change):
    state = checkpoint(folder)
    change(state)
    torch.save(state, Path(folder, "checkpoints", "last.pt"))
