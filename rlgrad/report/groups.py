"""Sorting runs into environments, there into groups of seeds, and picking the best-tuned groups."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, TypeVar

from rlgrad.config.keys import evaluation_changes, role_of
from rlgrad.config.types import INTERNAL, MACHINE, RECORD, Settings
from rlgrad.report.intervals import Array, pooled
from rlgrad.report.rows import Run
from rlgrad.report.settings import (
    CHOICES,
    differing_keys,
    environment_name,
    is_rule,
    rounded,
    show,
    spelled,
)

_Item = TypeVar("_Item")
_INCIDENTAL = MACHINE | RECORD | INTERNAL  # they say nothing of what a run set out to learn
_MAX_KEYS_IN_A_NAME = 4


@dataclass
class Group:
    method: str  # what sets it apart within its environment
    prefix: str  # tells the environment, if there are several
    runs: list[Run]
    settings: Settings
    # If it stands for the best of several groups: those, the best first.
    tried: list["Group"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.prefix + self.method

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]

    @property
    def counted(self) -> list[Run]:
        return [run for run in self.runs if run.counts]

    @property
    def failed(self) -> int:
        return sum(run.failed for run in self.runs)

    def band(self, metric: str, axis: str) -> Array:
        """Of the runs that count, or while there are none, of those that are under way."""
        curves = [run.curves.get((metric, axis)) for run in self.counted or self.runs]
        return pooled(list(filter(None, curves)))


def all_runs(groups: Iterable[Group]) -> list[Run]:
    return [run for group in groups for run in group.runs]


def split(items: Iterable[_Item], key: Callable[[_Item], Any]) -> list[list[_Item]]:
    """Into lists of the items whose keys are equal."""
    parts: dict[str, list[_Item]] = {}
    for item in items:
        parts.setdefault(json.dumps(key(item), sort_keys=True, default=str), []).append(item)
    return list(parts.values())


def group_runs(runs: Iterable[Run]) -> dict[str, list[Group]]:
    """By the title of each environment, which names the rules that set it apart."""
    environments = split((run for run in runs if run.settings), _rules)
    all_rules = [_rules(members[0]) for members in environments]
    groups = {}
    for rules, members in zip(all_rules, environments, strict=True):
        name = environment_name(rules)
        namesakes = [other for other in all_rules if environment_name(other) == name]
        title = f"{name} {spelled(rules, differing_keys(namesakes))}".strip()
        prefix = f"{title}: " if len(environments) > 1 else ""
        sets = _sets_of_seeds(members)
        names = _names([seeds[0].settings for seeds in sets])
        if any(name.count("=") > _MAX_KEYS_IN_A_NAME for name in names):
            names = _names_from_a_sweep(sets) or names
        groups[title] = [
            Group(method, prefix, seeds, seeds[0].settings)
            for method, seeds in zip(names, sets, strict=True)
        ]
    return groups


def differing_settings(groups: Iterable[Group]) -> list[str]:
    """The keys that change what is learned or scored, whether or not a name shows them."""
    trained = (group.settings for group in groups if not group.settings["policy"])
    return differing_keys(list(map(_essentials, trained)))


def families(groups: list[Group], keys: Iterable[str]) -> dict[str, list[Group]]:
    """One environment's groups that are alike apart from these keys, under a name for each set."""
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
    """For each seed, the setting that is best on the other seeds, if it was run on this one too.

    Each setting has a score for each of its seeds. The highest mean wins, or the first such.
    """
    picks = {}
    for seed in dict.fromkeys(seed for scores in settings for seed in scores):
        means = [merit([scores[other] for other in scores if other != seed]) for scores in settings]
        pick = means.index(max(means))
        if seed in settings[pick]:
            picks[seed] = pick
    return picks


def merit(scores: Sequence[float], sign: int = 1) -> float:
    """The mean, turned by `sign` so that higher is better. Having no score is worst of all."""
    return sign * fmean(scores) if scores else float("-inf")


def ranked(groups: Iterable[Group], sign: int) -> list[Group]:
    """The best first. Of equals, that is the one with the fewest failures."""
    return sorted(groups, key=lambda group: (-merit(group.scores, sign), group.failed))


def tuned(groups: list[Group], keys: Iterable[str], sign: int) -> list[Group]:
    """One group for each set that differs only in these keys, without the luck of the best."""
    results = []
    for method, members in families(groups, keys).items():
        scores = [
            {run.seed: sign * run.score for run in group.runs if run.score is not None}
            for group in members
        ]
        picks = cross_validated(scores)
        runs = [r for seed in picks for r in members[picks[seed]].counted if r.seed == seed]
        runs += [run for run in all_runs(members) if not run.counts]
        tried = ranked(members, sign)
        best = tried[0]
        if len(picks) < 2:  # no other seed can choose
            runs = best.runs
        results.append(Group(method, best.prefix, runs, best.settings, tried))
    return results


def _rules(run: Run) -> Settings:
    """Those of the evaluation, so that runs which only trained differently can be compared."""
    evaluated = (run.settings | evaluation_changes(run.settings)).items()
    return {k: v for k, v in evaluated if is_rule(k) and not k.startswith("eval.env.")}


def _essentials(settings: Settings) -> Settings:
    return {k: v for k, v in settings.items() if k != "seed" and not role_of(k) & _INCIDENTAL}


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


def _names(configs: list[Settings]) -> list[str]:
    """The choices that differ, then what differs among groups with the same choices.

    So a preset, which follows from the choice of an algorithm, stays out of the name.
    """
    if any(config.get("policy") for config in configs):  # a fixed policy has no other choices
        trained = iter(_names([config for config in configs if not config.get("policy")]))
        return [spelled(c, ["policy"]) if c.get("policy") else next(trained) for c in configs]
    choices = [key for key in differing_keys(configs) if key in CHOICES]
    names = [""] * len(configs)
    for indices in split(range(len(configs)), lambda index: spelled(configs[index], choices)):
        keys = differing_keys([configs[index] for index in indices])
        telling = [key for key in keys if not role_of(key) & _INCIDENTAL]
        # Take the shortest form that tells them apart.
        for shown, as_text in ((telling, rounded), (telling, show), (keys, show)):
            for index in indices:
                names[index] = spelled(configs[index], choices + shown or CHOICES[:1], as_text)
            if len({names[index] for index in indices}) == len(indices):
                break
    return ["all"] if names == ["algo=null"] else names


def _names_from_a_sweep(sets: list[list[Run]]) -> list[str]:
    """What the user varied, as the folders of one sweep record it. Empty if they do not."""

    def varied(run: Run) -> str:
        return " ".join(part for part in run.path.name.split(",") if not part.startswith("seed="))

    names = [name for runs in sets for name in set(map(varied, runs))]
    is_one_sweep = len({run.path.parent for runs in sets for run in runs}) == 1
    are_distinct = len(sets) == len(names) == len({name for name in names if "=" in name})
    return names if is_one_sweep and are_distinct else []
