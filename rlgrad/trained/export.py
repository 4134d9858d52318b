"""A trained policy as an ONNX model, from raw observations to actions."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium as gym
import onnx
import torch
from torch import Tensor, nn

from rlgrad.errors import InputError
from rlgrad.trained.loading import Trained

_OPSET = 18


class _DiscretePolicy(nn.Module):
    outputs = ("probabilities", "action")

    def __init__(self, agent: nn.Module, start: int) -> None:
        super().__init__()
        self.agent, self.start = agent, start

    def forward(self, observation: Tensor) -> tuple[Tensor, ...]:
        policy, _ = self.agent(observation)
        return policy.log_probs.exp(), policy.mode() + self.start


class _BoxPolicy(nn.Module):
    outputs = ("mean", "std", "action")

    def __init__(self, agent: nn.Module, space: gym.spaces.Box) -> None:
        super().__init__()
        self.agent = agent
        self.low = nn.Buffer(torch.tensor(space.low).float())
        self.high = nn.Buffer(torch.tensor(space.high).float())

    def forward(self, observation: Tensor) -> tuple[Tensor, ...]:
        policy, _ = self.agent(observation)
        return policy.mean, policy.log_std.exp(), policy.mean.clamp(self.low, self.high)


def to_onnx(trained: Trained) -> onnx.ModelProto:
    space = trained.action_space
    policy: _DiscretePolicy | _BoxPolicy
    if isinstance(space, gym.spaces.Discrete):
        policy = _DiscretePolicy(trained.agent, int(space.start))
    else:
        assert isinstance(space, gym.spaces.Box)
        policy = _BoxPolicy(trained.agent, space)
    with _quiet_exporter():
        program = torch.onnx.export(
            policy.eval(),
            (torch.cat([trained.example_obs] * 2),),  # a batch of one would be taken as fixed
            input_names=["observation"],
            output_names=policy.outputs,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    if not model.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise InputError(
            f"{trained.config.network.target} fixes the batch size, as len(obs) does. "
            "Use obs.shape[0] in its forward."
        )
    for node in model.graph.node:
        del node.metadata_props[:]  # tracebacks, with this machine's paths
    env = json.dumps(trained.config.env.model_dump(mode="json"))
    onnx.helper.set_model_props(model, {"env": env, "steps": str(trained.steps)})
    return model


def describe_model(model: onnx.ModelProto) -> str:
    def describe(value: onnx.ValueInfoProto) -> str:
        kind = value.type.tensor_type
        shape = ", ".join(dim.dim_param or str(dim.dim_value) for dim in kind.shape.dim)
        return f"{value.name} {onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)} [{shape}]"

    return (
        f"Input:    {describe(model.graph.input[0])}\n"
        f"Outputs:  {'; '.join(map(describe, model.graph.output))}"
    )


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns about torchvision and about its own internals, which no user can act on."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
