"""A note on two algorithms that give the same result. A sweep says it before it starts."""

from collections.abc import Iterable

from rlgrad.config.types import Settings
from rlgrad.runs.names import scalar


def same_gradient_note(configs: Iterable[Settings]) -> str | None:
    """Return the note if these configs, by dotted key, hold both of the algorithms."""
    kinds = {(scalar(config, "algo._target_"), config.get("algo.loss")) for config in configs}
    if ("gradient_scaling", "cross_entropy") in kinds and "reinforce" in dict(kinds):
        return (
            "Gradient scaling with algo.loss=cross_entropy has the same gradient as REINFORCE. "
            "With matching settings, as their presets have, they differ only by rounding."
        )
    return None
