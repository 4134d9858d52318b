"""Presets: the tuned values that suit a choice of algorithm, environment and network."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from rlgrad.config.keys import choices, flatten, unflatten
from rlgrad.config.schema import BUDGET_KEYS
from rlgrad.config.types import Settings
from rlgrad.frontend.yaml_files import SUFFIXES, File, find, lineage, read


def all_choices(group: str, own_folder: Path | None) -> list[str]:
    """Return the names that `GROUP=` takes: the bundled ones, and then the user's."""
    files = (own_folder / group).glob("*") if own_folder else ()
    presets = bundled_presets() if group == "preset" else ()
    return [*choices(group), *presets, *(file.stem for file in files if file.suffix in SUFFIXES)]


# Beside the choices, a heading can ask whether the user has `set` one of these or left it `open`.
FACTS = {"budget": (*BUDGET_KEYS, "train.stop_when_solved"), "constraints": ("constraints",)}
Layer = tuple[str, Settings]  # where some values come from, and the values
PresetSection = tuple[Layer, dict[str, list[str]]]  # with the choices that it is for


@cache
def bundled_presets() -> dict[str, list[PresetSection]]:
    """Return the sections of each preset: for `ppo_pong`, those of `ppo.yaml` with env=pong."""
    presets: dict[str, list[PresetSection]] = {"auto": [], "none": []}
    for algo in choices("presets"):
        file = read(f"presets/{algo}", None)
        for heading, values in file.values.items() if file else ():
            pairs = (condition.split("=") for condition in heading.split())
            conditions = {group: names.split(",") for group, names in pairs}
            layer = f"conf/presets/{algo}.yaml, {heading}", values
            for env in conditions.pop("env"):
                presets.setdefault(f"{algo}_{env}", []).append((layer, conditions))
    return presets


def facts_of(keys: Iterable[str]) -> frozenset[str]:
    """Return those of `FACTS` that these keys set."""
    names = {name for key in keys for name in (key, key.partition(".")[0])}
    return frozenset(fact for fact, own in FACTS.items() if names.intersection(own))


def tuned_values(
    chosen: Mapping[str, str], folder: Path | None, typed: frozenset[str]
) -> list[Layer]:
    """Return the tuned values for one choice of each group, but those that the user's files set.

    `typed` holds the facts that the command line sets.
    """
    lines = {group: _ancestors(group, name, folder) for group, name in chosen.items()}
    includes = []  # the user's own presets, as entries of a defaults list
    if chosen["preset"] == "auto":  # the nearest algorithm and environment with a preset decide
        names = (f"{algo}_{env}" for algo in lines["algo"] for env in lines["env"])
        found = (n for n in names if n in bundled_presets() or find(f"preset/{n}", folder))
        preset = next(found, "none")
        includes.append(f"preset/{preset}")
        lines["preset"] = _ancestors("preset", preset, folder)
    base = next((name for name in lines["preset"] if name in bundled_presets()), "none")
    includes.append(f"preset/{base}/{chosen['network']}")
    own_keys = {
        key
        for group, line in lines.items()
        for file in line.values()
        if file and not file.is_bundled
        for key in flatten(file.values if file.package == "_global_" else {group: file.values})
    }
    # A file of the user's stands for the first bundled one that it builds on.
    facts = {g: next((n for n in line if n in choices(g)), None) for g, line in lines.items()}
    given = typed | facts_of(own_keys) | ({"budget"} if "hydra.mode" in own_keys else set())
    facts |= {fact: "set" if fact in given else "open" for fact in FACTS}
    layers = [
        (origin, unflatten({k: v for k, v in flatten(values).items() if k not in own_keys}))
        for (origin, values), conditions in bundled_presets()[base]
        if all(facts[group] in names for group, names in conditions.items())
    ]
    entries = [f"/{name}@_global_" for name in includes if find(name, folder)]
    return [*layers, ("", {"defaults": ["_self_", *entries]})]


def _ancestors(group: str, name: str, folder: Path | None) -> dict[str, File | None]:
    """A choice, and then those of its own group that it builds on."""
    files = lineage(f"{group}/{name}", folder).items()
    return {path.partition("/")[2]: file for path, file in files if path.startswith(f"{group}/")}
