"""Overrides for a saved config. It never passes through Hydra, which would run its `${...}`."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from rlgrad.cli.compose import plain_errors
from rlgrad.errors import InputError


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """["train.total_steps=1e6"] -> {"train.total_steps": 1000000.0}"""
    with plain_errors(arguments):
        overrides = OverridesParser.create().parse_overrides(list(arguments))
    for override in overrides:
        if override.is_delete() or override.is_sweep_override():
            raise InputError(f"'{override.input_line}' should give the key one value: KEY=VALUE.")
    return {override.key_or_group: override.value() for override in overrides}
