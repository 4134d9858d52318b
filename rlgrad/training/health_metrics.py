"""The `check/*` metrics, from which findings are made. They change no weight and draw nothing."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rlgrad.envs.spaces import choice_counts, choices_and_numbers, holds_bytes
from rlgrad.functional.statistics import approximate_kl
from rlgrad.nets.agent import Agent
from rlgrad.nets.inputs import MOST_DEVIATIONS, Normalizer
from rlgrad.rollout.buffer import Rollout

_SAMPLES = 128
_MOST_NUMBERS = 200_000  # of the observations that are examined


@torch.no_grad()
def probe(
    agent: Agent, rollout: Rollout, actions: gym.Space[Any], metrics: dict[str, float]
) -> dict[str, float]:
    """After the update that gave `metrics`, and before the normalisers move."""
    places = rollout.valid.flatten().nonzero().squeeze(1)
    if not len(places):  # only another rank had any
        return {}
    rewards = rollout.rewards.flatten()[places]
    results: dict[str, Any] = {"reward_spread": rewards.max() - rewards.min()}
    count = min(len(places), max(8, _MOST_NUMBERS // rollout.obs[0, 0].numel()))
    some = places[torch.linspace(0, len(places) - 1, count).long()]
    results |= _observations(agent, rollout.obs.flatten(0, 1)[some])
    if "train/kl" not in metrics:
        results["kl"] = policy_change(agent, rollout)
    discrete, box = choices_and_numbers(actions)
    if box is not None:
        taken = agent.in_env_units(rollout.actions.flatten(0, 1)[places])
        taken = taken if discrete is None else taken[:, -len(box.low) :]
        results["actions_clipped"] = np.mean((taken < box.low) | (taken > box.high))
        head = agent.policy_head if discrete is None else agent.policy_head.numbers
        results["action_std"] = head.log_std.mean().exp()
    elif most := _most_entropy(rollout.masks.flatten(0, 1)[places], actions):
        results["entropy_share"] = metrics.get("train/entropy", math.nan) / most
    return {f"check/{key}": float(value) for key, value in results.items()}


def _observations(agent: Agent, obs: Tensor) -> dict[str, Any]:
    results: dict[str, Any] = {"observations_varying": (obs.amax(0) != obs.amin(0)).float().mean()}
    inputs, clipped, raw = agent.inputs, [], []
    for part, layer, values in zip(inputs.parts, inputs.layers, inputs.split(obs), strict=True):
        if not isinstance(space := part.space, gym.spaces.Box) or holds_bytes(space):
            continue
        low, high = (values.new_tensor(bound.astype(float)) for bound in (space.low, space.high))
        at_bound = ((values == low) | (values == high)) & (inputs.origin is None)
        at_bound &= ~at_bound.all(0)  # a flag is always at one of its bounds
        at_bound &= values != 0  # and a sparse number is mostly at zero
        if isinstance(layer, Normalizer):
            at_bound |= layer(values).abs() == MOST_DEVIATIONS
        else:
            raw.append(values.abs().mean())
        clipped.append(at_bound.flatten())
    if clipped:
        results["observations_clipped"] = torch.cat(clipped).float().mean()
    return results | ({"input_size": max(raw)} if raw else {})


@torch.no_grad()
def policy_change(agent: Agent, rollout: Rollout) -> float:
    """On the last rows, since earlier ones may have been played before the previous update."""
    end = rollout.valid.numel()
    batch = rollout.batch(torch.arange(max(0, end - _SAMPLES), end, device=agent.device))
    policy = agent.advance(batch.obs, batch.masks, batch.states)[0]
    log_ratios = policy.log_prob(batch.actions) - batch.log_probs
    return approximate_kl(log_ratios.clamp(-30, 30)).item()


def _most_entropy(masks: Tensor, actions: gym.Space[Any]) -> float:
    """Of uniform play over the allowed choices."""
    counts = choice_counts(actions)
    if not masks.shape[1]:
        return float(np.log(counts).sum())
    return float(sum(part.sum(1).log().mean() for part in masks.split(counts.tolist(), 1)))
