"""`rlgrad-train algo=ppo env=pong` from start to exit, in turns with another install's.

Run it when nothing else does.
"""

import argparse
import json
from pathlib import Path
from statistics import median

from footprint import run_and_watch


def timed(command: str, seed: int, folder: Path) -> float:
    settings = ["algo=ppo", "env=pong", f"seed={seed}", f"hydra.run.dir={folder}"]
    seconds, peak = run_and_watch([command, *settings])
    summary = json.loads((folder / "summary.json").read_text())
    result = f"{summary['steps']:,} steps, evaluation {summary['eval']['mean']}"
    print(f"{folder}: {seconds:.0f} s, {peak / 1e9:.2f} GB, {result}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs")
    parser.add_argument("other", help="the path of the other install's rlgrad-train")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()

    commands = {"this": "rlgrad-train", "other": args.other}
    turns = [
        [timed(command, seed, args.folder / f"{name}_{seed}") for name, command in commands.items()]
        for seed in args.seeds
    ]
    this, other = map(median, zip(*turns, strict=True))
    print(f"Medians: {this:.0f} s beside {other:.0f} s, a ratio of {this / other:.2f}")


if __name__ == "__main__":
    main()
