"""How often 95% intervals from a few simulated seeds cover the truth, as a Markdown table.

Example: python scripts/interval_coverage.py
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.stats import trim_mean

from rlgrad.report.aggregates import improvement, pooled_iqm, stratified_interval
from rlgrad.report.intervals import mean_interval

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
            (mean_interval(scores, trim=0.25), iqm),
        )
        hits.append([low <= truth <= high for (low, high), truth in found])
    return np.mean(hits, axis=0)


def aggregate_coverage(draw: Draw, seeds: int, environments: int, trials: int) -> np.ndarray:
    """Of the intervals across environments, for the IQM and the probability of improvement."""
    levels, scales = np.linspace(0, 1, environments), np.geomspace(0.02, 0.3, environments)
    unit = draw((100_000,)).std()

    def scores(count: int, lead: float = 0) -> list[np.ndarray]:
        return [a + b * (lead + draw((count,)) / unit) for a, b in zip(levels, scales, strict=True)]

    iqm, chance = (
        pooled_iqm(scores(100_000)),
        np.mean(draw((10**6,)) / unit + 0.5 > draw((10**6,)) / unit),
    )
    hits = []
    for _ in range(trials):
        first, second = scores(seeds), scores(seeds, 0.5)
        found = (
            (stratified_interval(pooled_iqm, first), iqm),
            (stratified_interval(improvement, second, first), chance),
        )
        hits.append([low <= truth <= high for (low, high), truth in found])
    return np.mean(hits, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--aggregates", action="store_true", help="across five environments")
    args = parser.parse_args()
    if args.aggregates:
        print("| Scores | Seeds | IQM | Probability of improvement |\n" + "| --- " * 4 + "|")
        for name, draw in SCORES.items():
            for seeds in (3, 5, 10):
                shares = (f"{x:.0%}" for x in aggregate_coverage(draw, seeds, 5, args.trials))
                print(f"| {name} | {seeds} | {' | '.join(shares)} |", flush=True)
        return
    print("| Scores | Seeds | Mean: bootstrap | Mean: Student | IQM: bootstrap | IQM: Student |")
    print("| --- " * 6 + "|")
    for name, draw in SCORES.items():
        for seeds in (3, 5, 10):
            shares = " | ".join(f"{share:.0%}" for share in coverage(draw, seeds, args.trials))
            print(f"| {name} | {seeds} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
