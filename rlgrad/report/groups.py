"""Sorting runs into environments, and there into groups that differ only by seed."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rlgrad.config.annotations import FORMAT, MACHINE, RECORD, SCORE
from rlgrad.config.keys import role_of
from rlgrad.report.runs import Run

_Item = TypeVar("_Item")

_INCIDENTAL = MACHINE | RECORD | FORMAT  # they say nothing of what a run set out to learn
_CHOICES = ("algo._target_", "network._target_", "optimizer._target_")
_MOST_KEYS_IN_A_NAME = 4
_SHORT_NAMES = {"GradientScaling": "gradient_scaling", "SparseMLP": "sparse_mlp"}


@dataclass
class Group:
    name: str
    environment: str
    runs: list[Run]

    @property
    def scored(self) -> list[Run]:
        return [run for run in self.runs if run.left_out is None]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.scored if run.score is not None]

    @property
    def findings(self) -> list[dict[str, Any]]:
        """One of each code, a warning before a note, with the number of runs that have it."""
        found = [(finding, run.path) for run in self.runs for finding in run.findings]
        found.sort(key=lambda pair: pair[0]["level"] != "warning")
        alike = _split(found, lambda pair: pair[0]["code"])
        return [pairs[0][0] | {"runs": len({path for _, path in pairs})} for pairs in alike]

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings


def group_runs(runs: Iterable[Run]) -> list[Group]:
    readable = [run for run in runs if run.settings]
    environments = _split(readable, lambda run: _fingerprint(_rules(run.settings)))
    titles = _titles([members[0].settings for members in environments])
    groups = []
    for title, members in zip(titles, environments, strict=True):
        sets = _sets_of_seeds(members)
        prefix = f"{title}: " if len(environments) > 1 else ""
        groups += [Group(prefix + n, title, s) for n, s in zip(_names(sets), sets, strict=True)]
    return groups


def edit_warning(groups: Sequence[Group]) -> str | None:
    """For the groups of one environment, if their runs did not all see the same code."""
    runs = [run for group in groups for run in group.scored if run.summary.get("env_sources")]
    sides = _split(runs, lambda run: show(run.summary["env_sources"]))
    was_resumed = any("," in show(run.summary["env_sources"]) for run in runs)
    if len(sides) < 2 and not was_resumed:
        return None
    listed = "; ".join(
        f"{show(first.summary['env_sources'])}: {first.path}"
        + f" and {len(rest)} more" * bool(rest)
        for first, *rest in sides
    )
    return (
        f"The code of {groups[0].environment} was edited between or during these runs, so their "
        f"scores may not be comparable. Report each side alone. Source hashes: {listed}."
    )


def differing_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config if key != "seed")
    return [key for key in keys if len({show(config.get(key)) for config in configs}) > 1]


def show(value: Any) -> str:
    """As it is written on the command line."""
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )


def _split(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    parts: dict[Hashable, list[_Item]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def _fingerprint(settings: Mapping[str, Any]) -> str:
    return json.dumps({**settings, "seed": None}, sort_keys=True, default=str)


def _rules(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if SCORE in role_of(key)}


def _essentials(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not role_of(key) & _INCIDENTAL}


def _sets_of_seeds(runs: list[Run]) -> list[list[Run]]:
    sets = []
    for alike in _split(runs, lambda run: _fingerprint(_essentials(run.settings))):
        seeds = [run.settings.get("seed") for run in alike if run.left_out is None]
        # The same seed twice means that an incidental key was swept on purpose.
        was_swept = len(set(seeds)) < len(seeds)
        sets += _split(alike, lambda run: _fingerprint(run.settings)) if was_swept else [alike]
    for members in sets:
        scored = (run for run in members if run.left_out is None)
        for first, *repeats in _split(scored, lambda run: run.settings.get("seed")):
            for run in repeats:  # counting a seed twice would narrow the interval for nothing
                run.left_out = f"repeats the config and the seed of {first.path}"
    return sets


def _titles(configs: list[dict[str, Any]]) -> list[str]:
    def plain(config: Mapping[str, Any]) -> str:
        names = (config.get(f"env.{key}") for key in ("id", "game", "name", "_target_"))
        return show(next(filter(None, names), "environment"))

    titles = []
    for config in configs:
        namesakes = [_rules(other) for other in configs if plain(other) == plain(config)]
        titles.append(" ".join([plain(config), *_labels(config, differing_keys(namesakes))]))
    return titles


def _names(sets: list[list[Run]]) -> list[str]:
    """The choices that differ, then what differs among groups with the same choices.

    So a preset, which follows from the choice of an algorithm, stays out of the name.
    """
    configs = [runs[0].settings for runs in sets]
    choices = [key for key in differing_keys(configs) if key in _CHOICES]
    names = [""] * len(sets)
    for indices in _split(range(len(sets)), lambda i: tuple(_labels(configs[i], choices))):
        keys = differing_keys([configs[i] for i in indices])
        telling = [key for key in keys if not role_of(key) & _INCIDENTAL]
        # The shortest form that tells them apart:
        for shown, rounded in ((telling, True), (telling, False), (keys, False)):
            for i in indices:
                names[i] = " ".join(
                    _labels(configs[i], [*choices, *shown] or _CHOICES[:1], rounded)
                )
            if len({names[i] for i in indices}) == len(indices):
                break
    is_long = any(name.count("=") > _MOST_KEYS_IN_A_NAME for name in names)
    return (is_long and _names_from_a_sweep(sets)) or names


def _labels(config: Mapping[str, Any], keys: Iterable[str], rounded: bool = False) -> list[str]:
    def label(key: str) -> str:
        value = show(config.get(key))
        if rounded and isinstance(config.get(key), float):
            value = show(float(f"{config[key]:.4g}"))
        if key in _CHOICES and value.startswith(("rlgrad.", "torch.")):
            name = value.rpartition(".")[2]
            value = _SHORT_NAMES.get(name, name.lower())
        return f"{key.removesuffix('._target_')}={value}"

    return [label(key) for key in keys]


def _names_from_a_sweep(sets: list[list[Run]]) -> list[str] | None:
    """What the user varied, as the folders of one sweep record it."""

    def varied(run: Run) -> str:
        parts = run.path.name.split(",")
        return " ".join(part for part in parts if not part.startswith("seed="))

    if len({run.path.parent for runs in sets for run in runs}) > 1:
        return None
    found = [set(map(varied, runs)) for runs in sets]
    names = [name for options in found for name in options if "=" in name]
    return names if len(sets) == len(names) == len(set(names)) == sum(map(len, found)) else None
