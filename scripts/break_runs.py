"""Break three tasks in many ways, and see whether the findings name each fault and cure it.

Example: python scripts/break_runs.py runs/broken --seeds 0 1 2

A run counts as harmed if it gained under three quarters of what the healthy runs gained over
random play. A run that is in the folder already is not trained again.
"""

import argparse
import contextlib
import io
import re
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np

import rlgrad
from rlgrad.runs.reading import read_summary


class Catch(gym.Env[Any, Any]):
    """A ball falls down a picture. Catching it with the paddle pays 1, and missing it -1."""

    observation_space = gym.spaces.Box(0, 255, (8, 8), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.row, self.ball, self.paddle = 0, int(self.np_random.integers(8)), 4
        return self._picture(), {}

    def step(self, action: Any) -> Any:
        self.row, self.paddle = self.row + 1, min(7, max(0, self.paddle + int(action) - 1))
        reward = 0 if self.row < 7 else 1 if self.ball == self.paddle else -1
        return self._picture(), reward, self.row == 7, False, {}

    def _picture(self) -> Any:
        picture = np.zeros((8, 8), np.uint8)
        picture[self.row, self.ball], picture[7, self.paddle] = 255, 128
        return picture


def scaled(env: gym.Env[Any, Any], factor: float, clip: float = np.inf) -> Any:
    old = env.observation_space
    space = old if old.dtype == np.uint8 else gym.spaces.Box(-clip, clip, old.shape)
    return gym.wrappers.TransformObservation(
        env, lambda obs: np.clip(obs * factor, -clip, clip).astype(obs.dtype), space
    )


def unpaid(env: gym.Env[Any, Any]) -> Any:
    return gym.wrappers.TransformReward(env, lambda _: 0.0)


def wrapped(name: str, arguments: str = "") -> str:
    return f"env.wrappers=[{{_target_:break_runs.{name}{arguments}}}]"


# The overrides of each task, and its score at random.
TASKS = {
    "CartPole": ("env=cartpole train.total_steps=30k", 22),
    "Pendulum": ("env=Pendulum-v1 train.total_steps=40k eval.greedy=true", -1230),
    "Catch": (
        "env=gym env._target_=break_runs.Catch train.total_steps=16k eval.episodes=100",
        -0.75,
    ),
}
ENDLESS = "env.kwargs.max_episode_steps=-1 eval.max_episode_steps=200"
# The task, what breaks it, and the finding that should name the fault.
BREAKS = [
    ("CartPole", "optimizer.lr=0.5", "steps_too_large"),
    ("CartPole", "optimizer.lr=1e-8", "steps_too_small"),
    ("CartPole", "algo=reinforce optimizer.lr=1e-6", "steps_too_small"),
    ("CartPole", "algo.entropy_weight=2", "entropy_too_high"),
    ("CartPole", "network.shared=true env.reward_scale=100", "value_loss_dominates"),
    ("CartPole", "algo.gamma=0.5", "discount_too_short"),
    ("CartPole", wrapped("scaled", ",factor:1e-4"), "observations_unscaled"),
    ("CartPole", wrapped("scaled", ",factor:1,clip:0.001") , "observations_clipped"),
    ("Pendulum", "optimizer.lr=0.2", "steps_too_large"),
    ("Pendulum", "network.action_std=0.002", "entropy_collapsed"),
    ("Pendulum", "network.action_std=30", "actions_at_bounds"),
    ("Pendulum", "algo.value_weight=0", "critic_explains_nothing"),
    ("Pendulum", "train.total_steps=12k", "still_improving"),
    ("Pendulum", f"algo=reinforce {ENDLESS}", "episodes_never_end"),
    ("Catch", "optimizer.lr=0.3", "steps_too_large"),
    ("Catch", "algo.value_weight=1e4", "value_loss_dominates"),
    ("Catch", wrapped("scaled", ",factor:0"), "observations_constant"),
    ("Catch", wrapped("unpaid"), "reward_constant"),
]  # fmt: skip


def summary_of(folder: Path, overrides: list[str], seed: int) -> dict[str, Any]:
    folder /= re.sub(r"[^\w.=-]+", "_", f"{' '.join(overrides)} seed={seed}")
    if read_summary(folder).get("status") not in ("finished", "failed"):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(rlgrad.TrainingError):
            if folder.exists():
                rlgrad.resume(folder)
            else:
                config = rlgrad.make_config(*overrides, f"seed={seed}", "train.torch_threads=1")
                rlgrad.train(config, folder)
    return read_summary(folder)


def score_of(summary: dict[str, Any]) -> float:
    return float(summary["eval"]["mean"]) if summary["eval"] else -np.inf


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--no-advice", action="store_true", help="do not follow the advice")
    args = parser.parse_args()

    print_row("Task", "Broken by", "Finding", "Scores", "Harmed", "Found", "With its advice")
    print_row(*["---"] * 7)
    enough = {}
    false_alarms = []
    for task, (overrides, random) in TASKS.items():
        runs = [summary_of(args.folder, overrides.split(), seed) for seed in args.seeds]
        enough[task] = random + 0.75 * (fmean(map(score_of, runs)) - random)
        warnings = {f["code"] for run in runs for f in run["findings"] if f["level"] == "warning"}
        false_alarms += [any(f["level"] == "warning" for f in run["findings"]) for run in runs]
        scores = ", ".join(f"{score_of(run):.4g}" for run in runs)
        print_row(task, "Nothing", ", ".join(warnings) or "No warning", scores, "", "", "")

    harmed = found = advised = helped = 0
    for task, fault, code in BREAKS:
        overrides = [*TASKS[task][0].split(), *fault.split()]
        before, after, counts = [], [], np.zeros(2, int)
        for seed in args.seeds:
            run = summary_of(args.folder, overrides, seed)
            before.append(score := score_of(run))
            warnings = [f for f in run["findings"] if f["level"] == "warning"]
            first = next(iter(warnings + run["findings"]), {"code": None, "message": ""})
            if score >= enough[task]:
                false_alarms.append(any(f["code"] != code for f in warnings))
                continue
            counts += 1, first["code"] == code
            advice = re.findall(r"\w+\.\w+=[\w.+-]*\w", first["message"].rpartition(" Try ")[2])
            if advice and not args.no_advice:
                after.append(score_of(summary_of(args.folder, overrides + advice, seed)))
                advised, helped = advised + 1, helped + (after[-1] > score)
        harmed, found = harmed + counts[0], found + counts[1]
        scores, cured = (", ".join(f"{x:.4g}" for x in some) for some in (before, after))
        print_row(task, f"`{fault}`", f"`{code}`", scores, *counts, cured or "-")
    print(
        f"\nIt came first in {found} of {harmed} harmed runs, and the first finding's advice "
        f"helped in {helped} of {advised}. {sum(false_alarms)} of {len(false_alarms)} other runs "
        "had a false warning."
    )


if __name__ == "__main__":
    main()
