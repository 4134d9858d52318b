"""Single overrides, in Hydra's grammar."""

import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rlgrad.config.coercion import Typed, parse_scalar
from rlgrad.config.keys import SCHEMA_FIELDS
from rlgrad.config.references import with_digests
from rlgrad.errors import InputError


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def rejoined(arguments: Sequence[str]) -> list[str]:
    """A shell splits `hidden=[32, 32]` at its space. This joins what lies within brackets."""
    joined: list[str] = []
    for argument in arguments:
        value = joined[-1].partition("=")[2] if joined else ""
        is_open = sum(map(value.count, "[{(")) > sum(map(value.count, "]})"))
        if is_open and "=" not in argument and re.match(r"[\[{]|\w+\(", value):
            joined[-1] += f" {argument}"
        else:
            joined.append(argument)
    return joined


def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except RecursionError:
        raise InputError(f"{key_of(override)} nests too deeply. Flatten its value.") from None
    except HydraException:
        raise InputError(
            f"Cannot read '{override}'. Write KEY=VALUE, such as env=pong, and put a value "
            "with special characters in inner quotes: \"KEY='VALUE'\"."
        ) from None


def is_swept(override: str) -> bool:
    return parse(override).is_sweep_override()


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """For a saved config, which never passes through Hydra: that would run its `${...}`.

    Pass the result through `as_meant`. An unquoted `${oc.env:NAME}` becomes a reference.
    """
    values = {}
    for argument in rejoined(arguments):
        override = parse(argument)
        if override.is_delete() or override.is_sweep_override():
            raise InputError(f"'{argument}' should give the key one value: KEY=VALUE.")
        if not re.search("['\"]", argument):
            override = parse(with_digests(argument))
        values[override.key_or_group] = override.value()
    return values | typed_numbers(rejoined(arguments))


def typed_numbers(overrides: Sequence[str]) -> dict[str, Typed]:
    """The keys that may hold text, and that these overrides set to a number or a truth value."""
    typed = {}
    for key, override in {key_of(override): override for override in overrides}.items():
        value = parse(override).value()
        may_be_text = key not in SCHEMA_FIELDS or SCHEMA_FIELDS[key].annotation in (str, str | None)
        if may_be_text and override[0] != "~" and isinstance(value, int | float):
            typed[key] = Typed(value, override.partition("=")[2].strip())
    return typed


def decode(text: str) -> Any:
    """Read a value as on the command line. Unlike `oc.decode`, this runs no `${...}` in it."""
    value = parse(f"key={text}").value()
    return parse_scalar(text) if value == text else value
