"""Measure what checkpoints cost a run, and what resuming it costs beside a fresh start.

Example: python scripts/resume_cost.py runs/cost env=pong train.total_steps=1e6

A start-up lasts from the command to the end of its first update. Each resume is of a copy.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import rlgrad
from rlgrad.training.checkpointer import Checkpointer

COMMAND = [sys.executable, "-c", "from rlgrad.cli.train import main; main()"]


def train_and_time_saves(overrides: list[str], run: Path) -> tuple[dict[str, Any], float]:
    save, seconds = Checkpointer.save, []

    def timed_save(checkpointer: Checkpointer, again: bool = False) -> None:
        start = time.perf_counter()
        save(checkpointer, again)
        seconds.append(time.perf_counter() - start)

    with mock.patch.object(Checkpointer, "save", timed_save):
        return rlgrad.train(rlgrad.make_config(*overrides), run), sum(seconds)


def start_up_seconds(arguments: list[str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        next(line for line in process.stdout if "steps/s" in line)
        process.kill()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    summary, saving = train_and_time_saves(args.overrides, args.folder / "run")
    seconds, steps = summary["seconds"], summary["steps"]
    print(f"Checkpoints took {saving:.2f} s, {saving / seconds:.2%} of {seconds:.0f} s.")
    for number in range(args.rounds):
        fresh_folder = args.folder / f"fresh_{number}"
        fresh = start_up_seconds([*args.overrides, f"hydra.run.dir={fresh_folder}"])
        copy = shutil.copytree(args.folder / "run", args.folder / f"resumed_{number}")
        resumed = start_up_seconds([f"resume={copy}", f"train.total_steps={2 * steps}"])
        print(f"A fresh start took {fresh:.1f} s, and resuming at step {steps:,} {resumed:.1f} s.")


if __name__ == "__main__":
    main()
