"""Draw the training score of some runs against steps and against minutes.

Example: python scripts/plot_curves.py docs/pong.png runs/pong/seed_* --target 18
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from run_metrics import read_series

from rlgrad.runs.scores import WINDOW


def read_curve(run: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Steps, minutes and the running mean score, at the end of each episode."""
    steps, scores = read_series(run, "episode/return")
    means = [scores[max(0, end - WINDOW) : end].mean() for end in range(1, len(scores) + 1)]
    return steps, np.interp(steps, *read_series(run, "time/seconds")) / 60, np.array(means)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("image", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--target", type=float, help="draw a line at this score")
    args = parser.parse_args()

    figure = Figure(figsize=(9, 3.3), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    for run in args.runs:
        steps, minutes, means = read_curve(run)
        by_steps.plot(steps / 1000, means, linewidth=1)
        by_time.plot(minutes, means, linewidth=1)
    by_steps.set(xlabel="Thousands of steps", ylabel=f"Mean score of the last {WINDOW} episodes")
    by_time.set(xlabel="Minutes")
    for axes in (by_steps, by_time):
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.25)
        if args.target is not None:
            axes.axhline(args.target, color="grey", linestyle="--", linewidth=1)
    figure.savefig(args.image, dpi=110)


if __name__ == "__main__":
    main()
