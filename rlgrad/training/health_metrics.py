"""The `check/*` metrics, from which findings are made. They change no weight and draw nothing."""

import math

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rlgrad.config.types import Metrics, Row
from rlgrad.envs.spaces import Space, choice_counts, discrete_and_continuous, holds_bytes
from rlgrad.nets.agent import Agent
from rlgrad.nets.normalizer import Normalizer
from rlgrad.rollout.buffer import Rollout

_MAX_SAMPLES = 4096  # whose actions and observations are examined
_MAX_NUMBERS = 200_000  # in those observations


@torch.no_grad()
def health_metrics(agent: Agent, rollout: Rollout, metrics: Metrics) -> Metrics:
    """Return the `check/*` metrics of the rollout whose update gave `metrics`."""
    indices = rollout.valid.flatten().nonzero().squeeze(1)
    if not len(indices):  # only another rank had any
        return {}
    rewards = rollout.rewards.flatten()[indices]
    results: Row = {"reward_spread": rewards.max() - rewards.min()}
    is_cut = rollout.truncated.flatten()[indices]
    if is_cut.any() and (~is_cut).sum() > 1:
        rewards = rewards - rewards.median()  # or the means of equal rewards would round apart
        gap = rewards[is_cut].mean() - rewards[~is_cut].mean()
        deviation = rewards[~is_cut].std().clamp(min=gap.abs() / 100)
        results["truncation_reward"] = gap / deviation if gap else 0.0
    indices = _at_most(_MAX_SAMPLES, indices)
    some = _at_most(max(8, _MAX_NUMBERS // rollout.packed_obs[0, 0].numel()), indices)
    results |= _observations(agent, rollout.packed_obs.flatten(0, 1)[some])
    space = agent.spaces.action_space
    discrete, box = discrete_and_continuous(space)
    if box is not None:
        taken = agent.converter.in_env_units(rollout.actions.flatten(0, 1)[indices].cpu()).numpy()
        taken = taken if discrete is None else taken[:, -len(box.low) :]
        results["actions_clipped"] = np.mean((taken < box.low) | (taken > box.high))
        head = agent.policy_head if discrete is None else agent.policy_head.numbers
        results["action_std"] = head.log_std.mean().exp()
        results["action_scale"] = head.scale.max()
        noise = (head.log_std.exp() * head.scale).numpy(force=True) ** 2
        results["action_signal"] = 1 - noise.sum() / taken.var(0).sum().clip(min=noise.sum())
    elif highest := _max_entropy(rollout.masks.flatten(0, 1)[indices], space):
        results["entropy_share"] = metrics.get("train/entropy", math.nan) / highest
    return {f"check/{key}": float(value) for key, value in results.items()}


def _at_most(count: int, indices: Tensor) -> Tensor:
    """Return that many of the indices, evenly spaced."""
    if len(indices) <= count:
        return indices
    return indices[torch.linspace(0, len(indices) - 1, count).long()]


def _observations(agent: Agent, obs: Tensor) -> Row:
    results: Row = {"observations_varying": (obs.amax(0) != obs.amin(0)).float().mean()}
    clipped = []
    raw = []
    converter = agent.converter
    layers = agent.inputs.layers
    for part, layer, values in zip(converter.parts, layers, converter.unpack(obs), strict=True):
        if not isinstance(space := part.space, gym.spaces.Box) or holds_bytes(space):
            continue
        low, high = (values.new_tensor(bound.astype(float)) for bound in (space.low, space.high))
        at_bound = (values == low) | (values == high)
        at_bound &= ~at_bound.all(0)  # a flag is always at one of its bounds
        at_bound &= values != 0  # and a sparse number is mostly at zero
        if not isinstance(layer, Normalizer):
            raw.append(values.abs().mean())
        clipped.append(at_bound.flatten())
    if clipped:
        results["observations_clipped"] = torch.cat(clipped).float().mean()
    return results | ({"input_size": max(raw)} if raw else {})


def _max_entropy(masks: Tensor, actions: Space) -> float:
    """Of uniform play over the allowed choices."""
    counts = choice_counts(actions)
    if not masks.shape[1]:
        return float(np.log(counts).sum())
    return float(sum(part.sum(1).log().mean() for part in masks.split(counts.tolist(), 1)))
