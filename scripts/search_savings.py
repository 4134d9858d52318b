"""Searches with and without a pruner, as a Markdown table.

Example: python scripts/search_savings.py runs/searches train.total_steps=16k

Each search's best setting is then trained on new seeds. Further arguments go to `rlgrad-train`.
"""

import argparse
import subprocess
from pathlib import Path
from statistics import fmean

import yaml

from rlgrad.runs.reading import read_summary

NEW_SEEDS = "seed=100,101,102"


def sweep(folder: Path, *overrides: str) -> list[dict]:
    command = ["rlgrad-train", "-m", *overrides, f"hydra.sweep.dir={folder}"]
    subprocess.run(command, check=True, capture_output=True)
    return [read_summary(file.parent) for file in folder.glob("*/summary.json")]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--searches", type=int, nargs="+", default=[0, 1, 2, 3, 4], help="seeds")
    parser.add_argument("--pruner", default="median")
    args = parser.parse_args()
    print("| Search | Steps, in full | Ending early | On new seeds, in full | Ending early |")
    print("| --- " * 5 + "|")
    for seed in args.searches:
        steps = []
        scores = []
        for name, pruner in (("full", "null"), ("early", args.pruner)):
            folder = args.folder / f"{name}_{seed}"
            search = ("hydra/sweeper=optuna", f"hydra.sweeper.sampler.seed={seed}", f"seed={seed}")
            trials = sweep(folder, *search, f"hydra.sweeper.pruner={pruner}", *args.overrides)
            steps.append(sum(run["steps"] for run in trials))
            best = yaml.safe_load((folder / "optimization_results.yaml").read_text())["best_params"]
            settings = [*args.overrides, *(f"{key}={value}" for key, value in best.items())]
            runs = sweep(args.folder / f"{name}_{seed}_best", *settings, NEW_SEEDS)
            scores.append(fmean(run["eval"]["mean"] for run in runs))
        cells = [seed, *(f"{count:,}" for count in steps), *(f"{score:.0f}" for score in scores)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
