"""`make_config`: a config from overrides, as text or as dicts."""

import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

from rlgrad.config.keys import declared_key, is_section
from rlgrad.config.parsing import COMPONENTS
from rlgrad.config.schema import Config
from rlgrad.errors import InputError
from rlgrad.frontend.arguments import CHOICE_KEYS, quoted, read_command
from rlgrad.frontend.compose import composed, to_config
from rlgrad.frontend.errors import plain_errors

Overrides = str | Mapping[str, Any]


def make_config(
    *settings: Overrides, env: Any = None, config_dir: str | os.PathLike[str] | None = None
) -> Config:
    """Return the config that `rlgrad-train` makes of the same arguments, or of a dict of them.

    Example: `make_config("env=pong", {"seed": 3})`. Raises `InputError` for a mistake.
    `env` is a Gymnasium environment, or a class or function that makes one, in place of an id.
    """
    overrides = as_overrides(settings, for_hydra=True)
    if env is not None and not any(override.startswith("env=") for override in overrides):
        overrides.insert(0, "env=gym")
    if config_dir:
        overrides.append(f"--config-dir={config_dir}")
    command = read_command(overrides)
    with plain_errors(command):
        return to_config(composed(command), command.arguments, env)


def as_overrides(given: tuple[Overrides, ...], for_hydra: bool) -> list[str]:
    """Return settings as overrides in Hydra's grammar.

    `for_hydra` adds the `++` that Hydra needs for a key that no file has.
    """
    overrides = []
    for item in given:
        if isinstance(item, str):
            overrides.append(item)
        elif isinstance(item, Mapping):
            for key, value in _dotted(item):
                text = value if key in CHOICE_KEYS and type(value) is str else _text(key, value)
                is_option = key.partition(".")[0] in COMPONENTS and "." in key
                prefix = "++" if for_hydra and is_option else ""
                text = text.replace("${", "\\${")  # a text in a dict is meant as it is
                overrides.append(f"{prefix}{key}={text}")
        else:
            raise InputError(
                f'{item!r:.60} is no setting. Give texts such as "seed=3", each as an argument of '
                'its own, or a dict such as {"seed": 3}.'
            )
    return overrides


def _dotted(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and (is_section(key) or (value and key == declared_key(key))):
            yield from _dotted(value, f"{key}.")
        else:
            yield key, value


def _text(key: str, value: Any) -> str:
    """In Hydra's grammar."""
    if inspect.isclass(value) or inspect.isfunction(value):
        if "<" not in value.__qualname__:
            value = f"{value.__module__}.{value.__qualname__}"
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | os.PathLike):
        return quoted(os.fspath(value))
    if value is None or isinstance(value, int | float):
        return "null" if value is None else str(value)
    if isinstance(value, Mapping):
        return "{{{}}}".format(",".join(f"{k}:{_text(key, v)}" for k, v in value.items()))
    if isinstance(value, list | tuple):
        return f"[{','.join(_text(key, item) for item in value)}]"
    raise InputError(
        f"{key}={value!r:.60} cannot be saved in a config. Give plain data, or a class or function "
        "at the top of a module. An environment goes in env=, and a callback in train(callbacks=)."
    )
