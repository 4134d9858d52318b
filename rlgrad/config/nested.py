"""Arguments that YAML cannot spell, such as arrays, written as {_target_: NAME, ...}."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rlgrad.config.importing import WHERE_MODULES_LIE, import_named
from rlgrad.errors import InputError


def nested_targets(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "_target_" in value:
        yield str(value["_target_"])
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from nested_targets(inner)


def built(value: Any) -> Any:
    """As in Hydra, `_args_` lists positional arguments, and `_partial_` leaves the call open."""
    if type(value) in (list, tuple):
        return type(value)(map(built, value))
    if type(value) is not dict:
        return value
    arguments = {key: built(inner) for key, inner in value.items()}
    if "_target_" not in arguments:
        return arguments
    name, is_partial = arguments.pop("_target_"), arguments.pop("_partial_", False)
    try:
        call = partial(import_named(str(name)), *arguments.pop("_args_", ()), **arguments)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"An argument's _target_={name} cannot be used: {error}. {WHERE_MODULES_LIE}"
        ) from None
    try:
        return call if is_partial else call()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"An argument's _target_={name} failed: {error}") from error
