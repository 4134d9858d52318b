"""What a teacher did, in this run or in its recordings, as batches to learn from."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rlgrad.nets.agent import Agent
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.recordings import read_recordings

_SAMPLES = 2048  # for one update
_STRETCH = 64  # consecutive steps, for an agent with a state


class Demonstrations:
    """Batches of steps in their order: the parts of each observation, the action, and any end."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.batches: list[list[Tensor]] = []

    def add(self, rollout: Rollout) -> None:
        """Keep the valid steps of a rollout whose actions are the teacher's."""
        is_last = rollout.episode_ends.clone()
        is_last[-1] = True  # another environment's steps follow
        tensors = (rollout.packed_obs, rollout.actions, is_last)
        obs, *others = (x.transpose(0, 1)[rollout.valid.T].cpu() for x in tensors)
        self.batches.append([*self._agent.converter.unpack(obs), *others])

    def read(self, path: str) -> None:
        """Take the steps from a file of recordings. Raises `InputError` if it cannot be used."""
        converter = self._agent.converter
        obs, actions, is_last = read_recordings(path, converter.parts, converter.action_parts)
        parts = map(torch.from_numpy, obs)
        self.batches = [[*parts, converter.agent_actions(actions), torch.from_numpy(is_last)]]

    @torch.no_grad()
    def sample(self, like: Rollout, seed: int) -> Rollout:
        """Draw the steps for one update, as a rollout with the fields of `like` and no masks."""
        agent = self._agent
        if len(self.batches) > 1:
            self.batches = [list(map(torch.cat, zip(*self.batches, strict=True)))]
        count = len(self.batches[0][0])
        steps = _STRETCH if agent.state_size else 1
        firsts = np.random.default_rng(seed).integers(count, size=_SAMPLES // steps)
        rows = torch.from_numpy((firsts + np.arange(steps)[:, None]) % count)
        *parts, actions, is_last = (tensor[rows.flatten()] for tensor in self.batches[0])
        obs = agent.converter.pack(parts).unflatten(0, rows.shape).to(agent.device)
        is_last = is_last.view(rows.shape).to(agent.device)
        blank = like.map(lambda tensor: tensor.new_zeros(*rows.shape, *tensor.shape[2:]))
        for t in range(steps - 1):
            state = agent.advance(obs[t], None, blank.states[t])[2]
            blank.states[t + 1] = state.masked_fill(is_last[t, :, None], 0)
        return replace(
            blank,
            packed_obs=obs,
            actions=actions.unflatten(0, rows.shape).to(like.actions),
            episode_ends=is_last,
            valid=~blank.valid,
            masks=blank.masks[..., :0],
        )
