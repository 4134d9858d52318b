"""`--best-over`: each group at its best value of some keys, without the luck of the best."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import Any

from rlgrad.config.keys import role_of
from rlgrad.config.types import SCORE
from rlgrad.errors import InputError
from rlgrad.report.groups import Group, families
from rlgrad.report.settings import Settings, differing_keys, full_key, short, show, shown
from rlgrad.system.text import number


def swept_keys(flag: str, typed: Sequence[str], configs: Sequence[Settings]) -> list[str]:
    varied = [key for key in differing_keys(configs) if SCORE not in role_of(key)]
    keys = [full_key(flag, key, configs) for key in dict.fromkeys(typed)]
    for key in keys:
        if key not in varied:
            fault = (
                "is no setting to tune"
                if key == "seed" or SCORE in role_of(key)
                else "does not vary"
            )
            options = ", ".join(map(short, varied)) or "none"
            raise InputError(f"{flag} {short(key)}: it {fault}. Keys that vary here: {options}.")
    return keys


def best_setting(settings: Sequence[Mapping[Hashable, float]], without: Hashable = None) -> int:
    """Each setting has a score for each of its seeds. The highest mean wins, or the first such."""
    others = ([score for seed, score in s.items() if seed != without] for s in settings)
    means = [(bool(scores), fmean(scores) if scores else 0) for scores in others]
    return means.index(max(means))


def cross_validated(settings: Sequence[Mapping[Hashable, float]]) -> dict[Hashable, int]:
    """For each seed, the setting that is best on the other seeds, if it was run on this one too."""
    seeds = dict.fromkeys(seed for scores in settings for seed in scores)
    picks = {seed: best_setting(settings, without=seed) for seed in seeds}
    return {seed: pick for seed, pick in picks.items() if seed in settings[pick]}


def tuned(groups: Sequence[Group], keys: Sequence[str], minimize: bool) -> list[Group]:
    """From one environment's groups, one for each set that differs only in these keys."""
    sign, results = -1 if minimize else 1, []
    worst = min((sign * score for group in groups for score in group.scores), default=0.0)
    for name, members in families(groups, keys).items():
        # A setting that crashes on some seeds must not win on the rest.
        runs = [
            {r.settings["seed"]: r for r in g.runs if r.failed or not r.left_out} for g in members
        ]
        scores = [
            {seed: worst if run.score is None else sign * run.score for seed, run in some.items()}
            for some in runs
        ]
        best = members[place := best_setting(scores)]
        chosen = [runs[pick][seed] for seed, pick in cross_validated(scores).items()]
        is_one_seed = len({seed for some in scores for seed in some}) < 2
        waiting = [
            run for group in members for run in group.runs if run.score is None and not run.failed
        ]
        means = [fmean(some.values()) if some else None for some in scores]
        tied = [group for group, mean in zip(members, means, strict=True) if mean == means[place]]
        tuning = {
            "settings": best.settings,
            "best": {
                short(key): _plain(best.settings, key) for key in keys if key in best.settings
            },
            "tried": len(members),
            "best_scores": list(scores[place].values()),
            "edges": list(_edges(members, tied, keys)),
        }
        runs_left = best.runs if is_one_seed else [*chosen, *waiting]
        results.append(Group(name, best.environment, runs_left or best.runs, best.prefix, tuning))
    return results


def _plain(settings: Settings, key: str) -> Any:
    return shown(settings, key) if key != short(key) else settings[key]


def _edges(tried: list[Group], best: list[Group], keys: Sequence[str]) -> Iterator[str]:
    for key in keys:
        values: list[Any] = [group.settings.get(key) for group in tried]
        numbers = {value for value in values if type(value) in (int, float)}
        winners = {show(group.settings.get(key)) for group in best}
        for word, edge in (("lowest", min), ("highest", max)) if len(numbers) > 1 else ():
            if winners == {show(value := edge(numbers))} and value != 0:
                yield f"{key}={value} is the {word} that was tried"


def tuning_warnings(groups: Sequence[Group]) -> Iterator[str]:
    """For one environment's groups, after `tuned`."""
    for group in groups:
        for edge in group.tuning.get("edges", ()):
            yield f"The best value for {group.name} may lie beyond the range: {edge}."
    scored = [group for group in groups if group.tuning and group.scores]
    efforts = {
        "tuning, in settings tried": [group.tuning["tried"] for group in scored],
        "budgets, in steps": [
            median(run.settings.get("train.total_steps", 0) for run in group.scored)
            for group in scored
        ],
    }
    for what, amounts in efforts.items():
        if len(set(amounts)) > 1:
            listed = (f"{g.name} {number(n)}" for g, n in zip(scored, amounts, strict=True))
            yield f"The groups had unequal {what}: {', '.join(listed)}."
