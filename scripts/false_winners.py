"""How often `--best-over` names a winner among simulated algorithms, as a Markdown table.

Example: python scripts/false_winners.py

Scores are normal, with a deviation of 1. The settings of one algorithm are all equally good,
which leaves the most room for luck.
"""

import argparse
from statistics import fmean

import numpy as np

from rlgrad.report.groups import cross_validated
from rlgrad.report.intervals import judge

# The settings that each algorithm tries, and the lead of the last one.
SWEEPS = [
    *(((3, 3), 0), ((3, 3, 3), 0), ((3, 30), 0), ((1, 10), 0), ((3, 3, 30), 0)),
    *(((3, 3), 2), ((3, 3, 3), 2)),
]
random = np.random.default_rng(0)


def winners(tried: tuple[int, ...], lead: float, seeds: int) -> list[str | None]:
    """Of one sweep: cross-validated, and with the best scored on the seeds that chose it."""
    fair, naive = {}, {}
    for place, count in enumerate(tried):
        scores = random.normal(lead * (place == len(tried) - 1), size=(count, seeds))
        settings = [dict(enumerate(row)) for row in scores.tolist()]
        fair[str(place)] = [settings[k][seed] for seed, k in cross_validated(settings).items()]
        naive[str(place)] = max(scores.tolist(), key=fmean)
    counts = {str(place): count for place, count in enumerate(tried)}
    return [judge(ranked(fair), 0, naive, counts).winner, judge(ranked(naive)).winner]


def ranked(scores: dict[str, list[float]]) -> dict[str, list[float]]:
    return dict(sorted(scores.items(), key=lambda item: -fmean(item[1])))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sweeps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 10])
    args = parser.parse_args()
    print("| Settings of each | Lead of the last | Seeds | `--best-over` | Not cross-validated |")
    print("| --- " * 5 + "|")
    for seeds in args.seeds:
        for tried, lead in SWEEPS:
            found = [winners(tried, lead, seeds) for _ in range(args.sweeps)]
            right = str(len(tried) - 1)
            named = [[w == right if lead else w is not None for w in pair] for pair in found]
            shares = " | ".join(f"{share:.1%}" for share in np.mean(named, axis=0))
            print(f"| {', '.join(map(str, tried))} | {lead} | {seeds} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
