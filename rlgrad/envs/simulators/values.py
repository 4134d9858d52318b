"""Reading a simulator's arrays and its `info`, whichever library they come from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from rlgrad.envs.validation import look_up


def is_foreign(value: Any) -> bool:
    """Return whether it is an array of another library than numpy and torch, such as JAX."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | Tensor)


def as_array(value: Any) -> Any:
    """Return a tensor for an array that may be on a GPU, and else a numpy copy."""
    if is_foreign(value):
        return from_dlpack(value)
    return value if isinstance(value, Tensor) else np.array(value)


def merged(chosen: Tensor, new: Sequence[Tensor], old: Sequence[Tensor]) -> list[Tensor]:
    """Return for each pair the `chosen` rows of the first and the other rows of the second."""
    pairs = zip(new, old, strict=True)
    return [a.where(chosen.view(-1, *[1] * (a.dim() - 1)), b) for a, b in pairs]


def reporters(info: Any, key: str) -> Any:
    """Return the flags that Gymnasium keeps under `_KEY` for those that reported KEY, or None."""
    outer, dot, inner = ("", "", key) if key in info else key.rpartition(".")
    return look_up(info, f"{outer}{dot}_{inner}")


def info_rows(info: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Split a batched `info`. A value with no row for each environment goes to all of them."""
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, values in info.items():
        if str(key).startswith("_") or key in ("final_obs", "final_observation", "final_info"):
            continue
        if isinstance(values, Mapping):
            values = info_rows(values, count)
        elif isinstance(values, Tensor):
            values = values.numpy(force=True).copy()
        has_rows = isinstance(values, list) or getattr(values, "ndim", 0) > 0
        if not (has_rows and len(values) == count):
            values = [values] * count
        flags = info.get(f"_{key}")
        for index, row in enumerate(rows):
            if flags is None or flags[index]:
                row[key] = values[index]
    return rows
