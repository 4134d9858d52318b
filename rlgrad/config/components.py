"""Sections of a config, and those among them that name a class or function by `_target_`."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterator
from functools import partial
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from typing import Annotated, Any, Self, get_type_hints

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    create_model,
    model_serializer,
)

from rlgrad.config.references import secrets_in, variables_in
from rlgrad.config.types import Settings
from rlgrad.errors import InputError
from rlgrad.system.redaction import Secrets

RESOLVED = "resolved"
WHERE_MODULES_LIE = "Run from the folder that holds the module, or add that folder to PYTHONPATH."


class Section(BaseModel):
    """A typed, frozen part of the config that refuses unknown keys.

    Its attributes hold the values. Where one came from the environment, `model_dump` and `repr`
    give its reference instead, unless the dump's context is `RESOLVED`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    _references: Settings = PrivateAttr({})  # the stored form of each key that has one

    @property
    def secrets(self) -> Secrets:
        """The values that came from the environment, which no output may show."""
        return secrets_in(self.model_dump())

    def changed(self, **values: Any) -> Self:
        """Return a copy with these values, which have no references."""
        section = self.model_copy(update=values)
        section._references = {k: v for k, v in self._references.items() if k not in values}
        return section

    def with_references(self, stored: Settings) -> Self:
        """Return a copy that remembers the references in `stored`, from which its values came."""
        sections: Settings = {}
        references = {}
        for name, value in self:
            given: Any = stored.get(_stored_name(name))
            if not variables_in(given):
                continue
            if isinstance(value, Section):
                sections[name] = value.with_references(given)
            elif name in ("wrappers", "callbacks") and not isinstance(given, str):
                pairs = zip(value, [given] if isinstance(given, dict) else given, strict=True)
                sections[name] = tuple(one.with_references(_named(item)) for one, item in pairs)
            else:
                references[name] = given
        section = self.changed(**sections)
        section._references |= references
        return section

    @model_serializer(mode="wrap")
    def _dump(self, dump: Any, info: Any) -> Any:
        values = dump(self)
        for name, reference in self._references.items():
            if info.context != RESOLVED and _stored_name(name) in values:
                values[_stored_name(name)] = reference
        return values

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return list((dict(self) | self._references).items())


def _stored_name(name: str) -> str:
    return "_target_" if name == "target" else name


class Component(Section):
    """A section whose undeclared keys are the keyword arguments of its `_target_`."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")

    @property
    def options(self) -> Settings:
        """The keys that the section does not declare, which go to its target."""
        return dict(self.model_extra or {})

    def declared_keys(self) -> list[str]:
        """Return the keys that rlgrad reads itself."""
        return list(map(_stored_name, type(self).model_fields))

    def locate(self) -> Callable[..., Any]:
        """Import and return the class or function that `_target_` names."""
        target: Callable[..., Any] = import_named(self.target)
        return target

    def build(self, *args: Any, **defaults: Any) -> Any:
        """Call the target with these arguments and its options, which win over `defaults`."""
        return self.locate()(*args, **{**defaults, **self.options})


def _named(given: Any) -> Any:
    """A wrapper is either {_target_: NAME, argument: value}, or the name alone."""
    return {"_target_": given} if isinstance(given, str) else given


Wrapper = Annotated[Component, BeforeValidator(_named)]


def options_schema(
    target: Callable[..., Any], supplied_arguments: int, unchecked: Collection[str] = ()
) -> type[BaseModel]:
    """Turn a signature into a schema, so that a component's annotations are its config checks.

    The first `supplied_arguments` parameters come from rlgrad and are no options.
    """
    try:
        hints = get_type_hints(
            target.__init__ if inspect.isclass(target) else target, include_extras=True
        )
    except NameError:  # annotations that exist for a type checker only
        hints = {}
    hints = {name: hint for name, hint in hints.items() if name not in unchecked}
    parameters = list(inspect.signature(target).parameters.values())
    fields: dict[str, Any] = {
        p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default)
        for p in parameters[supplied_arguments:]
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    takes_any_key = any(p.kind is p.VAR_KEYWORD for p in parameters)
    config = ConfigDict(extra="allow" if takes_any_key else "forbid", arbitrary_types_allowed=True)
    return create_model("Options", __config__=config, **fields)


def needs_count(target: Callable[..., Any]) -> bool:
    """Return whether a target must be given `num_envs`, as a batched simulator must."""
    count = inspect.signature(target).parameters.get("num_envs")
    is_batched = any(kind.__name__ == "VectorEnv" for kind in getattr(target, "__mro__", ()))
    return count is not None and (is_batched or count.default is count.empty)


def accepts(target: Callable[..., Any], key: str) -> bool:
    """Return whether a target takes this keyword argument."""
    parameters = inspect.signature(target).parameters
    return key in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def import_named(name: str) -> Any:
    """Import `module:`, `module.Class` or `module:Class`, also from the working folder.

    Workers inherit the path that this extends.
    """
    package = name.replace(":", ".").partition(".")[0]
    folder = os.getcwd()
    invalidate_caches()
    if folder not in sys.path and PathFinder.find_spec(package, [folder]):
        sys.path.append(folder)  # last, so that no file there can replace a library
    return pkgutil.resolve_name(name)


def nested_targets(value: Any) -> Iterator[str]:
    """Yield each `_target_` inside a value."""
    if isinstance(value, dict) and "_target_" in value:
        yield str(value["_target_"])
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from nested_targets(inner)


def instantiate_nested(value: Any) -> Any:
    """Return a value with each `_target_` in it built.

    As in Hydra, `_args_` lists positional arguments, and `_partial_` leaves the call open.
    """
    if type(value) in (list, tuple):
        return type(value)(map(instantiate_nested, value))
    if type(value) is not dict:
        return value
    arguments = {key: instantiate_nested(inner) for key, inner in value.items()}
    if "_target_" not in arguments:
        return arguments
    name = arguments.pop("_target_")
    is_partial = arguments.pop("_partial_", False)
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
