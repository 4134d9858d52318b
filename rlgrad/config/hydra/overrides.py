"""Single overrides, in Hydra's grammar."""

import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from rlgrad.errors import InputError


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    """In Hydra's grammar, where backslashes count only before a quote, the closing one too."""
    return "'{}'".format(re.sub(r"(\\*)('|\Z)", lambda m: 2 * m[1] + "\\'" * bool(m[2]), text))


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
    """For a saved config, which never passes through Hydra: that would run its `${...}`."""
    overrides = [parse(argument) for argument in rejoined(arguments)]
    for override in overrides:
        if override.is_delete() or override.is_sweep_override():
            raise InputError(f"'{override.input_line}' should give the key one value: KEY=VALUE.")
    return {override.key_or_group: override.value() for override in overrides}
