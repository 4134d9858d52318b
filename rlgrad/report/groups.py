"""Sorting runs into environments, and there into groups that differ only by seed."""

import json
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rlgrad.config.keys import evaluation_changes, role_of
from rlgrad.config.types import FORMAT, MACHINE, RECORD, SCORE
from rlgrad.report.runs import Run
from rlgrad.report.settings import CHOICES, differing_keys, environment_name, labels, show

_Item = TypeVar("_Item")

_INCIDENTAL = MACHINE | RECORD | FORMAT  # they say nothing of what a run set out to learn
_MOST_KEYS_IN_A_NAME = 4


@dataclass
class Group:
    name: str
    environment: str
    runs: list[Run]
    prefix: str = ""  # of the name, which tells the environment if there are several
    tuning: dict[str, Any] = field(default_factory=dict)  # if it stands for the best of several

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
        return dict(self.tuning.get("settings", self.runs[0].settings))


def group_runs(runs: Iterable[Run]) -> list[Group]:
    readable = [run for run in runs if run.settings]
    environments = _split(readable, lambda run: _fingerprint(_rules(run.settings)))
    titles = _titles([members[0].settings for members in environments])
    groups = []
    for title, members in zip(titles, environments, strict=True):
        sets = _sets_of_seeds(members)
        prefix = f"{title}: " if len(environments) > 1 else ""
        names = _names([runs[0].settings for runs in sets])
        if any(name.count("=") > _MOST_KEYS_IN_A_NAME for name in names):
            names = _names_from_a_sweep(sets) or names
        groups += [Group(prefix + n, title, s, prefix) for n, s in zip(names, sets, strict=True)]
    return groups


def by_environment(groups: Iterable[Group]) -> list[list[Group]]:
    return _split(groups, lambda group: group.environment)


def differing_settings(groups: Sequence[Group]) -> list[str]:
    """The keys that change what is learned or scored, whether or not a name shows them."""
    return differing_keys([_essentials(group.settings) for group in groups])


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


def families(groups: Sequence[Group], keys: Collection[str]) -> dict[str, list[Group]]:
    """One environment's groups that are alike apart from these keys, under a name for each set."""
    ignored = {*keys}
    if ignored & {*CHOICES}:  # whatever follows from a choice, such as its preset, goes with it
        alike = _split(groups, lambda group: tuple(labels(group.settings, CHOICES)))
        varied = {key for some in alike for key in differing_keys([g.settings for g in some])}
        ignored |= {*differing_keys([group.settings for group in groups])} - varied - {*CHOICES}

    def rest(group: Group) -> dict[str, Any]:
        settings = _essentials(group.settings).items()
        return {key: value for key, value in settings if key not in ignored and value is not None}

    sets = _split(groups, lambda group: _fingerprint(rest(group)))
    names = _names([rest(members[0]) for members in sets])
    return {groups[0].prefix + name: members for name, members in zip(names, sets, strict=True)}


def _split(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    parts: dict[Hashable, list[_Item]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def _fingerprint(settings: Mapping[str, Any]) -> str:
    return json.dumps({**settings, "seed": None}, sort_keys=True, default=str)


def _rules(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the evaluation, so that runs which only trained differently can be compared."""
    evaluated = {**settings, **evaluation_changes(settings)}.items()
    return {k: v for k, v in evaluated if SCORE in role_of(k) and not k.startswith("eval.env.")}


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
    titles = []
    for config in configs:
        namesakes = [
            _rules(other)
            for other in configs
            if environment_name(other) == environment_name(config)
        ]
        rules = labels(_rules(config), differing_keys(namesakes))
        titles.append(" ".join([environment_name(config), *rules]))
    return titles


def _names(configs: list[dict[str, Any]]) -> list[str]:
    """The choices that differ, then what differs among groups with the same choices.

    So a preset, which follows from the choice of an algorithm, stays out of the name.
    """
    choices = [key for key in differing_keys(configs) if key in CHOICES]
    names = [""] * len(configs)
    for indices in _split(range(len(configs)), lambda i: tuple(labels(configs[i], choices))):
        keys = differing_keys([configs[i] for i in indices])
        telling = [key for key in keys if not role_of(key) & _INCIDENTAL]
        # The shortest form that tells them apart:
        for shown, rounded in ((telling, True), (telling, False), (keys, False)):
            for i in indices:
                names[i] = " ".join(labels(configs[i], [*choices, *shown] or CHOICES[:1], rounded))
            if len({names[i] for i in indices}) == len(indices):
                break
    return [
        name if "algo._target_" in configs[0] or name != "algo=null" else "all" for name in names
    ]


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
