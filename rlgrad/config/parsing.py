"""From plain values to a checked config, with pydantic's errors put in terms of config keys."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rlgrad.config.components import (
    RESOLVED,
    WHERE_MODULES_LIE,
    Component,
    needs_count,
    nested_targets,
    options_schema,
)
from rlgrad.config.keys import (
    FOREIGN_NAMES,
    SCHEMA_FIELDS,
    defaults,
    flatten,
    for_evaluation,
    role_of,
    schema_field,
    unflatten,
)
from rlgrad.config.references import digest_of, read_variable, resolved, secrets_in, variables_in
from rlgrad.config.scalars import parse_scalar
from rlgrad.config.schema import Config, EnvConfig, EvalEnvConfig, OptimizerConfig
from rlgrad.config.types import AGENT, LEARNING, PLAY, RESUME, Settings
from rlgrad.errors import InputError, config_listing, suggest
from rlgrad.system.redaction import Secrets, hide
from rlgrad.system.text import warn

_Model = TypeVar("_Model", bound=BaseModel)
# A network is handed the observation space and an optimizer the parameters.
_SUPPLIED_ARGUMENTS = {"algo": 0, "env": 0, "network": 1, "optimizer": 1}
COMPONENTS = tuple(_SUPPLIED_ARGUMENTS)


def parse_config(values: Settings, components: Iterable[str] = COMPONENTS) -> Config:
    """Check plain values, resolve their references and freeze them. Raises `InputError`.

    Only the `components` have their `_target_` imported and its options checked, and only their
    environment variables must be set.
    """
    with redacting(secrets_in(values)):
        return _parse(values, tuple(components))


@contextmanager
def redacting(secrets: Secrets) -> Iterator[None]:
    """Keep secrets out of any `InputError` of the block, and out of what the entry point prints."""
    hide(secrets)
    try:
        yield
    except InputError as error:
        error.args = (secrets.redact(str(error)),)
        raise


def _parse(values: Settings, components: Collection[str]) -> Config:
    flat = flatten(values)
    flat |= {k: _current(k, value, components) for k, value in flat.items() if variables_in(value)}
    config = validate(Config, {**values, **unflatten(flat)})
    checked = {n: _check_options(n, getattr(config, n), _SUPPLIED_ARGUMENTS[n]) for n in components}
    if "env" in checked and config.eval.env != EvalEnvConfig():
        try:
            _check_options("env", for_evaluation(config).env, 0)
        except InputError as error:
            raise InputError(f"In eval.env: {error}") from None
    return config.changed(**checked).with_references(values)


def _current(key: str, stored: Any, components: Collection[str]) -> Any:
    """The value that a key with references has today, or a stand-in if it has none."""
    variables = variables_in(stored)
    is_needed = _is_needed(key, components)
    if not is_needed and variables.keys() - os.environ.keys():
        field = schema_field(key)
        if field and field.annotation is not str and isinstance(stored, str):
            return defaults(SCHEMA_FIELDS).get(key, 1)  # a rate or a limit has no default
        return stored
    value = resolved(stored)
    if isinstance(stored, str) and isinstance(value, dict):
        raise InputError(f"{key} cannot be one variable. Give each of its keys a reference.")
    for name, digest in variables.items():
        if is_needed and digest != digest_of(name, read_variable(name)):
            _note_change(key, name, read_variable(name))
    return value


def _is_needed(key: str, components: Collection[str]) -> bool:
    section = key.partition(".")[0]
    if section not in COMPONENTS:
        section = "env" if section == "eval" else "algo"  # the other keys serve training alone
    return section in components or ("network" in components and AGENT in role_of(key))


@cache  # so that it warns once
def _note_change(key: str, name: str, value: str) -> None:
    """A token or a path may change. A number that a resumed run must keep may not."""
    message = f"{key} refers to {name}, which had another value when the run began."
    is_fixed = role_of(key) & (LEARNING | RESUME | PLAY) == LEARNING
    if is_fixed and not isinstance(parse_scalar(value), str):
        raise InputError(f"{message} Give it that value, or start a new run.")
    warn(message)


def import_target(name: str, component: Component, suffix: str = "._target_") -> Callable[..., Any]:
    """Import a section's target. Raises `InputError`, which names the key."""
    for variable in variables_in(component):
        read_variable(variable)
    if unset := variables_in(component.model_dump(context=RESOLVED)):
        raise InputError(f"{', '.join(unset)} was not set when the run was loaded. Load it again.")
    try:
        target = component.locate()
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{name}{suffix}={component.target} cannot be imported: {error}. "
            f"Give the full name of a class or function. {WHERE_MODULES_LIE}"
        ) from error
    if not callable(target):
        raise InputError(f"{name}{suffix}={component.target} should be a class or a function.")
    return target


