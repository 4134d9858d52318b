"""Values as people type them: 10k, 1M, None, no, off and ~/file.

A word is changed only where its key cannot mean text, and only on its way in. A stored config
keeps what it has.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from rlgrad.config.components import import_named, options_schema
from rlgrad.config.keys import schema_field
from rlgrad.config.scalars import parse_scalar
from rlgrad.config.types import Settings
from rlgrad.errors import InputError

# Far above real use, and so a slip of the hand that would take hours to show.
_LIMITS = {
    "env.frame_stack": 10_000,
    "env.num_envs": 100_000,
    "eval.episodes": 10**6,
    "eval.episodes_in_training": 10**6,
}


class Typed(NamedTuple):
    """What Hydra has read as a number or a truth value, although its key may hold only text."""

    value: int | float
    text: str


def coerce_values(typed: Settings, config: Settings) -> Settings:
    """Return what typed values mean, by dotted key.

    `config` names the `_target_` whose signature types each option. With an empty one, nothing is
    imported, and only rlgrad's own keys are read.
    """
    meant = {key: _read(key, value, config) for key, value in typed.items()}
    for key, limit in _LIMITS.items():
        count = meant.get(key)
        if isinstance(count, int | float) and count > limit:
            raise InputError(f"{key}={count:,.0f} is over the limit of {limit:,}. Lower {key}.")
    return meant


def _read(key: str, value: Any, config: Settings) -> Any:
    key = key.replace("eval.env.", "env.", 1)
    section, _, name = key.partition(".")
    target = config.get(f"{section}._target_")
    if key == "env.kwargs" and isinstance(value, dict):
        return {inner: _read(f"{key}.{inner}", item, config) for inner, item in value.items()}
    if key in ("env.wrappers", "train.callbacks") and isinstance(value, list):
        return list(map(_read_wrapper, value)) if config else value
    if field := schema_field(key):
        return _converted(value, lambda: {*_kinds(field.annotation)})
    if found := re.fullmatch(r"(env\.wrappers|train\.callbacks)\.(\d+)\.([^.]+)", key):
        with suppress(LookupError, TypeError):
            wrapper = config[found[1]][int(found[2])]["_target_"]
            return _converted(value, partial(_kinds_of, found[3], wrapper))
    if "." in name.removeprefix("kwargs."):  # inside a dict, where no signature gives it a type
        return value.value if isinstance(value, Typed) else _converted(value, lambda: {str})
    if target is None or name == "_target_":
        return value.value if isinstance(value, Typed) else value
    env_id = config.get("env.id") if target == "rlgrad.envs.make_gym" and name != "id" else None
    return _converted(value, partial(_kinds_of, name.removeprefix("kwargs."), target, env_id))


def _read_wrapper(wrapper: Any) -> Any:
    if not isinstance(wrapper, dict):
        return wrapper
    target = wrapper.get("_target_")
    return {k: _converted(v, partial(_kinds_of, k, target)) for k, v in wrapper.items()}


def _converted(value: Any, find_kinds: Callable[[], set[Any]]) -> Any:
    """`find_kinds` may import a module, so it is called only for a word that could change."""
    if isinstance(value, Typed):
        kinds = find_kinds() - {NoneType}
        is_text = kinds == {str} or value.text in kinds
        return value.text if is_text else value.value
    if isinstance(value, list):
        return [_converted(item, find_kinds) for item in value]
    if isinstance(value, dict):
        return {key: _converted(item, lambda: {str}) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if value.startswith("~/"):
        return os.path.expanduser(value)
    scalar = parse_scalar(value)
    # Hydra reads digits and null itself, so where they are text, the user has quoted them.
    if scalar is value or not value[-1].isalpha() or value.lower() == "null":
        return value
    return scalar if _may_be(scalar, value, find_kinds()) else value


def _may_be(scalar: Any, word: str, kinds: set[Any]) -> bool:
    """Whether a word means this scalar, for a key that holds these kinds of values."""
    if word in kinds:
        return False
    if word == "None":
        return NoneType in kinds or str not in kinds
    if str in kinds:
        return False
    if scalar is None:
        return NoneType in kinds and Any not in kinds
    # After a float, an m could mean milli.
    return isinstance(scalar, bool) or int in kinds or (float in kinds and word[-1] != "m")


def _kinds_of(name: str, target: Any, env_id: Any = None) -> set[Any]:
    """What a parameter's annotation and its default say of it. Empty if they say nothing."""
    if name == "max_episode_steps":  # `gymnasium.make` takes this one itself
        return {int, NoneType}
    from rlgrad.envs.gym import creator_of  # here, so that --help does not wait for Gymnasium

    with suppress(Exception):  # a faulty target gets its message when the config is checked
        maker: Any = import_named(target) if isinstance(target, str) else target
        maker = creator_of(env_id) if env_id else maker
        default = inspect.signature(maker).parameters[name].default
        kinds = {*_kinds(options_schema(maker, 0).model_fields[name].annotation)}
        return kinds if default is inspect.Parameter.empty else kinds | {type(default)}
    return set()


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types in it, at any depth, and the values of its literals."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Literal:
        yield from arguments
    elif origin is None:
        yield annotation
    elif origin is Annotated:
        yield from _kinds(arguments[0])
    else:
        for argument in arguments[1:] if origin is dict else arguments:
            yield from _kinds(argument)
