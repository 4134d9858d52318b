"""The scores that a search's next trials must reach on their way, or else end early."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rlgrad.runs import reading
from rlgrad.runs.scores import WINDOW

_RUNGS = (0.2, 0.35, 0.6)  # shares of the budget
_KEPT = 0.25  # of the earlier runs that came as far, the best share that sets the bar
_FEWEST_EARLIER = 2


def bars(earlier: Sequence[Path], total_steps: int) -> Iterator[tuple[int, float]]:
    """Successive halving. A bar depends on finished runs alone, so a repeated search repeats it."""
    curves = [reading.series(reading.read_lines(run), "episode/return") for run in earlier]
    lengths = [reading.read_summary(run).get("steps", 0) for run in earlier]
    for step in sorted({max(1, round(rung * total_steps)) for rung in _RUNGS}):
        means = [
            scores[steps <= step][-WINDOW:].mean()
            for (steps, scores), length in zip(curves, lengths, strict=True)
            if length >= step and (steps <= step).any()
        ]
        if len(means) >= _FEWEST_EARLIER:
            yield step, float(np.quantile(means, 1 - _KEPT))
