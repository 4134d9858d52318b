"""Keeping the steps whose return has not ended for a later update."""

from dataclasses import replace

import torch

from rlgrad.config.types import State
from rlgrad.envs.converter import SpaceConverter
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.storage import check_growth


class CarryOver:
    """Keeps the steps whose return is not known yet for a later update."""

    def __init__(self) -> None:
        self._waiting: Rollout | None = None

    def finished(self, rollout: Rollout) -> Rollout:
        """Return the waiting rows and then `rollout`, valid where a return has just ended.

        Every step is valid in exactly one result: the first in which its return is whole.
        """
        if self._waiting is not None:
            check_growth(self._waiting.packed_obs)
            rollout = rollout.map(lambda new, old: torch.cat([old, new]), self._waiting)
        will_end = rollout.ends.flip(0).cumsum(0).flip(0) > 0
        waiting = replace(rollout, valid=rollout.valid & ~will_end)
        settled_rows = int((waiting.valid.any(1).cumsum(0) == 0).sum())
        self._waiting = waiting.map(lambda tensor: tensor[settled_rows:].clone())
        return replace(rollout, valid=rollout.valid & will_end)

    def state_dict(self, converter: SpaceConverter) -> State:
        """Return the waiting steps. Observations go by part, as packing differs by device."""
        if self._waiting is None or not len(self._waiting.valid):
            return {}
        state = self._waiting.tensors()
        return {"parts": converter.unpack(state.pop("packed_obs").flatten(0, 1))} | state

    def load_state_dict(
        self, state: State, converter: SpaceConverter, device: torch.device, restarted: list[int]
    ) -> None:
        """Restore them, but for the `restarted` columns, whose returns will never end."""
        self._waiting = None
        if state:
            tensors: State = dict(state)
            obs = converter.pack(tensors.pop("parts")).unflatten(0, state["valid"].shape)
            self._waiting = Rollout(obs, **tensors).map(lambda tensor: tensor.to(device))
            self._waiting.valid[:, restarted] = False
