"""Values as people type them: 10k, 1M, None, no, off and ~/file.

A word is changed only where its key cannot mean text, and only on its way in. A stored config
keeps what it has.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from rlgrad.config.components import import_named, options_schema
from rlgrad.config.keys import SCHEMA_FIELDS
from rlgrad.errors import InputError

_TRUTHS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_WORDS = {"none": None, "null": None, **_TRUTHS}
_NUMBER = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)([km]?)")
_FACTORS = {"": 1, "k": 1000, "m": 10**6}
_SIZE = re.compile(r"(\d[\d_]*(?:\.\d+)?)([kKmM])")
# Far above real use, and so a slip of the hand that would take hours to show.
_LIMITS = {"env.num_envs": 100_000, "eval.episodes": 10**6, "eval.episodes_in_training": 10**6}


def parse_scalar(text: str) -> Any:
    """The number, truth value or None that a text spells, such as 10k or off. Else the text."""
    word = text.strip().lower()
    if number := _NUMBER.fullmatch(word):
        value = Decimal(number[1]) * _FACTORS[number[2]]
        return int(value) if value == value.to_integral() else float(value)
    return _WORDS.get(word, text)


def as_meant(typed: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Both are by dotted key. `config` names the `_target_` whose signature types each option.

    With an empty one, nothing is imported, and only rlgrad's own keys are read.
    """
    meant = {key: _read(key, value, config) for key, value in typed.items()}
    for key, limit in _LIMITS.items():
        if isinstance(count := meant.get(key), int | float) and count > limit:
            raise InputError(f"{key}={count:,.0f} is over the limit of {limit:,}. Lower {key}.")
    return meant


def _read(key: str, value: Any, config: Mapping[str, Any]) -> Any:
    key = key.removeprefix("eval.") if key.startswith("eval.env.") else key
    section, _, name = key.partition(".")
    if key == "env.kwargs" and isinstance(value, dict):
        return {inner: _read(f"{key}.{inner}", item, config) for inner, item in value.items()}
    if key in ("env.wrappers", "train.callbacks") and isinstance(value, list):
        return [_read_wrapper(wrapper, "env._target_" in config) for wrapper in value]
    if key in SCHEMA_FIELDS:
        return _converted(value, lambda: {*_kinds(SCHEMA_FIELDS[key].annotation)})
    if (target := config.get(f"{section}._target_")) is None or name == "_target_":
        return value
    env_id = config.get("env.id") if target == "rlgrad.envs.make_gym" and name != "id" else None
    return _converted(value, lambda: _kinds_of(name.removeprefix("kwargs."), target, env_id))


def _read_wrapper(wrapper: Any, may_import: bool) -> Any:
    if not (isinstance(wrapper, dict) and may_import):
        return wrapper
    target = wrapper.get("_target_")
    return {k: _converted(v, partial(_kinds_of, k, target)) for k, v in wrapper.items()}


def _converted(value: Any, find_kinds: Callable[[], set[Any]]) -> Any:
    """`find_kinds` may import a module, so it is called only for a word that could change."""
    if isinstance(value, list):
        return [_converted(item, find_kinds) for item in value]
    if isinstance(value, dict):
        return {key: _converted(item, lambda: {str}) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if value.startswith("~/"):
        return os.path.expanduser(value)
    word, size = value.lower(), _SIZE.fullmatch(value)
    if not (size or word in ("none", *_TRUTHS)) or value in (kinds := find_kinds()):
        return value
    may_be_text = str in kinds
    if word == "none":
        if value == "None":
            return None if NoneType in kinds or not may_be_text else value
        return None if NoneType in kinds and not (may_be_text or Any in kinds) else value
    if may_be_text:
        return value
    if not size:
        return _TRUTHS[word]
    if int not in kinds and (float not in kinds or size[2] == "m"):  # which could mean milli
        return value
    number = Decimal(size[1]) * (1000 if size[2] in "kK" else 10**6)
    return int(number) if number % 1 == 0 else float(number)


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
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from arguments
    elif origin is None:
        yield annotation
    else:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _kinds(argument)
