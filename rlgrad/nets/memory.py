"""The recurrent memories between an encoder and a head, and the table of all kinds."""

import torch
from torch import Tensor, nn

from rlgrad.config.schema import NetworkConfig
from rlgrad.functional.gru import gru_states
from rlgrad.nets.sequences import sequence_positions
from rlgrad.nets.transformer import Transformer
from rlgrad.system.torch_settings import to_device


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
        """Return the features joined with the output, and the next state. [B, F], [B, S]"""
        weights = tuple(self.rnn.parameters())
        if isinstance(self.rnn, nn.GRU):
            output = state = torch.gru_cell(features, state, *weights)
        else:
            output, cell = torch.lstm_cell(features, state.chunk(2, 1), *weights)
            state = torch.cat([output, cell], 1)
        return torch.cat([features, output], 1), state

    def unroll(self, features: Tensor, states: Tensor, starts: Tensor) -> Tensor:
        """Return what `step` would, for sequences that lie end to end. [B, F], [B, S], [B]

        Each begins from the state that was stored with its first step.
        Padding comes after a sequence's last step, so it has no effect on any output.
        """
        sequences, positions = sequence_positions(starts)  # on the CPU, so no GPU is waited for
        firsts = starts.nonzero().squeeze(1)
        length = int(positions.max()) + 1
        sequences, positions, firsts = (
            to_device(indices, features.device) for indices in (sequences, positions, firsts)
        )
        first = states.index_select(0, firsts)
        places = positions * len(firsts) + sequences
        padded = features.new_zeros(length * len(firsts), features.shape[1])
        padded = padded.index_copy_(0, places, features).view(length, len(firsts), -1)
        outputs = self._run(padded, first).flatten(0, 1)
        return torch.cat([features, outputs.index_select(0, places)], 1)

    def _run(self, inputs: Tensor, first: Tensor) -> Tensor:
        """[T, B, F], [B, S] -> [T, B, size]"""
        is_gru = isinstance(self.rnn, nn.GRU)
        if is_gru and inputs.is_cpu:
            input_weight, state_weight, input_bias, state_bias = self.rnn.parameters()
            inputs = nn.functional.linear(inputs, input_weight, input_bias)
            return gru_states(inputs, first, state_weight, state_bias)
        self.rnn.train()  # cuDNN has no backward pass otherwise, and there is no dropout
        parts = [part.contiguous() for part in first[None].chunk(1 if is_gru else 2, 2)]
        outputs: Tensor = self.rnn(inputs, parts[0] if is_gru else parts)[0]
        return outputs


Memory = Recurrent | Transformer
MEMORIES: dict[str, type[Memory]] = {
    "gru": Recurrent,
    "lstm": Recurrent,
    "transformer": Transformer,
}
