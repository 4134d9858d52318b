"""The commands that add seeds to the groups which a verdict cannot tell apart."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from rlgrad.report.groups import Group, all_runs, split
from rlgrad.report.progress import Progress
from rlgrad.report.settings import is_number
from rlgrad.system.text import for_shell

_MAX_JOBS = 100
_FEWEST_NEW_SEEDS = 2
_REPLACED = ("seed", "hydra.sweep.dir", "hydra.mode")


class MoreSeeds(NamedTuple):
    """A next round of seeds."""

    seeds: int  # that each of the groups then has
    jobs: int
    commands: list[str]


class _Recipe(NamedTuple):
    """What makes one group's runs again: a sweep's folder, and the arguments by key."""

    folder: Path
    arguments: dict[str, str]


def more_seeds(groups: list[Group], needed: int, sweeps: Sequence[Progress]) -> MoreSeeds:
    """Return a round toward `needed` seeds for these groups, which are given best first.

    A round has about 100 jobs at most. It takes fewer seeds for that, and then fewer groups, but
    always the first two.
    """
    settings_so_far = accumulate(len(group.tried or [group]) for group in groups)
    affordable = sum(count * _FEWEST_NEW_SEEDS <= _MAX_JOBS for count in settings_so_far)
    groups = groups[: max(2, affordable)]
    settings = [each for group in groups for each in group.tried or [group]]
    present = min(len(group.scores) for group in groups)
    new_seeds = min(needed - present, max(_FEWEST_NEW_SEEDS, _MAX_JOBS // len(settings)))
    first = 1 + max((run.seed for run in all_runs(settings) if is_number(run.seed)), default=0)
    seeds = f"seed=range({first},{first + new_seeds})"

    planned = dict(_recipes(sweeps))
    recipes = [planned.get(each.runs[0].path) or _repeating(each.runs[0].path) for each in settings]
    commands = [
        for_shell("rlgrad-train", "-m", *arguments, seeds, _override("hydra.sweep.dir", folder))
        for alike in split(recipes, lambda recipe: [recipe.folder, list(recipe.arguments)])
        for folder, arguments in _as_grids(alike)
    ]
    return MoreSeeds(present + new_seeds, new_seeds * len(settings), list(dict.fromkeys(commands)))


def _recipes(sweeps: Sequence[Progress]) -> Iterator[tuple[Path, _Recipe]]:
    for sweep in sweeps:
        flags = {flag: flag for flag in sweep.plan.arguments if flag.startswith("--config-")}
        for job in sweep.plan.jobs:
            if job.overrides and not sweep.plan.is_search:
                by_key = {text.partition("=")[0]: text for text in job.overrides}
                kept = {k: text for k, text in by_key.items() if k.lstrip("+") not in _REPLACED}
                yield sweep.folder / job.name, _Recipe(sweep.folder, flags | kept)


def _repeating(run: Path) -> _Recipe:
    """Return the recipe for a run that no grid has planned. Its new seeds lie beside it."""
    folder = run.absolute().with_name(f"{run.absolute().name},more_seeds")
    return _Recipe(folder, {"repeat": _override("repeat", run)})


def _override(key: str, path: Path) -> str:
    """Return `key=path`, with quotes if Hydra would read a character of it as its own."""
    text = path.as_posix()
    is_plain = all(character.isalnum() or character in "/._-: " for character in text)
    quoted = text.replace('"', '\\"')
    return f"{key}={text}" if is_plain else f'{key}="{quoted}"'


def _as_grids(recipes: list[_Recipe]) -> Iterator[tuple[Path, list[str]]]:
    """Yield the arguments of one grid if the recipes fill it, and else those of smaller grids."""
    folder, first = recipes[0]
    choices = {key: list(dict.fromkeys(each.arguments[key] for each in recipes)) for key in first}
    distinct = {tuple(each.arguments.values()) for each in recipes}
    if math.prod(map(len, choices.values())) == len(distinct):
        yield folder, list(map(_joined, choices.values()))
        return
    varying = next(key for key, texts in choices.items() if len(texts) > 1)
    for alike in split(recipes, lambda recipe: recipe.arguments[varying]):
        yield from _as_grids(alike)


def _joined(overrides: list[str]) -> str:
    """Return `a=1,2` for `a=1` and `a=2`."""
    first, *others = overrides
    return ",".join([first, *(text.partition("=")[2] for text in others)])
