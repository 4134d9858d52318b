"""From plain values to a checked config, with pydantic's errors put in terms of config keys."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rlgrad.config.components import (
    WHERE_MODULES_LIE,
    Component,
    needs_count,
    nested_targets,
    options_schema,
)
from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config, EnvConfig, EvalEnvConfig
from rlgrad.errors import InputError, config_listing, suggest

_Model = TypeVar("_Model", bound=BaseModel)
# A network is handed the observation space and an optimizer the parameters.
_SUPPLIED_ARGUMENTS = {"algo": 0, "env": 0, "network": 1, "optimizer": 1}
COMPONENTS = tuple(_SUPPLIED_ARGUMENTS)


def parse_config(values: Mapping[str, Any], components: Iterable[str] = COMPONENTS) -> Config:
    """Check plain values and freeze them. Raises `InputError` on the first faulty section.

    Only the `components` have their `_target_` imported and its options checked.
    """
    config = validate(Config, values)
    checked = {n: _check_options(n, getattr(config, n), _SUPPLIED_ARGUMENTS[n]) for n in components}
    if "env" in checked and config.eval.env != EvalEnvConfig():
        try:
            _check_options("env", for_evaluation(config).env, 0)
        except InputError as error:
            raise InputError(f"In eval.env: {error}") from None
    return config.changed(**checked)


def import_target(name: str, component: Component) -> Callable[..., Any]:
    try:
        target = component.locate()
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{name}._target_={component.target} cannot be imported: {error}. "
            f"Give the full name of a class or function. {WHERE_MODULES_LIE}"
        ) from error
    if not callable(target):
        raise InputError(f"{name}._target_={component.target} should be a class or a function.")
    return target


def _check_options(name: str, component: Component, supplied_arguments: int) -> Component:
    given = component.arguments if isinstance(component, EnvConfig) else component.options
    not_built_yet = [k for k in given if name.startswith("env") and any(nested_targets(given[k]))]
    target = import_target(name, component)
    if isinstance(component, EnvConfig) and needs_count(target):
        given = {"num_envs": component.num_envs} | given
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
    values: Mapping[str, Any],
    section: str = "",
    also_known: Sequence[str] = (),
) -> _Model:
    """Raises `InputError` with one line for each faulty key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = error.errors()

    lines: dict[str, list[str]] = {}
    for fault in faults:
        path, value, siblings = _follow(fault["loc"], schema, values)
        key = ".".join([section, *path]).lstrip(".")
        if fault["type"] == "extra_forbidden":
            lines[f"Unknown key '{key}'."] = [suggest(path[-1], [*siblings, *also_known])]
        elif value is ...:
            lines[f"{key} is missing."] = [f"Add +{key}=VALUE."]
        else:  # a union type fails once for each of its members
            reasons = lines.setdefault(f"{key}={'null' if value is None else value}:", [])
            reason = _in_plain_words(fault["type"], fault["msg"])
            if reason not in reasons:
                reasons.append(f"or {reason.removeprefix('should be ')}" if reasons else reason)
    raise InputError("\n".join(" ".join([head, *tail]) for head, tail in lines.items()))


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
