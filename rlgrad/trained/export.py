"""A trained policy as an ONNX model, from raw observations to actions."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.envs import masks
from rlgrad.envs.spaces import Packing, Part, choice_counts, first_choices, holds_bytes
from rlgrad.errors import InputError
from rlgrad.functional.distributions import Gaussian
from rlgrad.trained.loading import Trained

_OPSET = 18
_EXAMPLES = 2  # a batch of one would be taken as fixed


class _Policy(nn.Module):
    """The agent between inputs and outputs that have names."""

    def __init__(self, trained: Trained) -> None:
        super().__init__()
        self.agent, space = trained.agent, trained.action_space
        self.packing = Packing(trained.observation_space)
        origin = self.agent.inputs.origin
        origin = np.zeros(self.packing.shape).ravel() if origin is None else origin.ravel()
        shifts = [origin[part.columns].reshape(part.shape) for part in self.packing.parts]
        self.origins = [torch.tensor(shift) if shift.any() else None for shift in shifts]
        self.examples = {
            f"observation.{part.name}".rstrip("."): _example(part, is_wide=origin is not None)
            for part, origin in zip(self.packing.parts, self.origins, strict=True)
        }
        if isinstance(space, Box):
            self.outputs = ["mean", "std", "action"]
            # Bounds that lie far from zero need float64.
            far = torch.tensor(self.agent.policy_head.origin)
            self.origin = nn.Buffer(far if far.any() else far.float())
            self.low = nn.Buffer(torch.tensor(space.low).to(self.origin))
            self.high = nn.Buffer(torch.tensor(space.high).to(self.origin))
            self.is_whole = not np.issubdtype(space.dtype, np.floating)
        else:
            self.outputs = ["probabilities", "action"]
            self.first = nn.Buffer(torch.tensor(first_choices(space)))
        names = [f"observation.{name}" for name in masks.NAMES if not trained.config.env.legacy]
        self.mask = next((name for name in names if name in self.examples), "action_mask")
        self.has_masks = trained.has_masks
        if self.has_masks and self.mask not in self.examples:
            choices = int(choice_counts(space).sum())
            self.examples["action_mask"] = torch.ones(_EXAMPLES, choices, dtype=torch.bool)
        if self.agent.state_size:
            self.examples["state"] = torch.zeros(_EXAMPLES, self.agent.state_size)
            self.outputs.append("next_state")

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        named = dict(zip(self.examples, inputs, strict=True))
        parts = [
            part if origin is None else part - origin
            for part, origin in zip(inputs, self.origins, strict=False)
        ]
        obs = parts[0] if parts[0].dtype == torch.uint8 else parts[0].float()
        if self.packing.is_composite:
            obs = torch.cat([part.reshape(part.shape[0], -1).float() for part in parts], 1)
        mask = named[self.mask].flatten(1).bool() if self.has_masks else None
        policy, _, state = self.agent.advance(obs, mask, named.get("state"))
        if isinstance(policy, Gaussian):
            mean = policy.mean.to(self.origin) + self.origin
            action = (mean.round() if self.is_whole else mean).clamp(self.low, self.high)
            results = [mean, policy.log_std.exp(), action]
        else:
            results = [policy.log_probs.exp(), policy.mode() + self.first]
        return (*results, state)[: len(self.outputs)]


def _example(part: Part, is_wide: bool) -> Tensor:
    floats = torch.float64 if is_wide else torch.float32
    kind = floats if isinstance(part.space, Box) else torch.int64
    return torch.zeros(
        _EXAMPLES, *part.shape, dtype=torch.uint8 if holds_bytes(part.space) else kind
    )


def to_onnx(trained: Trained) -> onnx.ModelProto:
    policy, batch = _Policy(trained), torch.export.Dim("batch")
    with _quiet_exporter():
        program = torch.onnx.export(
            policy.eval(),
            (list(policy.examples.values()),),
            input_names=list(policy.examples),
            output_names=policy.outputs,
            dynamic_shapes=([{0: batch}] * len(policy.examples),),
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
    statistics = json.dumps(trained.agent.env_statistics, default=lambda array: array.tolist())
    properties = {"env": env, "env_statistics": statistics, "steps": str(trained.steps)}
    onnx.helper.set_model_props(model, properties)
    return model


def describe_model(model: onnx.ModelProto) -> str:
    def describe(value: onnx.ValueInfoProto) -> str:
        kind = value.type.tensor_type
        shape = ", ".join(dim.dim_param or str(dim.dim_value) for dim in kind.shape.dim)
        return f"{value.name} {onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)} [{shape}]"

    return (
        f"Input:    {'; '.join(map(describe, model.graph.input))}\n"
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
