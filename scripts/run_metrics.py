"""Reading a run's `metrics.jsonl`, for the scripts that draw."""

import json
from pathlib import Path

import numpy as np


def read_series(run: Path, key: str) -> np.ndarray:
    """The steps and the values of the rows that hold `key`, [2, rows]."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return np.array([(row["step"], row[key]) for row in rows if key in row]).T
