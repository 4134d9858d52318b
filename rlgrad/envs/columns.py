"""Reading what a batched simulator returns, as arrays with a row for each copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple
from numpy.typing import NDArray

from rlgrad.envs.actions import value_at
from rlgrad.envs.spaces import Packing, choice_counts
from rlgrad.envs.tally import Summary, look_up
from rlgrad.errors import EnvFaultError


def as_rows(value: Any, shape: tuple[int, ...], what: str) -> NDArray[Any]:
    """A tensor on the CPU is viewed, and not copied."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.shape not in (shape, (*shape, 1)):
        raise EnvFaultError(
            f"its {what} is {array.dtype} of shape {array.shape}, but should be numbers of shape "
            f"{shape}, with a row for each copy"
        )
    return array.reshape(shape)


def pack_rows(packing: Packing, obs: Any, count: int) -> NDArray[Any]:
    pieces = []
    for part in packing.parts:
        try:
            value = value_at(part.path, obs)
        except (KeyError, IndexError, TypeError):
            raise EnvFaultError(f"its {part.label} is missing") from None
        pieces.append(as_rows(value, (count, *part.shape), part.label))
    return np.hstack([x.reshape(count, -1) for x in pieces]) if packing.is_composite else pieces[0]


def info_column(info: Any, key: str, count: int) -> NDArray[np.float64]:
    """NaN for each copy that has not reported it, which Gymnasium flags under `_KEY`."""
    if (values := look_up(info, key)) is None:
        return np.full(count, np.nan)
    return np.where(has_entry(info, key), as_rows(values, (count,), f"info['{key}']"), np.nan)


def has_entry(info: Any, key: str) -> Any:
    outer, dot, inner = ("", "", key) if key in info else key.rpartition(".")
    flags = look_up(info, f"{outer}{dot}_{inner}")
    return True if flags is None else np.asarray(flags, bool)


def mask_rows(mask: Any, space: Any, count: int) -> NDArray[np.bool_]:
    """[count, choices], from such an array or from its pieces in the form of the action."""
    width = int(choice_counts(space).sum())
    if mask is None or not width:
        return np.ones((count, width), bool)
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        return np.hstack([mask_rows(mask.get(key), inner, count) for key, inner in space.items()])
    if isinstance(space, Tuple) and isinstance(mask, tuple):
        return np.hstack([mask_rows(*pair, count) for pair in zip(mask, space, strict=True)])
    if getattr(mask, "dtype", None) == np.dtype(object):  # as Gymnasium gathers lists
        mask = [np.ones(width) if row is None else np.hstack(row) for row in mask]
    allowed: NDArray[np.bool_] = as_rows(mask, (count, width), "action_mask") != 0
    return allowed


class Tallies:
    """As `Tally`, for all copies at once."""

    def __init__(self, summaries: Mapping[str, Summary], count: int) -> None:
        self._kinds = [("sum", "mean", "last").index(kind) for kind in summaries.values()]
        self.seen = np.zeros((3, count, len(summaries)))  # the sum, the count and the last

    def add(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns each copy's results so far."""
        total, count, last = self.seen
        is_given = ~np.isnan(numbers)
        total += np.where(is_given, numbers, 0)
        count += is_given
        np.copyto(last, numbers, where=is_given)
        results = np.choose(self._kinds, [total, total / np.maximum(count, 1), last])
        return np.where(count > 0, results, np.nan)
