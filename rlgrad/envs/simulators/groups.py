"""Which groups of a simulator's observations the policy may see."""

from typing import Any

from gymnasium.spaces import Dict

# The policy's group and the critic's, in Isaac Lab, mjlab and MuJoCo Playground.
_KNOWN_PAIRS = (("policy", "critic"), ("actor", "critic"), ("state", "privileged_state"))


def group_names(space: Any) -> list[str]:
    """Return the names of the groups in an observation space."""
    return list(space.spaces) if isinstance(space, Dict) else []


def policy_groups(space: Any) -> list[str] | None:
    """Return the policy's group, if the space has a known pair of them."""
    for policy, critic in _KNOWN_PAIRS:
        if set(group_names(space)) == {policy, critic}:
            return [policy]
    return None