def _check_options(name: str, component: Component, supplied_arguments: int) -> Component:
    given = component.arguments if isinstance(component, EnvConfig) else component.options
    not_built_yet = [k for k in given if name.startswith("env") and any(nested_targets(given[k]))]
    target = import_target(name, component)
    if isinstance(component, EnvConfig) and needs_count(target):
        given = {"num_envs": component.num_envs} | given
    if isinstance(component, OptimizerConfig):
        given = {"lr": component.lr} | given
    schema = options_schema(target, supplied_arguments, not_built_yet)
    key = min(component.options.keys() - {"id", "render_mode"}, default=None)
    if component.target == "rlgrad.envs.make_gym" and key:
        raise InputError(
            f"Unknown key 'env.{key}'. {suggest(key, component.declared_keys())} "
            f"An argument for the environment is written env.kwargs.{key}=VALUE."
        )
    checked = validate(schema, given, name, also_known=component.declared_keys())
    update = {key: getattr(checked, key) for key in component.options}
    if isinstance(component, EnvConfig):
        wrappers = enumerate(component.wrappers)
        update["wrappers"] = tuple(_check_options(f"env.wrappers.{i}", w, 1) for i, w in wrappers)
    return component.changed(**update)


def validate(
    schema: type[_Model],
    values: Settings,
    section: str = "",
    also_known: Sequence[str] = (),
) -> _Model:
    """Return the values as a schema's model. Raises `InputError`, with a line for each bad key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = error.errors()

    lines: dict[str, list[str]] = {}
    for fault in faults:
        path, value, siblings = _follow(fault["loc"], schema, values)
        key = ".".join([section, *path]).lstrip(".")
        if fault["type"] == "extra_forbidden":
            hint = suggest(path[-1], [*siblings, *also_known])
            if section in ("", "algo", "optimizer") and path[-1] in FOREIGN_NAMES:
                hint = f"Did you mean '{FOREIGN_NAMES[path[-1]]}'?"
            lines[f"Unknown key '{key}'."] = [hint]
        elif value is ...:
            lines[f"{key} is missing."] = [f"Add +{key}=VALUE."]
        else:  # a union type fails once for each of its members
            reasons = lines.setdefault(f"{key}={'null' if value is None else value}:", [])
            reason = _in_plain_words(fault["type"], fault["msg"])
            if reason not in reasons:
                reasons.append(f"or {reason.removeprefix('should be ')}" if reasons else reason)
    message = "\n".join(" ".join([head, *tail]) for head, tail in lines.items())
    raise InputError(message)


def _in_plain_words(kind: str, message: str) -> str:
    if kind == "tuple_type":
        return "should be a list, such as [64,64]"
    if kind in ("missing", "too_long"):
        return f"has the wrong number of items ({config_listing()} shows the default)"
    reason = message.removeprefix("Value error, ").removeprefix("Input ")
    return reason.partition(", unable to")[0]


def _follow(
    location: Sequence[int | str], schema: Any, value: Any
) -> tuple[list[str], Any, list[str]]:
    """The config key at an error's location, its value, and the keys allowed beside it."""
    path: list[str] = []
    siblings: list[str] = []
    for part in map(str, location):
        if not (isinstance(value, Mapping) and hasattr(schema, "model_fields")):
            break
        fields = {field.alias or name: field for name, field in schema.model_fields.items()}
        path.append(part)
        siblings = list(fields)
        schema = fields[part].annotation if part in fields else None
        value = value.get(part, ...)
    return path, value, siblings
