"""Settings as the command line spells them, and choosing runs by them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rlgrad.errors import InputError, suggest

CHOICES = ("algo._target_", "network._target_", "optimizer._target_")
_SHORT_NAMES = {"GradientScaling": "gradient_scaling", "SparseMLP": "sparse_mlp"}
Settings = Mapping[str, Any]  # by dotted key


def show(value: Any) -> str:
    """As it is written on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), default=str, ensure_ascii=False)


def shown(settings: Settings, key: str, rounded: bool = False) -> str:
    value = settings.get(key)
    if rounded and isinstance(value, float):
        value = float(f"{value:.4g}")
    if key in CHOICES and str(value).startswith(("rlgrad.", "torch.")):
        name = str(value).rpartition(".")[2]
        return _SHORT_NAMES.get(name, name.lower())
    return show(value)


def short(key: str) -> str:
    return key.removesuffix("._target_")


def labels(settings: Settings, keys: Iterable[str], rounded: bool = False) -> list[str]:
    return [f"{short(key)}={shown(settings, key, rounded)}" for key in keys]


def differing_keys(configs: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config if key != "seed")
    return [key for key in keys if len({show(config.get(key)) for config in configs}) > 1]


def environment_name(settings: Settings) -> str:
    names = (settings.get(f"env.{key}") for key in ("id", "game", "name", "_target_"))
    return show(next(filter(None, names), "environment"))


def full_key(flag: str, key: str, configs: Sequence[Settings]) -> str:
    """`algo` stands for `algo._target_`."""
    known = {name for config in configs for name in config}
    if found := next((name for name in (key, f"{key}._target_") if name in known), None):
        return found
    same_name = sorted(name for name in known if name.endswith(f".{key}"))
    hint = suggest(key, same_name or map(short, known))
    raise InputError(f"{flag} {key}: no run has that key. {hint}")


def matching(conditions: Sequence[str], configs: Sequence[Settings]) -> list[bool]:
    """Each condition is KEY=VALUE or KEY=A,B. Those for one key are alternatives."""
    wanted: dict[str, list[str]] = {}
    for condition in conditions:
        key, equals, values = condition.partition("=")
        if not equals:
            raise InputError(f"--where {condition} should be KEY=VALUE, such as algo=ppo.")
        wanted.setdefault(key.strip(), []).extend([values, *re.split(r",(?![^[]*\])", values)])
    chosen = [bool(config) for config in configs]
    for key, options in wanted.items():
        spellings = [_spellings(config, key, configs) for config in configs]
        fits = [bool({*map(_folded, names)} & {*map(_folded, options)}) for names in spellings]
        present = [names[0] for names, is_left in zip(spellings, chosen, strict=True) if is_left]
        if not any(chosen := [a and b for a, b in zip(chosen, fits, strict=True)]):
            hint = suggest(options[0], present)
            raise InputError(f"--where {key}={options[0]} leaves no run. {hint}")
    return chosen


def _spellings(config: Settings, key: str, configs: Sequence[Settings]) -> list[str]:
    if key == "env":
        name = environment_name(config)
        return [name, re.sub(r"-v\d+$", "", name)]
    if key.startswith("env.kwargs."):
        return [show((config.get("env.kwargs") or {}).get(key.removeprefix("env.kwargs.")))]
    if key not in config:
        key = (
            f"{key}._target_" if f"{key}._target_" in config else full_key("--where", key, configs)
        )
    return [shown(config, key), show(config.get(key))]


def _folded(text: str) -> str | float:
    """1e-3 is 0.001, 10k is 10000, None is null and LunarLander is lunar_lander."""
    text = text.strip().lower()
    with suppress(ValueError):
        return float(re.sub("k$", "e3", re.sub("m$", "e6", text)))
    words = {"none": "null", "no": "false", "off": "false", "yes": "true", "on": "true"}
    return words.get(text, re.sub(r"[ _-]", "", text))
