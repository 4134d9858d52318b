"""Settings as the command line spells them, and choosing runs by them."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rlgrad.config.keys import role_of
from rlgrad.config.scalars import parse_scalar
from rlgrad.config.types import SCORE, Settings
from rlgrad.errors import InputError, suggest

CHOICES = ("algo._target_", "network._target_", "optimizer._target_")
_SHORT_NAMES = {"GradientScaling": "gradient_scaling", "SparseMLP": "sparse_mlp"}


def show(value: Any) -> str:
    """As it is written on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), default=str, ensure_ascii=False)


def rounded(value: Any) -> str:
    return show(float(f"{value:.4g}") if isinstance(value, float) else value)


def scalar(settings: Settings, key: str) -> Any:
    """The value as a cell of a table: a choice by its short name, and a list or dict as text."""
    value = settings.get(key)
    if key in CHOICES and str(value).startswith(("rlgrad.", "torch.")):
        name = str(value).rpartition(".")[2]
        return _SHORT_NAMES.get(name, name.lower())
    return show(value) if isinstance(value, list | dict) else value


def short(key: str) -> str:
    return key.removesuffix("._target_")


def spelled(settings: Settings, keys: Iterable[str], as_text: Any = show) -> str:
    """Such as `algo=ppo optimizer.lr=0.001`."""
    return " ".join(f"{short(key)}={as_text(scalar(settings, key))}" for key in keys)


def is_rule(key: str) -> bool:
    """Whether it changes what a score means, so that runs which differ in it are never ranked."""
    return SCORE in role_of(key) or key == "eval.greedy"


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def differing_keys(configs: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config if key != "seed")
    return [key for key in keys if len({show(config.get(key)) for config in configs}) > 1]


def environment_name(settings: Settings) -> str:
    names = (settings.get(f"env.{key}") for key in ("id", "game", "name", "_target_"))
    return show(next(filter(None, names), "environment"))


def swept_key(flag: str, typed: str, configs: Sequence[Settings]) -> str:
    """The full form of a key that the user asks to tune or to plot against."""
    key = _full_key(flag, typed, configs)
    varied = [name for name in differing_keys(configs) if not is_rule(name)]
    if key not in varied:
        fault = "is no setting to tune" if key == "seed" or is_rule(key) else "does not vary"
        options = ", ".join(map(short, varied)) or "none"
        raise InputError(f"{flag} {typed}: it {fault}. Keys that vary here: {options}.")
    return key


def matching(conditions: Sequence[str], configs: Sequence[Settings]) -> list[int]:
    """The indices of the configs that meet each KEY=VALUE or KEY=A,B.

    Conditions on one key are alternatives.
    """
    wanted: dict[str, list[str]] = {}
    for condition in conditions:
        key, equals, values = condition.partition("=")
        if not equals:
            raise InputError(f"--where {condition} should be KEY=VALUE, such as algo=ppo.")
        wanted.setdefault(key.strip(), []).extend([values, *re.split(r",(?![^[]*\])", values)])
    chosen = [index for index, config in enumerate(configs) if config]
    for key, options in wanted.items():
        spellings = {index: _spellings(configs[index], key, configs) for index in chosen}
        accepted = set(map(_folded, options))
        chosen = [index for index in chosen if accepted & set(map(_folded, spellings[index]))]
        if not chosen:
            hint = suggest(options[0], (names[0] for names in spellings.values()))
            raise InputError(f"--where {key}={options[0]} leaves no run. {hint}")
    return chosen


def _full_key(flag: str, key: str, configs: Sequence[Settings]) -> str:
    """`algo` stands for `algo._target_`."""
    for name in (key, f"{key}._target_"):
        if any(name in config for config in configs):
            return name
    known = {short(name) for config in configs for name in config}
    hint = suggest(key, [name for name in known if name.endswith(f".{key}")] or known)
    raise InputError(f"{flag} {key}: no run has that key. {hint}")


def _spellings(config: Settings, key: str, configs: Sequence[Settings]) -> list[str]:
    if key == "env":
        name = environment_name(config)
        return [name, re.sub(r"-v\d+$", "", name)]
    if key.startswith("env.kwargs."):
        return [show(config.get("env.kwargs", {}).get(key.removeprefix("env.kwargs.")))]
    key = _full_key("--where", key, configs)
    return [show(scalar(config, key)), show(config.get(key))]


def _folded(text: str) -> Any:
    """1e-3 is 0.001, 10k is 10000, None is null and LunarLander is lunar_lander."""
    value = parse_scalar(text.strip())
    return re.sub(r"[ _-]", "", value.lower()) if isinstance(value, str) else value
