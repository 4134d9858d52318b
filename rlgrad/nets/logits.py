"""Layers that give the logits of discrete actions, where choices that are alike share weights."""

import math
from itertools import groupby

import torch
from torch import Tensor, nn

from rlgrad.nets.encoders import orthogonal

HEAD_GAIN = 0.01  # a small head starts the policy near uniform
MIN_SMOOTH_CHOICES = 20  # fewer are soon learned one by one
_JOYSTICK_AXES = (("UP", "DOWN"), ("LEFT", "RIGHT"), ("FIRE",))
_OWN_SHARE = 0.3
_BUMP_COUNTS = (5, 17)  # in each row of bumps, from the first value to the last


class SmoothTerms(nn.Module):
    """Terms for the logits of `elements` actions of `count` values each, which vary smoothly.

    They are a bell, whose centre and width follow the features, and bumps of fixed places.
    What is learned about one value then holds for those near it.
    """

    def __init__(self, features: int, elements: int, count: int) -> None:
        super().__init__()
        places = torch.linspace(-1, 1, count)
        rows = [_bumps(places, bumps) for bumps in _BUMP_COUNTS if 2 * bumps <= count]
        self.places = nn.Buffer(places, persistent=False)
        self.bumps = nn.Buffer(torch.cat(rows), persistent=False)
        self.inverse_temperature = nn.Buffer(torch.tensor(1.0))
        self.terms = orthogonal(nn.Linear(features, elements * (2 + len(self.bumps))), HEAD_GAIN)
        self._elements = elements
        self._max_sharpness = math.log(count)  # the bell is then narrower than one value

    def forward(self, features: Tensor) -> Tensor:
        """Return the terms, which start at zero. [B, F] -> [B, elements * count]"""
        terms = self.terms(features).unflatten(1, (self._elements, -1))
        centre, sharpness, heights = terms.split([1, 1, len(self.bumps)], 2)
        # A policy must often narrow a hundredfold, which only a logarithm does in few steps.
        precision = (2 * sharpness.clamp(max=self._max_sharpness)).exp() - 1
        distances = self.places - centre
        logits: Tensor = heights @ self.bumps - precision / 2 * distances * distances
        return (self.inverse_temperature * logits).flatten(1)


class SmoothChoices(nn.Module):
    """Adds `SmoothTerms` to the logits of each element of an action that has many values."""

    def __init__(self, features: int, counts: list[int]) -> None:
        super().__init__()
        self.runs = nn.ModuleDict()  # of equal elements in a row, by their place among all runs
        self._sizes: list[int] = []
        for place, (count, run) in enumerate(groupby(counts)):
            elements = len(list(run))
            self._sizes.append(elements * count)
            if count >= MIN_SMOOTH_CHOICES:
                self.runs[str(place)] = SmoothTerms(features, elements, count)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        """Return the logits with those terms. [B, F], [B, choices] -> [B, choices]"""
        parts = list(logits.split(self._sizes, 1))
        for place, terms in self.runs.items():
            parts[int(place)] = parts[int(place)] + terms(features)
        return torch.cat(parts, 1)


def _bumps(places: Tensor, count: int) -> Tensor:
    centres = torch.linspace(-1, 1, count)[:, None]
    spacing = 2 / (count - 1)
    return (-(((places - centres) / spacing) ** 2)).exp()


class JoystickLogits(nn.Module):
    """An action's logit is the sum of one for each of its parts, and a fainter one of its own.

    UPFIRE has three parts: up, neither left nor right, and fire. What is learned from it then holds
    for all actions that fire, and for all that move up. [B, features] -> [B, actions]
    """

    def __init__(self, features: int, names: list[str]) -> None:
        super().__init__()
        parts = []
        for axis in _JOYSTICK_AXES:
            is_pushed = torch.tensor([[word in name for name in names] for word in axis])
            parts += [is_pushed, ~is_pushed.any(0, keepdim=True)]
        shares = torch.cat([*parts, _OWN_SHARE * torch.eye(len(names))])  # [terms, actions]
        self.shares = nn.Buffer(shares, persistent=False)
        self.terms = orthogonal(nn.Linear(features, len(shares)), HEAD_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits."""
        terms: Tensor = self.terms(features)
        return terms @ self.shares
