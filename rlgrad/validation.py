"""Checking values against a schema, with pydantic's errors put in terms of config keys."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rlgrad.errors import InputError, suggest

_Model = TypeVar("_Model", bound=BaseModel)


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
        return "has the wrong number of items (--cfg job shows the default)"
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
