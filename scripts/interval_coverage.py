"""How often 95% intervals from a few simulated seeds cover the truth, as a Markdown table.

Example: python scripts/interval_coverage.py
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.stats import trim_mean

from rlgrad.report.intervals import interquartile_interval, mean_interval

RESAMPLES = 2000
random = np.random.default_rng(0)
Draw = Callable[[tuple[int, ...]], np.ndarray]
SCORES: dict[str, Draw] = {
    "Normal": lambda shape: random.normal(size=shape),
    "Skewed (exponential)": lambda shape: -random.exponential(size=shape),
    "One seed in five fails": lambda shape: (
        random.normal(size=shape) - 20 * (random.random(shape) < 0.2)
    ),
}


def coverage(draw: Draw, seeds: int, trials: int) -> np.ndarray:
    """Of the percentile bootstrap and of Student's interval, for the mean and then the IQM."""
    population = draw((2_000_000,))
    mean, iqm = population.mean(), trim_mean(population, 0.25)
    hits = []
    for scores in draw((trials, seeds)):
        resampled = random.choice(scores, (RESAMPLES, seeds))
        found = (
            (np.quantile(resampled.mean(1), [0.025, 0.975]), mean),
            (mean_interval(scores), mean),
            (np.quantile(trim_mean(resampled, 0.25, axis=1), [0.025, 0.975]), iqm),
            (interquartile_interval(scores), iqm),
        )
        hits.append([low <= truth <= high for (low, high), truth in found])
    return np.mean(hits, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=4000)
    args = parser.parse_args()
    print("| Scores | Seeds | Mean: bootstrap | Mean: Student | IQM: bootstrap | IQM: Student |")
    print("| --- " * 6 + "|")
    for name, draw in SCORES.items():
        for seeds in (3, 5, 10):
            shares = " | ".join(f"{share:.0%}" for share in coverage(draw, seeds, args.trials))
            print(f"| {name} | {seeds} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
