"""Putting the user's own environment, network or optimizer in the place of a bundled one."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from rlgrad.config.component import Component, accepts
from rlgrad.config.files import bundled_values
from rlgrad.config.importing import import_named
from rlgrad.config.keys import SCHEMA_FIELDS, implied
from rlgrad.config.parsing import COMPONENTS, import_target, parse_config, validate
from rlgrad.config.schema import FROM_PYTHON, Config


def drop_leftovers(values: dict[str, Any], given_keys: Collection[str]) -> None:
    """A new `_target_` is not handed the options of the one it replaces, unless it names them."""
    for group in COMPONENTS:
        section, bundled = values.get(group), [f.get("_target_") for f in bundled_values(group)]
        if not isinstance(section, dict) or section.get("_target_") in (None, *bundled):
            continue
        target = import_target(group, validate(Component, section, group))
        for key in _bundled_options(group, section):
            if section[key] == "???" or not (
                accepts(target, key) or f"{group}.{key}" in given_keys
            ):
                del section[key]


def _bundled_options(group: str, section: dict[str, Any]) -> list[str]:
    options = implied().keys() - SCHEMA_FIELDS.keys()
    return [key for key in section if f"{group}.{key}" in options and key != "_target_"]


def with_python_env(values: dict[str, Any], env: Any) -> Config:
    """If `env` can be imported by name, the commands can open the run without any help."""
    from rlgrad.envs.factory import as_factory  # here, so that --help does not wait for Gymnasium

    name = getattr(env, "__qualname__", type(env).__qualname__)
    section = values["env"]
    for key in _bundled_options("env", section):
        del section[key]
    section["_target_"] = _importable_name(env)
    if section["_target_"] is not None:
        return parse_config(values)
    section |= {"_target_": FROM_PYTHON, "name": name}
    return parse_config(values).with_env(as_factory(env))


def _importable_name(env: Any) -> str | None:
    with suppress(AttributeError, ImportError, ValueError):
        name = f"{env.__module__}.{env.__qualname__}"
        if env.__module__ != "__main__" and import_named(name) is env:
            return name
    return None
