"""Cutting a rollout's samples into the sequences that a memory learns from."""

import torch
from torch import Tensor


def sequence_starts(indices: Tensor, last: Tensor, length: int) -> Tensor:
    """Return which samples begin a sequence of at most `length` steps. [B], [T, N] -> [B].

    A sample goes on from the one before it if it is the next step of the same episode.
    `indices` point into the flattened [T * N], and `last` marks each episode's last step.
    """
    follows = (indices.diff() == last.shape[1]) & ~last.flatten()[indices[:-1]]
    breaks = torch.cat([follows.new_ones(1), ~follows])
    return sequence_positions(breaks)[1] % length == 0


def sequence_positions(starts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the number of each sample's sequence, and its position in that. [B] -> [B], [B]."""
    samples = torch.arange(len(starts), device=starts.device)
    sequences = starts.cumsum(0) - 1
    return sequences, samples - samples[starts][sequences]
