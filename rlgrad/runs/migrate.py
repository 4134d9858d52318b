"""What a stored config means, whatever the defaults have become. `docs/runs.md` has the format."""

from collections.abc import Iterable, Mapping
from typing import Any

from rlgrad.config.keys import flatten, unflatten
from rlgrad.config.parsing import COMPONENTS, parse_config
from rlgrad.config.schema import Config

FORMAT = 1
# What a run implies by being older than a key. Any key that is not here implies its default, so
# enter the old default before you change it. These decide how the earliest agents act.
_IMPLIED = {
    "env.action_mask": False,
    "env.scale_actions": False,
    "env.normalize_observations": False,
    "env.normalize_rewards": False,
    "env.revision": 1,
    "network.action_std": 1.0,
    "network.memory": None,
}


def completed(values: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key."""
    flat = flatten(values)
    return flat | {key: value for key, value in _IMPLIED.items() if key not in flat}


def stored_config(values: Mapping[str, Any], components: Iterable[str] = COMPONENTS) -> Config:
    return parse_config(unflatten(completed(values)), components)
