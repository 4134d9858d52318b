"""From the overrides that a sweeper proposes to the jobs that run, each with a name."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from rlgrad.config.hydra.arguments import CHOICE_KEYS
from rlgrad.config.hydra.overrides import is_swept, key_of
from rlgrad.config.hydra.sweeping import Sweep
from rlgrad.errors import InputError, suggest
from rlgrad.runs.reading import folder_name
from rlgrad.sweep.arguments import SweepRequest
from rlgrad.system.text import say


class Job(NamedTuple):
    name: str
    overrides: tuple[str, ...]


class Planner:
    def __init__(self, request: SweepRequest, sweep: Sweep) -> None:
        self._request, self._keys_of = request, cache(sweep.keys)
        given = {key_of(override): override for override in sweep.overrides}
        self._fixed = {key: override for key, override in given.items() if not is_swept(override)}
        self._announced: set[str] = set()

    def jobs(self, proposed: Sequence[str], trial: int | None) -> list[Job]:
        """One job, or for a trial of a search one for each of its seeds."""
        # Optuna passes fixed values on as Python prints them, which turns null into "None".
        overrides = [self._fixed.get(key_of(override), override) for override in proposed]
        overrides = [o.removeprefix("++") if self._is_optional(o) else o for o in overrides]
        overrides = [o for o in overrides if key_of(o) != "search" and self._applies(o, overrides)]
        varied = [o.lstrip("+") for o in overrides if key_of(o) not in self._fixed]
        if trial is not None:
            varied = [f"trial={trial:03}", *map(_shortened, varied)]
        extras = [[f"seed={seed}"] for seed in self._request.trial_seeds] or [[]]
        return [
            Job(folder_name(",".join([*varied, *extra]) or "job"), (*overrides, *extra))
            for extra in extras
        ]

    def check_keys(self, proposals: Sequence[Sequence[str]]) -> None:
        """A key that none of a grid's choices has is a typing error."""
        known = {key for proposed in proposals for key in self._keys_of(_choices(proposed))}
        if key := min(self._request.optional_keys - known, default=None):
            raise InputError(f"Unknown key '{key}'. {suggest(key, known)}")

    def _is_optional(self, override: str) -> bool:
        return key_of(override) in self._request.optional_keys

    def _applies(self, override: str, overrides: Sequence[str]) -> bool:
        choices, key = _choices(overrides), key_of(override)
        if not self._is_optional(override) or key in self._keys_of(choices):
            return True
        line = f"{' '.join(choices)} has no {key}, and runs without it."
        if line not in self._announced:
            self._announced.add(line)
            say(line)
        return False


def _choices(overrides: Sequence[str]) -> tuple[str, ...]:
    return tuple(override for override in overrides if key_of(override) in CHOICE_KEYS)


def _shortened(override: str) -> str:
    """A search varies many keys, and its trial's number keeps the name unique anyway."""
    key, _, value = override.partition("=")
    key = key.rpartition(".")[2]
    with suppress(ValueError):
        if not value.isdecimal():
            return f"{key}={float(value):.3g}"
    return f"{key}={value}"
