"""The memory between an encoder and a head, and the sequences that it learns from."""

import math

import torch
from torch import Tensor, nn

from rlgrad.config.schema import NetworkConfig
from rlgrad.system.runtime import to_device


class Recurrent(nn.Module):
    """A GRU or an LSTM, whose output is concatenated with its input (a skip connection)."""

    def __init__(self, network: NetworkConfig, features: int) -> None:
        super().__init__()
        kind = network.memory
        size = network.memory_size
        self.rnn = (nn.GRU if kind == "gru" else nn.LSTM)(features, size)
        self.state_size = size if kind == "gru" else 2 * size
        for name, parameter in self.rnn.named_parameters():
            (nn.init.orthogonal_ if "weight" in name else nn.init.zeros_)(parameter)
        # The second gate keeps the past. These biases let some units remember long from the start.
        with torch.no_grad():
            self.rnn.get_parameter("bias_hh_l0")[size : 2 * size] = torch.linspace(0, 4, size)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[B, F], [B, S] -> the joined features, and the next state."""
        weights = tuple(self.rnn.parameters())
        if isinstance(self.rnn, nn.GRU):
            output = state = torch.gru_cell(features, state, *weights)
        else:
            output, cell = torch.lstm_cell(features, state.chunk(2, 1), *weights)
            state = torch.cat([output, cell], 1)
        return torch.cat([features, output], 1), state

    def unroll(self, features: Tensor, states: Tensor, starts: Tensor) -> Tensor:
        """For sequences that lie end to end, each from the state at its start. [B, F], [B, S], [B].

        Padding comes after a sequence's last step, so it has no effect on any output.
        """
        sequences, positions = sequence_positions(starts)  # on the CPU, so no GPU is waited for
        firsts = starts.nonzero().squeeze(1)
        length = int(positions.max()) + 1
        sequences, positions, firsts = (
            to_device(indices, features.device) for indices in (sequences, positions, firsts)
        )
        first = states[firsts][None]
        padded = features.new_zeros(length, len(firsts), features.shape[1])
        self.rnn.train()  # cuDNN has no backward pass otherwise, and there is no dropout
        padded[positions, sequences] = features
        is_gru = isinstance(self.rnn, nn.GRU)
        outputs, _ = self.rnn(
            padded, first if is_gru else [x.contiguous() for x in first.chunk(2, 2)]
        )
        return torch.cat([features, outputs[positions, sequences]], 1)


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


Memory = Recurrent | Transformer
MEMORIES: dict[str, type[Memory]] = {
    "gru": Recurrent,
    "lstm": Recurrent,
    "transformer": Transformer,
}


def sequence_starts(indices: Tensor, last: Tensor, length: int) -> Tensor:
    """Which samples begin a sequence of at most `length` steps. [B], [T, N] -> [B].

    A sample goes on from the one before it if it is the next step of the same episode.
    `indices` point into the flattened [T * N], and `last` marks each episode's last step.
    """
    follows = (indices.diff() == last.shape[1]) & ~last.flatten()[indices[:-1]]
    breaks = torch.cat([follows.new_ones(1), ~follows])
    return sequence_positions(breaks)[1] % length == 0


def sequence_positions(starts: Tensor) -> tuple[Tensor, Tensor]:
    """The number of each sample's sequence, and its position in that. [B] -> [B], [B]."""
    samples = torch.arange(len(starts), device=starts.device)
    sequences = starts.cumsum(0) - 1
    return sequences, samples - samples[starts][sequences]
