"""The general defaults on twelve standard tasks, beside the RL Zoo's PPO, which is tuned for each.

    python scripts/suite.py runs/suite --seeds 0 1 2

A run gets no setting but the id and the budget. Repeat the command to go on after a stop.
It needs `pip install ".[benchmark]"`, and about an hour of one core for each seed.
"""

import argparse
import csv
import json
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tabulate import tabulate


class Task(NamedTuple):
    id: str
    steps: int
    episodes: int  # of the evaluation, which is greedy, as the Zoo's is
    zoo: float  # from rl-baselines3-zoo's benchmark, partly for earlier versions of the task
    is_held_out: bool = False  # never tune on these


TASKS = [
    Task("MountainCarContinuous-v0", 20_000, 100, 88.3),
    Task("Pendulum-v1", 100_000, 200, -172),
    Task("minigrid:MiniGrid-DoorKey-5x5-v0", 100_000, 200, 0.964),
    Task("minigrid:MiniGrid-Unlock-v0", 100_000, 200, 0.963, is_held_out=True),
    Task("Ant-v5", 1_000_000, 20, 1327),
    Task("HalfCheetah-v5", 1_000_000, 20, 5819),
    Task("Hopper-v5", 1_000_000, 20, 2410),
    Task("Swimmer-v5", 1_000_000, 20, 282),
    Task("Walker2d-v5", 1_000_000, 20, 3479, is_held_out=True),
    Task("MountainCar-v0", 1_000_000, 100, -110),
    Task("Acrobot-v1", 1_000_000, 100, -73.5, is_held_out=True),
    Task("LunarLander-v3", 1_000_000, 100, 242, is_held_out=True),
]


def command(name: str, *arguments: object) -> list[str]:
    start = f"from rlgrad.cli.{name} import main; main()"
    return [sys.executable, "-c", start, *map(str, arguments)]


def sweep(tasks: list[Task], folder: Path, *settings: str) -> None:
    """One for each budget. A failed run does not stop the rest, and the report counts it."""
    for (steps, episodes), alike in groupby(tasks, lambda task: (task.steps, task.episodes)):
        arguments = [
            *("-m", "env=gym", f"env.id={','.join(task.id for task in alike)}", *settings),
            *(f"train.total_steps={steps}", f"eval.episodes={episodes}", "eval.greedy=true"),
            f"hydra.sweep.dir={folder / f'{steps}_{episodes}'}",
        ]
        subprocess.run(command("train", *arguments), check=False)


def scores(folder: Path) -> dict[str, list[float]]:
    report = subprocess.check_output(command("report", folder, "--json"))
    return {group["environment"]: group["scores"] for group in json.loads(report)["groups"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tasks", nargs="+", choices=[task.id for task in TASKS], metavar="ID")
    args = parser.parse_args()
    tasks = [task for task in TASKS if args.tasks is None or task.id in args.tasks]

    sweep(tasks, args.folder / "ppo", f"seed={','.join(map(str, args.seeds))}")
    sweep([t._replace(episodes=20) for t in tasks], args.folder / "random", "policy=random")
    trained = scores(args.folder / "ppo")
    random = {name: score for name, (score,) in scores(args.folder / "random").items()}

    baselines = args.folder / "zoo.csv"
    with baselines.open("w", newline="") as file:
        lines = [(task.id, random[task.id], task.zoo) for task in tasks]
        csv.writer(file).writerows([("environment", "random", "reference"), *lines])
    page = args.folder / "report.html"
    report = command("report", args.folder / "ppo", "--baselines", baselines, "--html", page)
    subprocess.run(report, check=True, stdout=subprocess.DEVNULL)

    rows = []
    for task in tasks:
        middle = median(trained[task.id])
        share = (middle - random[task.id]) / (task.zoo - random[task.id])
        each = ", ".join(f"{score:.4g}" for score in trained[task.id])
        name = task.id + (" (held out)" if task.is_held_out else "")
        rows.append([name, task.steps, random[task.id], task.zoo, each, middle, share])
    header = ["Task", "Steps", "Random", "RL Zoo", "Each seed", "Median", "Share of the Zoo's gain"]
    print(tabulate(rows, header, "pipe", floatfmt=".4g", intfmt=","))
    print(f"\nAt or above the Zoo: {sum(row[-1] >= 1 for row in rows)} of {len(rows)}. See {page}.")


if __name__ == "__main__":
    main()
