"""Reading a sweep's command line, and rewriting what Hydra would get wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from rlgrad.config.hydra.arguments import Command
from rlgrad.config.hydra.overrides import is_swept, key_of, parse
from rlgrad.config.keys import GROUPS, choices
from rlgrad.errors import InputError
from rlgrad.system.processes import under_torchrun
from rlgrad.system.text import warn

# For each choice of an engine: its plug-in, and the extra that installs it.
_ENGINES = {
    "hydra/launcher=joblib": ("hydra_joblib_launcher", "joblib"),
    "hydra/launcher=submitit_local": ("hydra_submitit_launcher", "slurm"),
    "hydra/launcher=submitit_slurm": ("hydra_submitit_launcher", "slurm"),
    "hydra/sweeper=optuna": ("hydra_optuna_sweeper", "optuna"),
}
_SECTIONS_WITH_OPTIONS = ("algo.", "env.", "network.", "optimizer.")
_MOST_JOBS = 10_000


@dataclass
class SweepRequest:
    command: Command  # as it was typed
    arguments: list[str]  # for Hydra
    finished_trials: int = 0  # that an Optuna storage holds already
    trial_seeds: list[str] = field(default_factory=list)  # that each trial of a search averages
    optional_keys: set[str] = field(default_factory=set)  # that only some swept choices may have


def read_request(command: Command) -> SweepRequest:
    arguments, request = command.arguments, SweepRequest(command, list(command.arguments))
    overrides = [argument for argument in arguments if "=" in argument and argument[0] != "-"]
    engines = [override for override in overrides if override in _ENGINES]
    for engine in engines:
        _check_installed(engine)
    names = [engine.partition("=")[2] for engine in engines]
    if ready := [name for name in names if name in choices("hydra/engine")]:
        _insert_before(request.arguments, overrides, f"+hydra/engine=[{','.join(ready)}]")
    if not command.is_sweep:
        if engines and not any(argument.startswith(("-c", "--cfg")) for argument in arguments):
            warn(f"{engines[0]} has no effect without -m. This is one run, on this machine.")
        return request
    if under_torchrun():
        raise InputError("torchrun makes one run of several processes. Run a sweep without it.")
    swept = {key_of(override): override for override in overrides if is_swept(override)}
    grid = ["seed"] if "hydra/sweeper=optuna" in engines else swept
    if (jobs := math.prod(_count(swept[key]) for key in grid if key in swept)) > _MOST_JOBS:
        raise InputError(
            f"That sweep has {jobs:,} jobs, and the limit is {_MOST_JOBS:,}. Sweep fewer values."
        )
    if any(key_of(override) == "hydra.run.dir" for override in overrides):
        warn("hydra.run.dir has no effect on a sweep. Give it hydra.sweep.dir=PATH.")

    if "hydra/sweeper=optuna" in engines:
        if seeds := swept.pop("seed", None):  # a search over seeds would find only luck
            request.arguments.remove(seeds)
            request.trial_seeds = _values(seeds)
        has_space = any(key_of(o).startswith(("hydra.sweeper.params", "search")) for o in overrides)
        if not swept and not has_space:
            _insert_before(request.arguments, overrides, "search=${algo}")
    elif any(key_of(override) == "search" for override in overrides):
        raise InputError("search= needs hydra/sweeper=optuna. Add that.")
    if swept.keys() & set(GROUPS):
        for override in overrides:
            if override.startswith(_SECTIONS_WITH_OPTIONS):
                # Hydra would fail every job for a key that one choice lacks, unless it may add it.
                request.arguments[request.arguments.index(override)] = f"++{override}"
                request.optional_keys.add(key_of(override))
    return request


def _check_installed(engine: str) -> None:
    plugin, extra = _ENGINES[engine]
    if not (find_spec("hydra_plugins") and find_spec(f"hydra_plugins.{plugin}")):
        raise InputError(f'{engine} needs a plug-in. In rlgrad\'s clone: pip install ".[{extra}]"')


def _count(override: str) -> int:
    """Without listing them, which takes minutes for a long range."""
    sweep: Any = (parsed := parse(override)).value()
    if parsed.is_range_sweep():
        return max(0, math.ceil((sweep.stop - sweep.start) / (sweep.step or 1)))
    return len(sweep.list) if parsed.is_choice_sweep() else 1


def _values(override: str) -> list[str]:
    parsed = parse(override)
    if not (parsed.is_choice_sweep() or parsed.is_range_sweep()):
        raise InputError(f"{override} should list the seeds, such as seed=0,1,2.")
    return list(parsed.sweep_string_iterator())


def _insert_before(arguments: list[str], overrides: Sequence[str], new: str) -> None:
    """Hydra takes its overrides only in one unbroken stretch."""
    arguments.insert(next(i for i, argument in enumerate(arguments) if argument in overrides), new)
