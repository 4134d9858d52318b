"""Settings as the command line spells them, and choosing runs by them."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from rlgrad.config.keys import role_of
from rlgrad.config.scalars import parse_scalar
from rlgrad.config.types import SCORE, Role, Settings
from rlgrad.errors import InputError, suggest
from rlgrad.runs.names import environment_name, scalar, short, show


def rounded(value: Any) -> str:
    """Return a value as text, with at most four digits if it is a float."""
    return show(float(f"{value:.4g}") if isinstance(value, float) else value)


def spelled(settings: Settings, keys: Iterable[str], as_text: Callable[[Any], str] = show) -> str:
    """Return those settings as in `algo=ppo optimizer.lr=0.001`."""
    return " ".join(f"{short(key)}={as_text(scalar(settings, key))}" for key in keys)


@cache
def role(key: str) -> Role:
    """Return what a key changes. A report asks this for every key of every run."""
    return role_of(key)


@cache
def defines_score(key: str) -> bool:
    """Return whether it changes what a score means. Runs that differ in it are ranked apart."""
    return SCORE in role(key) or key == "eval.greedy"


def is_number(value: Any) -> bool:
    """Return whether it is an int or a float, and no bool."""
    return type(value) in (int, float)


def differing_keys(configs: Sequence[Settings]) -> list[str]:
    """Return the keys, other than the seed, that do not have one value in all the configs."""
    keys = dict.fromkeys(key for config in configs for key in config if key != "seed")
    return [key for key in keys if _differs([config.get(key) for config in configs])]


def _differs(values: list[Any]) -> bool:
    return any(value != values[0] for value in values)


def swept_key(flag: str, typed: str, configs: Sequence[Settings], free: Container[str]) -> str:
    """Return the full form of a key that the user asks to tune or to plot against.

    The keys in `free` do not define the score that is asked for.
    """
    key = _full_key(flag, typed, configs)
    varied = [name for name in differing_keys(configs) if name in free or not defines_score(name)]
    if key not in varied:
        is_tunable = key != "seed" and (key in free or not defines_score(key))
        fault = "does not vary" if is_tunable else "is no setting to tune"
        options = ", ".join(map(short, varied)) or "none"
        raise InputError(f"{flag} {typed}: it {fault}. Keys that vary here: {options}.")
    return key


def check_conditions(
    flag: str, conditions: Sequence[str], configs: Sequence[Settings]
) -> dict[str, list[str]]:
    """Return the accepted values of each key, from conditions such as KEY=VALUE or KEY=A,B.

    Conditions on one key are alternatives. Raises `InputError` if no config meets them all.
    """
    wanted: dict[str, list[str]] = {}
    for condition in conditions:
        key, equals, values = condition.partition("=")
        if not equals:
            raise InputError(f"{flag} {condition} should be KEY=VALUE, such as algo=ppo.")
        key = "env" if key.strip() == "env" else _full_key(flag, key.strip(), configs)
        wanted.setdefault(key, []).extend([values, *re.split(r",(?![^[]*\])", values)])
    for key, options in wanted.items():
        chosen = [config for config in configs if meets(config, {key: options})]
        if not chosen:
            names = (name for config in configs for name in _spellings(config, key)[:1])
            hint = suggest(options[0], names)
            raise InputError(f"{flag} {short(key)}={options[0]} fits no run. {hint}")
        configs = chosen
    return wanted


def meets(config: Settings, wanted: Mapping[str, Sequence[str]]) -> bool:
    """Return whether the config has one of the accepted values for each key."""
    return all(
        not set(map(_folded, options)).isdisjoint(map(_folded, _spellings(config, key)))
        for key, options in wanted.items()
    )


def _full_key(flag: str, key: str, configs: Sequence[Settings]) -> str:
    """Return the key as a config has it: `algo` stands for `algo._target_`."""
    for name in (key, f"{key}._target_"):
        if any(name in config for config in configs):
            return name
    known = {short(name) for config in configs for name in config}
    hint = suggest(key, [name for name in known if name.endswith(f".{key}")] or known)
    raise InputError(f"{flag} {key}: no run has that key. {hint}")


def _spellings(config: Settings, key: str) -> list[str]:
    """Return the ways to write a key's value, the usual one first."""
    if key == "env":
        name = environment_name(config)
        return [name, re.sub(r"-v\d+$", "", name)]
    if key == "tags":
        return list(config.get(key) or ())
    return [show(scalar(config, key)), show(config.get(key))]


def _folded(text: str) -> Any:
    """Return one form for all spellings: 1e-3 is 0.001, and LunarLander is lunar_lander."""
    value = parse_scalar(text.strip())
    return re.sub(r"[ _-]", "", value.lower()) if isinstance(value, str) else value
