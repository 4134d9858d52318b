"""Single overrides, in Hydra's grammar."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from rlgrad.errors import InputError


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        raise InputError(
            f"Cannot read '{override}'. Write KEY=VALUE, such as env=pong, and put a value "
            "with special characters in inner quotes: \"KEY='VALUE'\"."
        ) from None


def is_swept(override: str) -> bool:
    return parse(override).is_sweep_override()


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """For a saved config, which never passes through Hydra: that would run its `${...}`."""
    overrides = [parse(argument) for argument in arguments]
    for override in overrides:
        if override.is_delete() or override.is_sweep_override():
            raise InputError(f"'{override.input_line}' should give the key one value: KEY=VALUE.")
    return {override.key_or_group: override.value() for override in overrides}
