"""Settings as people write them, for reports and for TensorBoard."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from rlgrad.config.keys import bundled_values
from rlgrad.config.keys import choices as bundled_choices
from rlgrad.config.types import Settings

CHOICES = ("algo._target_", "network._target_", "optimizer._target_")
_DICTS = ("env.kwargs", "env.reset_options", "eval.env.kwargs", "eval.env.reset_options")
_SHORT_NAMES = {"GradientScaling": "gradient_scaling", "SparseMLP": "sparse_mlp"}


def show(value: Any) -> str:
    """Return a value as it is written on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), default=str, ensure_ascii=False)


def scalar(settings: Settings, key: str) -> Any:
    """Return a table's cell: a choice by its short name, and a list or a dict as text."""
    value = settings.get(key)
    if key in CHOICES and str(value).startswith(("rlgrad.", "torch.")):
        name = str(value).rpartition(".")[2]
        return _SHORT_NAMES.get(name, name.lower())
    return show(value) if isinstance(value, list | dict) else value


def short(key: str) -> str:
    """Return a key as it is typed, such as `algo` for `algo._target_`."""
    return key.removesuffix("._target_")


def with_inner_keys(settings: Settings) -> Settings:
    """Return the settings with a key for each entry of a dict, such as `env.kwargs.size`."""
    flat: Settings = {}
    for key, value in settings.items():
        if isinstance(value, dict) and key.startswith(_DICTS):
            flat |= with_inner_keys({f"{key}.{name}": inner for name, inner in value.items()})
        else:
            flat[key] = value
    return flat


def environment_name(settings: Settings) -> str:
    """Return what the user calls the environment."""
    names = (settings.get(f"env.{key}") for key in ("id", "game", "name", "_target_"))
    return show(next(filter(None, names), "environment"))


def with_typed_names(settings: Settings, choices: Mapping[str, str]) -> Settings:
    """Return the settings with each choice under the name of its file, such as `spo`.

    A target that was given in place of a bundled file's keeps its own name.
    """
    named = dict(settings)
    for key in CHOICES:
        typed = choices.get(short(key))
        if typed and key in settings and typed != scalar(settings, key):
            bundled = _bundled_targets(short(key))
            if bundled.get(typed) in (None, settings[key]):
                named[key] = typed
    return named


@cache
def _bundled_targets(group: str) -> dict[str, str | None]:
    files = zip(bundled_choices(group), bundled_values(group), strict=True)
    return {name: values.get("_target_") for name, values in files}
