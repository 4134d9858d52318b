"""Run `rlgrad-train` once for each seed, one after another, and print a Markdown table.

Example: python scripts/run_seeds.py runs/pong algo=ppo env=pong --seeds 0 1 2 3 4

Memory is the peak of the resident sizes of all the command's processes, summed.
Needs the `benchmark` extra.
"""

import argparse
import json
from pathlib import Path

from footprint import run_and_watch

COLUMNS = (
    "Seed",
    "Evaluation",
    "Worst episode",
    "Solved at step",
    "Solved after",
    "Steps/s",
    "Whole command",
    "Memory",
)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="gets one run folder for each seed")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    args = parser.parse_args()

    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    for seed in args.seeds:
        run = args.folder / f"seed_{seed}"
        command = ["rlgrad-train", *args.overrides, f"seed={seed}", f"hydra.run.dir={run}"]
        seconds, peak = run_and_watch(command)
        summary = json.loads((run / "summary.json").read_text())
        result, solved = summary["eval"], summary["solved"]
        print_row(
            seed,
            f"{result['mean']:.2f}" if result else "-",
            f"{min(result['returns']):.0f}" if result else "-",
            f"{solved['steps']:,}" if solved else "never",
            f"{solved['seconds']:.0f} s" if solved else "never",
            f"{summary['steps_per_second']:,.0f}",
            f"{seconds:.0f} s",
            f"{peak / 1e9:.2f} GB",
        )


if __name__ == "__main__":
    main()
