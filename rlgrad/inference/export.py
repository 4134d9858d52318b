"""A trained policy as an ONNX model, from raw observations to actions."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.envs import masks
from rlgrad.envs.spaces import (
    Part,
    choice_counts,
    holds_bytes,
)
from rlgrad.errors import InputError
from rlgrad.functional.distributions import Categorical, Gaussian, Joint
from rlgrad.inference.load import Trained
from rlgrad.nets.agent import Agent

_OPSET = 18
_TINY = 1e-7
_EXAMPLES = 2  # a batch of one would be taken as fixed


class _Policy(nn.Module):
    """The agent between inputs and outputs that have names."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent
        converter = agent.converter
        has_masks = agent.spaces.has_masks
        # What only the critic sees is no input, unless it is the mask.
        seen = [*(agent.views[0] or [part.name for part in converter.parts])]
        if has_masks:
            seen += masks.NAMES
        self.examples = {
            _named("observation", part): _example(part, getattr(layer, "needs_float64", False))
            for part, layer in zip(converter.parts, agent.inputs.layers, strict=True)
            if part.name in seen
        }
        if all(example.dtype != torch.float64 for example in self.examples.values()):
            self.agent = copy.deepcopy(agent).float()  # many runtimes have no float64
        names = [f"observation.{name}" for name in masks.NAMES]
        self.mask = next((name for name in names if name in self.examples), "action_mask")
        if has_masks and self.mask not in self.examples:
            choices = int(choice_counts(agent.spaces.action_space).sum())
            self.examples["action_mask"] = torch.ones(_EXAMPLES, choices, dtype=torch.bool)

        draws = not exports_greedily(agent)
        self.actions = nn.ModuleList()
        self.outputs = []
        for part in converter.action_parts:
            is_box = isinstance(part.space, Box)
            origin = converter.action_origin
            action = _Numbers(part, origin, draws) if is_box else _Choices(part, draws)
            self.actions.append(action)
            self.outputs += [_named(name, part) for name in action.NAMES]
        if agent.state_size:
            self.examples["state"] = torch.zeros(_EXAMPLES, agent.state_size)
            self.outputs.append("next_state")

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        named = dict(zip(self.examples, inputs, strict=True))
        converter = self.agent.converter
        count = inputs[0].shape[0]
        parts = [
            named.get(_named("observation", part), torch.zeros(count, *part.shape))
            for part in converter.parts
        ]
        mask = named[self.mask].flatten(1).bool() if self.agent.spaces.has_masks else None
        policy, _, state = self.agent.advance(parts, mask, named.get("state"))
        results = [result for action in self.actions for result in action(policy)]
        return (*results, state)[: len(self.outputs)]


class _Choices(nn.Module):
    """The outputs for a discrete part of the action."""

    NAMES = ("probabilities", "action")

    def __init__(self, part: Part, draws: bool) -> None:
        super().__init__()
        self.draws = draws
        self.part = part
        self.max_choices = int(choice_counts(part.space).max())
        self.first = nn.Buffer(torch.tensor(part.first))

    def forward(self, policy: Categorical | Joint) -> list[Tensor]:
        log_probs = (policy.choices if isinstance(policy, Joint) else policy).log_probs
        if self.part.path:
            log_probs = log_probs[:, self.part.columns, : self.max_choices]
            log_probs = log_probs.reshape(-1, *self.part.shape, self.max_choices)
        scores = log_probs
        if self.draws:  # argmax(log p + Gumbel noise) is distributed as p
            uniform = torch.rand_like(log_probs).clamp(_TINY, 1 - _TINY)
            scores = log_probs - (-uniform.log()).log()
        return [log_probs.exp(), scores.argmax(-1) + self.first]


class _Numbers(nn.Module):
    """The outputs for a continuous part of the action."""

    NAMES = ("mean", "std", "action")

    def __init__(self, part: Part, origin: np.ndarray | None, draws: bool) -> None:
        super().__init__()
        self.draws = draws
        box: Any = part.space
        self.part = part
        self.is_whole = not np.issubdtype(box.dtype, np.floating)
        far = torch.zeros(part.shape)
        if origin is not None:
            far = torch.tensor(origin.ravel()[part.columns].reshape(part.shape))
        self.origin = nn.Buffer(far if far.any() else far.float())  # far bounds need float64
        self.low = nn.Buffer(torch.tensor(box.low).to(self.origin))
        self.high = nn.Buffer(torch.tensor(box.high).to(self.origin))

    def forward(self, policy: Gaussian | Joint) -> list[Tensor]:
        numbers = policy.numbers if isinstance(policy, Joint) else policy
        mean = numbers.mean
        std = numbers.log_std.exp()
        columns = self.part.columns
        if self.part.path:
            before = policy.choices.logits.shape[1] if isinstance(policy, Joint) else 0
            own = slice(columns.start - before, columns.stop - before)
            mean, std = (x[:, own].reshape(-1, *self.part.shape) for x in (mean, std))
        mean = mean.to(self.origin) + self.origin
        action = mean + std * torch.randn_like(std) if self.draws else mean
        if self.is_whole:
            action = action.round()
        return [mean, std, action.clamp(self.low, self.high)]


def _named(kind: str, part: Part) -> str:
    return f"{kind}.{part.name}" if part.path else kind


def _example(part: Part, is_wide: bool) -> Tensor:
    floats = torch.float64 if is_wide or part.space.dtype == np.float64 else torch.float32
    kind = floats if isinstance(part.space, Box) else torch.int64
    return torch.zeros(
        _EXAMPLES, *part.shape, dtype=torch.uint8 if holds_bytes(part.space) else kind
    )


def exports_greedily(agent: Agent) -> bool:
    """Return whether the export's `action` is the most likely one, and not a drawn one."""
    return agent.greedy is not False


def to_onnx(trained: Trained) -> onnx.ModelProto:
    """Return the agent as a model that acts as its evaluation did."""
    # Older versions of torch treat a batch of one apart. The model takes one all the same.
    policy = _Policy(trained.agent)
    batch = torch.export.Dim("batch", min=_EXAMPLES)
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
    properties["greedy"] = json.dumps(exports_greedily(trained.agent))
    onnx.helper.set_model_props(model, properties)
    return model


def describe_model(model: onnx.ModelProto) -> str:
    """Return the model's inputs and outputs, and how it acts, as lines of text."""
    is_greedy = any(p.key == "greedy" and p.value == "true" for p in model.metadata_props)

    def describe(value: onnx.ValueInfoProto) -> str:
        kind = value.type.tensor_type
        shape = ", ".join(dim.dim_param or str(dim.dim_value) for dim in kind.shape.dim)
        return f"{value.name} {onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)} [{shape}]"

    return (
        f"Input:    {'; '.join(map(describe, model.graph.input))}\n"
        f"Outputs:  {'; '.join(map(describe, model.graph.output))}\n"
        f"Actions:  {'greedy' if is_greedy else 'drawn'}"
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
