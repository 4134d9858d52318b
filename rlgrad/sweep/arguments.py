"""From a sweep's command line to its jobs, each with a name and its overrides."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from rlgrad.config.keys import GROUPS
from rlgrad.errors import InputError, suggest
from rlgrad.frontend.arguments import CHOICE_KEYS, Command, is_swept, key_of
from rlgrad.frontend.sweeping import SEARCH, Sweep, count_values, list_seeds, prepare_engines
from rlgrad.runs.reading import folder_name
from rlgrad.system.processes import under_torchrun
from rlgrad.system.text import say, warn

_SECTIONS_WITH_OPTIONS = ("algo.", "env.", "network.", "optimizer.")
_MAX_JOBS = 10_000


@dataclass
class SweepRequest:
    arguments: list[str]  # for Hydra
    trial_seeds: list[str] = field(default_factory=list)  # that each trial of a search averages
    optional_keys: set[str] = field(default_factory=set)  # that only some swept choices may have


def read_request(command: Command) -> SweepRequest:
    """Check the command, and rewrite what Hydra would get wrong."""
    arguments = list(command.arguments)
    request = SweepRequest(arguments)
    overrides = [argument for argument in arguments if "=" in argument and argument[0] != "-"]
    keys = set(map(key_of, overrides))
    engines = prepare_engines(arguments)
    if not command.is_sweep:
        if engines and not any(argument.startswith(("-c", "--cfg")) for argument in arguments):
            warn(f"{engines[0]} has no effect without -m. This is one run, on this machine.")
        return request
    if under_torchrun():
        raise InputError("torchrun makes one run of several processes. Run a sweep without it.")
    if "hydra.run.dir" in keys:
        warn("hydra.run.dir has no effect on a sweep. Give it hydra.sweep.dir=PATH.")

    swept = {key_of(override): override for override in overrides if is_swept(override)}
    is_search = SEARCH in engines
    jobs = math.prod(count_values(swept[key]) for key in swept if key == "seed" or not is_search)
    if jobs > _MAX_JOBS:
        raise InputError(
            f"That sweep has {jobs:,} jobs, and the limit is {_MAX_JOBS:,}. Sweep fewer values."
        )
    if is_search:
        if seeds := swept.pop("seed", None):  # a search over seeds would find only luck
            arguments.remove(seeds)
            request.trial_seeds = list_seeds(seeds)
        if not (swept or any(key.startswith(("hydra.sweeper.params", "search")) for key in keys)):
            arguments.insert(arguments.index(SEARCH), "search=${algo}")
    elif "search" in keys:
        raise InputError(f"search= needs {SEARCH}. Add that.")
    if swept.keys() & GROUPS:
        for override in overrides:
            if override.startswith(_SECTIONS_WITH_OPTIONS):
                # Hydra would fail every job for a key that one choice lacks, unless it may add it.
                arguments[arguments.index(override)] = f"++{override}"
                request.optional_keys.add(key_of(override))
    return request


class Job(NamedTuple):
    name: str
    overrides: tuple[str, ...]


class Planner:
    def __init__(self, request: SweepRequest, sweep: Sweep) -> None:
        self._request = request
        self._sweep = sweep
        self._keys_of = cache(sweep.keys)
        self._say_once = cache(say)

    def jobs(self, values: Sequence[str], trial: int | None = None) -> list[Job]:
        """The job for these swept values, or for a trial of a search one job for each seed."""
        given = self._sweep.overrides | {key_of(value): value for value in values}
        given.pop("search", None)
        chosen = _choices(given.values())
        for key in sorted(self._request.optional_keys):
            given[key] = given[key].removeprefix("++")
            if key not in self._keys_of(chosen):
                self._say_once(f"{' '.join(chosen)} has no {key}, and runs without it.")
                del given[key]
        varied = [given[key].lstrip("+") for key in given if key in self._sweep.swept]
        if trial is not None:
            varied = [f"trial={trial:03}", *map(shortened, varied)]
        seeds = [[seed] for seed in self._request.trial_seeds] or [[]]
        return [
            Job(folder_name(",".join(varied + seed) or "job"), (*given.values(), *seed))
            for seed in seeds
        ]

    def grid(self) -> list[Job]:
        """Raises `InputError` for a key that none of the swept choices has."""
        combinations = self._sweep.grid()
        if self._request.optional_keys:
            fixed = [o for key, o in self._sweep.overrides.items() if key not in self._sweep.swept]
            known = {k for c in combinations for k in self._keys_of(_choices([*fixed, *c]))}
            for key in sorted(self._request.optional_keys - known):
                raise InputError(f"Unknown key '{key}'. {suggest(key, known)}")
        return list(dict.fromkeys(job for values in combinations for job in self.jobs(values)))


def _choices(overrides: Iterable[str]) -> tuple[str, ...]:
    return tuple(override for override in overrides if key_of(override) in CHOICE_KEYS)


def shortened(override: str) -> str:
    """A search varies many keys, and its trial's number keeps the name unique anyway."""
    key, _, value = override.partition("=")
    key = key.rpartition(".")[2]
    with suppress(ValueError):
        if not value.isdecimal():
            return f"{key}={float(value):.3g}"
    return f"{key}={value}"
