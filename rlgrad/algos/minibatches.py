"""Cutting a rollout into the minibatches of a gradient step."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rlgrad.nets.sequences import sequence_positions, sequence_starts
from rlgrad.rollout.buffer import Batch, Rollout
from rlgrad.system.torch_settings import to_device

# Indices into the flattened [T * N], and for a memory the samples that begin a sequence.
Minibatch = tuple[Tensor, Tensor | None]


class Epoch(NamedTuple):
    """The minibatches of one pass over a rollout."""

    indices: Tensor  # [minibatches, size], on the rollout's device
    starts: list[Tensor | None]  # on the CPU

    def minibatches(self) -> Iterator[Minibatch]:
        """Return each one's indices and starts."""
        return zip(self.indices.unbind(), self.starts, strict=True)


class MinibatchSampler:
    """Shuffles a rollout's valid samples, or whole sequences of them for an agent with a memory."""

    def __init__(self, sequence_length: int | None, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.samples = 1.0  # in the current minibatch: this rank's weight among the others
        self._sequence_length = sequence_length
        self._valid: Tensor | None = None  # of the rollout that was read last

    def epoch(self, rollout: Rollout, size: int | None) -> Epoch:
        """Return one shuffled pass over the valid samples.

        All minibatches are full: the last is filled up with samples from the first.
        A size of None gives all samples at once, in order, and draws no random number.
        """
        order, ends = self._read(rollout)
        if size is not None and len(order):
            order = self._shuffle(order, ends)
        # Every rank must take as many steps as the one with the most samples.
        max_samples = max(rollout.ranks.all_gather(len(order)))
        if not max_samples:
            return Epoch(order.view(0, 0), [])
        count = math.ceil(max_samples / (size or max_samples))
        self.samples = len(order) / count
        if not len(order):  # this rank has none, so its sample gets no weight
            order = order.new_zeros(1)
        size = min(size or len(order), len(order))
        if count * size != len(order):
            order = order[torch.arange(count * size) % len(order)]
        order = order.view(count, size)
        starts: list[Tensor | None] = [None] * count
        if self._sequence_length:
            starts = [self._starts(indices, ends) for indices in order]
        return Epoch(to_device(order, rollout.valid.device), starts)

    def shuffled(self, rollout: Rollout, size: int | None) -> Iterator[tuple[Tensor, Batch]]:
        """Yield each minibatch of an `epoch`, with its indices into [T * N]."""
        for indices, starts in self.epoch(rollout, size).minibatches():
            yield indices, rollout.batch(indices, starts)

    def in_order(self, rollout: Rollout, size: int | None) -> Iterator[Minibatch]:
        """Yield every sample, valid or not, `size` at a time."""
        _, ends = self._read(rollout)
        for indices in self._indices(torch.ones_like(ends)).split(size or ends.numel()):
            yield to_device(indices, rollout.valid.device), self._starts(indices, ends)

    def _read(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return the valid samples and the episodes' ends on the CPU, asking a GPU only once."""
        if rollout.valid.is_cpu or self._valid is not rollout.valid:
            self._valid = rollout.valid
            self._order = self._indices(rollout.valid.cpu())
            self._ends = rollout.episode_ends.cpu()
        return self._order, self._ends

    def _starts(self, indices: Tensor, ends: Tensor) -> Tensor | None:
        length = self._sequence_length
        return sequence_starts(indices, ends, length) if length else None

    def _indices(self, chosen: Tensor) -> Tensor:
        """Turn [T, N] flags into indices: row by row, or for a memory column by column."""
        if not self._sequence_length:
            return chosen.flatten().nonzero().squeeze(1)
        envs, rows = chosen.T.nonzero(as_tuple=True)
        return rows * chosen.shape[1] + envs

    def _shuffle(self, indices: Tensor, ends: Tensor) -> Tensor:
        permutation = torch.randperm(len(indices), generator=self.generator)
        if not self._sequence_length:
            return indices[permutation]
        sequences, _ = sequence_positions(sequence_starts(indices, ends, self._sequence_length))
        return indices[permutation[sequences].argsort(stable=True)]
