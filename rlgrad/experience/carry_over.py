"""Keeping the steps whose return is not known yet for a later update."""

from dataclasses import fields, replace

import torch
from torch import Tensor

from rlgrad.experience.rollout import Rollout

_STORED_AS = {"return_ends": "terminal", "episode_ends": "last"}


class CarryOver:
    def __init__(self) -> None:
        self._waiting: Rollout | None = None

    def finished(self, rollout: Rollout) -> Rollout:
        """The waiting rows and then `rollout`, valid where a return has ended since the last call.

        Every step is valid in exactly one result: the first in which its return is whole.
        """
        if self._waiting is not None:
            rollout = self._waiting.map(lambda *both: torch.cat(both), rollout)
        will_end = rollout.ends.flip(0).cumsum(0).flip(0) > 0
        waiting = replace(rollout, valid=rollout.valid & ~will_end)
        settled_rows = int((waiting.valid.any(1).cumsum(0) == 0).sum())
        self._waiting = waiting.map(lambda tensor: tensor[settled_rows:].clone())
        return replace(rollout, valid=rollout.valid & will_end)

    def state_dict(self) -> dict[str, Tensor]:
        tensors = vars(self._waiting) if self._waiting else {}
        return {_STORED_AS.get(name, name): tensor for name, tensor in tensors.items()}

    def load_state_dict(
        self, state: dict[str, Tensor], device: torch.device, restarted: list[int]
    ) -> None:
        """The `restarted` environments have left their episode, so its return will never end."""
        self._waiting = None
        if state:
            nothing = torch.zeros(*state["valid"].shape, 0)  # the earliest runs have neither
            state = {"masks": nothing.bool(), "states": nothing} | state
            keys = (_STORED_AS.get(field.name, field.name) for field in fields(Rollout))
            self._waiting = Rollout(*(state[key].to(device) for key in keys))
            self._waiting.valid[:, restarted] = False
