"""Reading a run's `metrics.jsonl`, for the scripts that draw."""

from pathlib import Path

import numpy as np

from rlgrad.runs.reading import read_lines, series


def read_series(run: Path, key: str) -> np.ndarray:
    """The steps and the values of the rows that hold `key`, [2, rows]."""
    return series(read_lines(run), key)[:2]
