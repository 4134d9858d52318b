"""Sorting runs into environments, there into groups of seeds, and picking the best-tuned groups."""

import json
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from rlgrad.config.keys import SCHEMA_FIELDS, evaluation_changes
from rlgrad.config.types import INTERNAL, MACHINE, RECORD, Settings
from rlgrad.report.edits import CODE
from rlgrad.report.intervals import Array, pooled
from rlgrad.report.rows import Run
from rlgrad.report.settings import defines_score, differing_keys, role, rounded, spelled
from rlgrad.runs.names import CHOICES, environment_name, short, show, with_inner_keys

_Item = TypeVar("_Item")
_INCIDENTAL = MACHINE | RECORD | INTERNAL  # they say nothing of what a run set out to learn
_MAX_KEYS_IN_A_NAME = 4
_GREEDY = "eval.greedy"


@dataclass(eq=False)
class Group:
    """The runs that differ only by their seed."""

    method: str  # what sets it apart within its environment
    prefix: str  # tells the environment, if there are several
    runs: list[Run]
    settings: Settings
    # If it stands for the best of several groups: those, the best first.
    tried: list["Group"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """What sets it apart from every other group."""
        return self.prefix + self.method

    @property
    def scores(self) -> list[float]:
        """Those of the runs that count."""
        return [run.score for run in self.runs if run.score is not None]

    @property
    def merits(self) -> list[float]:
        """The scores as they are ranked: higher is better, and a broken limit costs most."""
        return [run.merit for run in self.runs if run.merit is not None]

    @property
    def counted(self) -> list[Run]:
        """The runs that have finished or failed."""
        return [run for run in self.runs if run.counts]

    @property
    def failed(self) -> int:
        """The number of failed runs."""
        return sum(run.failed for run in self.runs)

    @property
    def tags(self) -> list[str]:
        """The tags of all its runs, each once."""
        return list(dict.fromkeys(t for run in self.runs for t in run.settings.get("tags") or ()))

    @property
    def notes(self) -> list[str]:
        """The notes of all its runs, each once."""
        return list(dict.fromkeys(filter(None, (run.settings.get("note") for run in self.runs))))

    def band(self, metric: str, axis: str) -> Array:
        """Return the pooled curve of the runs that count, or else of those that are under way.

        A curve ends with its last whole episodes, which may be long before its run does. It then
        holds its last value, so that it does not cut the other runs' curves short.
        """
        key = metric, axis
        runs = [run for run in self.counted or self.runs if key in run.curves]
        furthest = max((run.curves[key][0][-1] for run in runs), default=0)
        curves = []
        for run in runs:
            x, y = run.curves[key]
            end = min(furthest, run.summary.get(axis, 0))
            curves.append((np.r_[x, end], np.r_[y, y[-1]]) if end > x[-1] else (x, y))
        return pooled(curves)


def all_runs(groups: Iterable[Group]) -> list[Run]:
    """Return the runs of all these groups."""
    return [run for group in groups for run in group.runs]


def split(items: Iterable[_Item], key: Callable[[_Item], Any]) -> list[list[_Item]]:
    """Split the items into lists of those whose keys are equal."""
    parts: dict[str, list[_Item]] = {}
    for item in items:
        parts.setdefault(json.dumps(key(item), sort_keys=True, default=str), []).append(item)
    return list(parts.values())


def group_runs(
    runs: Iterable[Run], free: Container[str] = (), swept: Container[str] = ()
) -> dict[str, list[Group]]:
    """Return the groups by the title of each environment, which names what sets it apart.

    The keys in `free` do not set an environment apart, since they leave the score alone.
    Those in `swept` are named even before a second value has a run.
    """
    environments = list(_environments(runs, free))
    tasks = [task for task, _ in environments]
    groups = {}
    for task, members in environments:
        name = environment_name(task)
        namesakes = [other for other in tasks if environment_name(other) == name]
        keys = [key for key in differing_keys(namesakes) if key in task]
        title = f"{name} {spelled(task, keys)}".strip()
        prefix = f"{title}: " if len(environments) > 1 else ""
        sets = _sets_of_seeds(members)
        configs = [max(seeds, key=_has_typed_names).named_settings for seeds in sets]
        names = _names(configs, swept)
        if len(set(names)) < len(names):  # one file's name has stood for two targets
            configs = [with_inner_keys(seeds[0].settings) for seeds in sets]
            names = _names(configs)
        if any(name.count("=") > _MAX_KEYS_IN_A_NAME for name in names):
            names = _names_from_a_sweep(sets) or names
        groups[title] = [
            Group(method, prefix, seeds, settings)
            for method, seeds, settings in zip(names, sets, configs, strict=True)
        ]
    return groups


def differing_settings(groups: Iterable[Group]) -> list[str]:
    """Return the keys that change what is learned or scored, even if no name shows them."""
    trained = (group.settings for group in groups if not group.settings["policy"])
    return differing_keys(list(map(_essentials, trained)))


def families(groups: list[Group], keys: Iterable[str]) -> dict[str, list[Group]]:
    """Return the sets of groups that are alike apart from these keys, each under a name."""
    ignored = set(keys)
    if ignored & set(CHOICES):  # whatever follows from a choice, such as its preset, goes with it
        alike = split(groups, lambda group: spelled(group.settings, CHOICES))
        varied = set(CHOICES).union(*map(differing_settings, alike))
        ignored |= set(differing_settings(groups)) - varied

    def rest(group: Group) -> Settings:
        settings = _essentials(group.settings).items()
        return {key: value for key, value in settings if key not in ignored and value is not None}

    sets = split(groups, rest)
    return dict(zip(_names([rest(members[0]) for members in sets]), sets, strict=True))


def cross_validated(settings: Sequence[Mapping[Any, float]]) -> dict[Any, int]:
    """Return, for each seed, the setting that is best on the other seeds, if it has this one too.

    Each setting has a score for each of its seeds. The highest mean wins, or the first such.
    """
    picks = {}
    for seed in dict.fromkeys(seed for scores in settings for seed in scores):
        means = [
            _mean_or_worst([scores[other] for other in scores if other != seed])
            for scores in settings
        ]
        pick = means.index(max(means))
        if seed in settings[pick]:
            picks[seed] = pick
    return picks


def _mean_or_worst(merits: Sequence[float]) -> float:
    return fmean(merits) if merits else float("-inf")


def ranked(groups: Iterable[Group]) -> list[Group]:
    """Return the groups, the best first. Of equals, that is the one with the fewest failures."""
    return sorted(groups, key=lambda group: (-_mean_or_worst(group.merits), group.failed))


def tuned(groups: list[Group], keys: Iterable[str]) -> list[Group]:
    """Return one group for each set that differs only in these keys, less the best one's luck."""
    results = []
    for method, members in families(groups, keys).items():
        scores = [
            {run.seed: run.merit for run in group.runs if run.merit is not None}
            for group in members
        ]
        picks = cross_validated(scores)
        runs = [r for seed in picks for r in members[picks[seed]].counted if r.seed == seed]
        runs += [run for run in all_runs(members) if not run.counts]
        tried = ranked(members)
        best = tried[0]
        if len(picks) < 2:  # no other seed can choose
            runs = best.runs
        results.append(Group(method, best.prefix, runs, best.settings, tried))
    return results


def _environments(
    runs: Iterable[Run], free: Container[str]
) -> Iterator[tuple[Settings, list[Run]]]:
    """Yield what defines each environment, and its runs.

    Agents that were made to act in opposite ways are ranked apart. One that chose its own way can
    stand beside either.
    """
    for members in split((run for run in runs if run.settings), lambda run: _task(run, free)):
        task = _task(members[0], free)
        if {True, False} <= {run.settings[_GREEDY] for run in members}:
            for alike in split(members, lambda run: run.settings[_GREEDY]):
                yield task | {_GREEDY: alike[0].settings[_GREEDY]}, alike
        else:
            yield task, members


def _task(run: Run, free: Container[str]) -> Settings:
    """Return what defines the evaluation, so that runs which only trained differently compare."""
    evaluated = run.settings | evaluation_changes(run.settings)
    keys = (key for key in evaluated if defines_score(key) and not key.startswith("eval.env."))
    return with_inner_keys(
        {key: evaluated[key] for key in keys if key not in free and key != _GREEDY}
    )


def _has_typed_names(run: Run) -> bool:
    return bool(run.summary.get("choices"))


def _essentials(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if _is_essential(key)}


@cache
def _is_essential(key: str) -> bool:
    return key != "seed" and not role(key) & _INCIDENTAL


def _sets_of_seeds(runs: list[Run]) -> list[list[Run]]:
    sets = []
    for alike in split(runs, lambda run: _essentials(run.settings)):
        seeds = [run.seed for run in alike if run.counts]
        # The same seed twice means that an incidental key was swept on purpose.
        was_swept = len(set(seeds)) < len(seeds)
        sets += split(alike, lambda run: run.settings | {"seed": None}) if was_swept else [alike]
    for members in sets:
        # Counting a seed twice would narrow the interval for nothing. Its finished run comes first.
        counted = sorted((run for run in members if run.counts), key=lambda run: run.failed)
        for first, *repeats in split(counted, lambda run: run.seed):
            for run in repeats:
                if not run.settings["policy"]:  # a sweep scores that once for each swept setting
                    run.problem = f"repeats the config and the seed of {first.path}"
                members.remove(run)
    return sets


def _names(configs: list[Settings], swept: Container[str] = ()) -> list[str]:
    """Return a name for each: the choices that differ, then what differs within those choices.

    So a preset, which follows from the choice of an algorithm, stays out of the name.
    """
    if any(config.get("policy") for config in configs):  # a fixed policy has no other choices
        trained = iter(_names([config for config in configs if not config.get("policy")], swept))
        return [
            spelled(config, _stated(config, ["policy", CODE]))
            if config.get("policy")
            else next(trained)
            for config in configs
        ]
    varied = differing_keys(configs)
    choices = [key for key in CHOICES if key in varied or short(key) in swept]
    names = [""] * len(configs)
    for indices in split(range(len(configs)), lambda index: spelled(configs[index], choices)):
        alike = [configs[index] for index in indices]
        for index, name in zip(indices, _shortest_names(alike, choices, swept), strict=True):
            names[index] = name
    return ["all"] if names == ["algo=null"] else names


def _shortest_names(
    configs: list[Settings], choices: list[str], swept: Container[str]
) -> list[str]:
    """Return the shortest names that tell configs with the same choices apart."""
    keys = differing_keys(configs)
    keys += [key for key in configs[0] if key in swept and key not in keys and _names_a_method(key)]
    essential = list(filter(_is_essential, keys))
    for shown, as_text in ((essential, rounded), (essential, show), (keys, show)):
        stated = [choices + _stated(config, shown) for config in configs]
        if not all(stated):  # the plain algorithm needs a name too
            stated = [[CHOICES[0], *own] for own in stated]
        names = [spelled(config, own, as_text) for config, own in zip(configs, stated, strict=True)]
        if len(set(names)) == len(names):
            break
    return names


def _names_a_method(key: str) -> bool:
    return _is_essential(key) and not defines_score(key) and key not in CHOICES


def _stated(config: Settings, keys: list[str]) -> list[str]:
    """Return the keys without those that it lacks, or that are off as they are by default."""

    def is_off(key: str) -> bool:
        is_off_by_default = key in SCHEMA_FIELDS and SCHEMA_FIELDS[key].default is None
        return key not in config or (config[key] is None and is_off_by_default)

    return [key for key in keys if not is_off(key)]


def _names_from_a_sweep(sets: list[list[Run]]) -> list[str]:
    """Return what the user varied, as the folders of one sweep record it, or else nothing."""

    def varied(run: Run) -> str:
        return " ".join(part for part in run.path.name.split(",") if not part.startswith("seed="))

    names = [name for runs in sets for name in set(map(varied, runs))]
    is_one_sweep = len({run.path.parent for runs in sets for run in runs}) == 1
    are_distinct = len(sets) == len(names) == len({name for name in names if "=" in name})
    return names if is_one_sweep and are_distinct else []
