"""A memory that attends to the latest steps."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlgrad.config.schema import NetworkConfig
from rlgrad.nets.sequences import sequence_positions
from rlgrad.system.torch_settings import to_device


class Transformer(nn.Module):
    """One block of attention from the current step to the last `network.sequence_length`.

    The state holds the earlier steps' tokens, which are zero before the episode's start.

    Untrained attention is a mean, in which one step among fifty hardly shows. The policy has
    then no reason to read it, and attention none to find it. So with `network.long_memory` the
    block also gets each feature's maximum over the context, which no length dilutes.
    """

    def __init__(self, network: NetworkConfig, features: int) -> None:
        super().__init__()
        size = network.memory_size
        self.embedding = nn.Linear(features, size)
        self.positions = nn.Parameter(torch.randn(network.sequence_length, size) / 2)
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(size, size)
        self.feedforward = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size)
        )
        self._heads = math.gcd(size, 4)
        self._has_long_memory = network.long_memory
        self.state_size = (network.sequence_length - 1) * size

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features joined with what they recall, and the next state. [B, F], [B, S]"""
        token = self.embedding(features)
        window = torch.cat([state, token], 1)
        tokens = window.unflatten(1, self.positions.shape)  # [B, context, size]
        placed = tokens + self.positions
        # One query is taken back through the keys' weights, which spares a key for each token.
        queries = self._by_head(self._queries(token))
        probes = queries.bmm(self.key.weight.unflatten(0, (self._heads, -1))).transpose(0, 1)
        mixed = probes.bmm(placed.mT).softmax(2).bmm(placed)  # [B, heads, size]
        # Each head keeps its own share of the features.
        shares = mixed.view(-1, self._heads**2, queries.shape[2])
        recalled = shares[:, :: self._heads + 1].flatten(1)
        if self._has_long_memory:
            recalled = recalled + tokens.amax(1)
        return self._output(features, token, recalled), window[:, token.shape[1] :]

    def unroll(self, features: Tensor, states: Tensor, starts: Tensor) -> Tensor:
        """Return what `step` would, for sequences that lie end to end. [B, F], [B, S], [B]

        Tokens from within a sequence are computed anew. Earlier ones are as they were stored.
        The steps of a block share one list of tokens, in which each sees a band.
        """
        context, size = self.positions.shape
        heads = self._heads
        token = self.embedding(features)
        blocks = _Blocks(*(to_device(x, token.device) for x in _as_blocks(starts, context)))
        tokens = torch.cat([token, states.index_select(0, blocks.firsts).view(-1, size)])

        # From here on, the first axis is heads * blocks, and the last has one head's features.
        queries = self._gathered(self._queries(token), blocks.tokens[:, context - 1 :])
        keys = self._gathered(tokens @ self.key.weight.T, blocks.tokens)
        values = self._gathered(tokens, blocks.tokens)
        scores = queries.bmm(keys.mT)  # [heads * blocks, steps, context - 1 + steps]
        bands = torch.arange(scores.shape[2], device=token.device).unfold(0, context, 1)
        bands = bands.expand(len(scores), -1, -1)

        # A token's position differs for each step that sees it, so positions are added apart.
        position_keys = self._by_head(self.positions @ self.key.weight.T)
        seen = scores.gather(2, bands).view(heads, -1, context)
        weights = seen.baddbmm(queries.view(heads, -1, size // heads), position_keys.mT).softmax(2)
        mixed = torch.zeros_like(scores).scatter_(2, bands, weights.view_as(bands)).bmm(values)
        if self._has_long_memory:
            mixed = mixed + _running_maxima(values, context)
        mixed = mixed.view(heads, -1, size // heads).baddbmm(weights, self._by_head(self.positions))
        recalled = mixed.transpose(0, 1).index_select(0, blocks.places).flatten(1)
        return self._output(features, token, recalled)

    def _queries(self, token: Tensor) -> Tensor:
        """The keys' bias would add the same to all scores of a query, so it is left out."""
        queries: Tensor = self.query(token + self.positions[-1])
        return queries * math.sqrt(self._heads / self.key.in_features)

    def _by_head(self, rows: Tensor) -> Tensor:
        """[rows, size] -> [heads, rows, size / heads]"""
        return rows.view(rows.shape[0], self._heads, -1).transpose(0, 1)

    def _gathered(self, rows: Tensor, indices: Tensor) -> Tensor:
        """[rows, size], [blocks, count] -> [heads * blocks, count, size / heads]"""
        heads = torch.arange(self._heads, device=rows.device)[:, None, None]
        parts = rows.view(len(rows) * self._heads, -1)
        chosen = parts.index_select(0, (indices * self._heads + heads).flatten())
        return chosen.view(-1, indices.shape[1], parts.shape[1])

    def _output(self, features: Tensor, token: Tensor, recalled: Tensor) -> Tensor:
        output = token + self.positions[-1] + recalled
        return torch.cat([features, output + self.feedforward(output)], 1)


class _Blocks(NamedTuple):
    """Sequences, cut into blocks of one length."""

    firsts: Tensor  # the sample with which each sequence begins
    # [blocks, context - 1 + steps]: indices into the samples, followed by each sequence's state.
    tokens: Tensor
    places: Tensor  # of each sample in [blocks * steps]


def _as_blocks(starts: Tensor, context: int) -> _Blocks:
    samples = len(starts)
    sequences, positions = sequence_positions(starts)
    firsts = starts.nonzero().squeeze(1)
    # One long sequence among many short ones must not make all of them as long.
    steps = min(int(positions.max()) + 1, 2 * samples // len(firsts))
    begins_block = positions % steps == 0
    blocks, offsets = sequence_positions(begins_block)
    sequence = sequences[begins_block][:, None]
    position = positions[begins_block][:, None] + torch.arange(1 - context, steps)
    fresh = (firsts[sequence] + position).clamp(max=samples - 1)  # no sample sees the padding
    stored = samples + (sequence + 1) * (context - 1) + position
    return _Blocks(firsts, fresh.where(position >= 0, stored), blocks * steps + offsets)


def _running_maxima(tokens: Tensor, context: int) -> Tensor:
    """[blocks, context - 1 + steps, size] -> [blocks, steps, size]"""
    maps = tokens[None].permute(0, 3, 1, 2)  # with the channels last, where pooling is fastest
    return nn.functional.max_pool2d(maps, (1, context), stride=1).permute(0, 2, 3, 1)[0]
