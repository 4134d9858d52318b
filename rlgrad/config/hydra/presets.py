"""The tuned values in `conf/presets/`, and which of them apply to a set of choices."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from rlgrad.config.hydra.yaml_files import File, find, read, stem
from rlgrad.config.keys import choices, flatten, unflatten
from rlgrad.config.schema import BUDGET_KEYS

# With any of these, the user has said when the run should end.
OWN_BUDGET_KEYS = (*BUDGET_KEYS, "train.stop_when_solved")
Layer = tuple[str, dict[str, Any]]  # where some values come from, and the values
Section = tuple[Layer, dict[str, list[str]]]  # with the choices that it is for


@cache
def bundled_presets() -> dict[str, list[Section]]:
    """By name. `ppo_pong` is every section of `ppo.yaml` whose heading names env=pong."""
    presets: dict[str, list[Section]] = {"auto": [], "none": []}
    for algo in choices("presets"):
        file = read(f"presets/{algo}", None)
        for heading, values in file.values.items() if file else ():
            pairs = (condition.split("=") for condition in heading.split())
            conditions = {group: names.split(",") for group, names in pairs}
            layer = f"conf/presets/{algo}.yaml, {heading}", values
            for env in conditions.pop("env"):
                presets.setdefault(f"{algo}_{env}", []).append((layer, conditions))
    return presets


def tuned_values(chosen: Mapping[str, str], folder: Path | None, has_budget: bool) -> list[Layer]:
    """For one choice of each group. They leave alone what the user's files among those set."""
    lines = {group: dict(_lineage(group, name, folder)) for group, name in chosen.items()}
    preset = chosen["preset"]
    includes: list[Any] = []  # the user's own presets, as entries of a defaults list
    if preset == "auto":  # the nearest algorithm and environment that have a preset decide
        names = [f"{algo}_{env}" for algo in lines["algo"] for env in lines["env"]]
        found = (n for n in names if n in bundled_presets() or find(f"preset/{n}", folder))
        preset = next(found, "none")
        # The exact pair's file may also lie where only Hydra looks, in hydra.searchpath.
        own = preset if find(f"preset/{preset}", folder) else names[0]
        includes.append({"optional /preset@_global_": own})
        lines["preset"] = dict(_lineage("preset", preset, folder))
    base = next((name for name in lines["preset"] if name in bundled_presets()), "none")
    own_keys = {
        key
        for group, line in lines.items()
        for file in line.values()
        if file and not file.is_bundled
        for key in flatten(file.values if file.package == "_global_" else {group: file.values})
    }
    # A file of the user's stands for the first bundled one that it builds on.
    facts = {g: next((n for n in line if n in choices(g)), None) for g, line in lines.items()}
    facts["budget"] = "set" if has_budget or own_keys & {*OWN_BUDGET_KEYS, "hydra.mode"} else "open"
    layers = [
        (origin, unflatten({k: v for k, v in flatten(values).items() if k not in own_keys}))
        for (origin, values), conditions in bundled_presets()[base]
        if all(facts[group] in names for group, names in conditions.items())
    ]
    # The user may add to a bundled preset, for a network or an optimizer of their own.
    network, optimizer = (chosen[group] for group in ("network", "optimizer"))
    additions = (f"preset/{base}/{n}" for n in (network, optimizer, f"{network}/{optimizer}"))
    includes += [f"/{name}@_global_" for name in additions if find(name, folder)][:1]
    return [*layers, ("", {"defaults": ["_self_", *includes]})]


def _lineage(group: str, name: str, folder: Path | None) -> Iterator[tuple[str, File | None]]:
    """A choice, and then those of its own group that its `defaults` build on, nearest first."""
    file = read(f"{group}/{name}", folder)
    yield name, file
    for entry in reversed(file.values.get("defaults") or ()) if file else ():
        if isinstance(entry, dict):  # such as {/algo@_here_: ppo}
            entry = "".join(f"{key.partition('@')[0]}/{value}" for key, value in entry.items())
        parent = stem(entry.partition("@")[0]).removeprefix(f"/{group}/")
        if parent not in ("_self_", name) and "/" not in parent:
            yield from _lineage(group, parent, folder)
