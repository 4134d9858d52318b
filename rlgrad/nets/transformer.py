"""A memory that attends to the latest steps."""

import math

import torch
from torch import Tensor, nn

from rlgrad.config.schema import NetworkConfig
from rlgrad.nets.sequences import sequence_positions
from rlgrad.system.torch_settings import to_device


class Transformer(nn.Module):
    """One block of attention from the current step to the last `network.sequence_length`.

    The state holds the earlier steps' tokens, which are zero before the episode's start.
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
        self.state_size = (network.sequence_length - 1) * size

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        token = self.embedding(features)
        window = torch.cat([state, token], 1)
        return self._attend(features, window), window[:, token.shape[1] :]

    def unroll(self, features: Tensor, states: Tensor, starts: Tensor) -> Tensor:
        """Tokens from within a sequence are computed anew. Earlier ones are as they were stored."""
        tokens = self.embedding(features)
        stored = torch.cat([states, tokens], 1).view(-1, *self.positions.shape)
        lags = torch.arange(len(self.positions), device=tokens.device).flip(0)
        earlier = torch.arange(len(tokens), device=tokens.device)[:, None] - lags
        is_inside = lags <= to_device(sequence_positions(starts)[1], tokens.device)[:, None]
        fresh = nn.functional.embedding(earlier.clamp(min=0), tokens)
        return self._attend(features, fresh.where(is_inside[..., None], stored).flatten(1))

    def _attend(self, features: Tensor, window: Tensor) -> Tensor:
        tokens = window.unflatten(1, self.positions.shape) + self.positions  # [B, steps, size]
        heads = (self._heads, -1)
        query = self.query(tokens[:, -1:]).unflatten(2, heads)
        scores = (query * self.key(tokens).unflatten(2, heads)).sum(3, keepdim=True)
        weights = (scores / query.shape[3] ** 0.5).softmax(1)
        output = tokens[:, -1] + (weights * tokens.unflatten(2, heads)).sum(1).flatten(1)
        return torch.cat([features, output + self.feedforward(output)], 1)
