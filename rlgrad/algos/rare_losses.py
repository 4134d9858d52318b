"""Making a rare, large loss count for its size in the updates that do not meet it.

Each update is scaled to its own rollout. So one that meets such a loss pushes against it no
harder than the many others push toward the small gains beside it. The steps that led to the
latest losses are therefore kept, and add their part of the gradient to those other updates:

    L = sum over kept steps of  loss * ratio / exposure

`ratio` is the action's probability now, over that when it was taken. `exposure` is the number of
steps played, each weighted by the ratio at its time. So L estimates the loss per step under the
current policy, and the estimate does not fade merely because the action is avoided.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from rlgrad.config.types import State
from rlgrad.nets.agent import Agent
from rlgrad.rollout.buffer import Rollout

_OUTSIZE = 20  # times the ordinary rewards' spread
_MAX_LOSSES = 32
_STEPS_BEFORE = 8  # of each loss, its own step included
_MAX_SAMPLES = 2**15  # a larger rollout meets rare losses often enough by itself
_PATIENCE = 8  # losses are forgotten after this many times the steps over which they came
_MAX_RATIO = 20
_MIN_LOSSES = 3  # that must agree before an action is blamed
# For each suspicion: the evidence on which it is believed, and the probability to which its action
# is held until then, so that its rivals are tried too. The plainer it is, the less it needs.
_SAME_ACTION = (3.0, 0.45)
_ACTION_BY_STATE = (5.0, 0.8)
_EARLIER_ACTION = (6.0, math.inf)
_MIN_RATIO = 0.001  # pushing on below it would bar a later return to the action
# A loss that follows its action this often shows itself if the action returns, so it needs less.
_SURE_CHANCE = 0.25
_SURE_MIN_RATIO = 0.03
_TENSORS = ("packed_obs", "masks", "states", "actions", "log_probs")


def outsize_limit(rewards: np.ndarray) -> float:
    """Return the reward below which one is an outsize loss: median - 20 * spread.

    The spread is the larger of the best reward's and the 95th percentile's gap to the median.
    """
    ordered = np.sort(rewards)
    median = ordered[len(ordered) // 2]
    spread = max(ordered[-1] - median, median - ordered[len(ordered) // 20])
    return float(median - _OUTSIZE * spread)


def all_agree(scores: Tensor, features: Tensor | None = None) -> bool:
    """Return whether each of E steps' gradients points the way of the others' sum.

    A step's gradient is the direction of its score, d log p / d features, [E, F]. With `features`
    it is a last layer's: the outer product of that with 1 and the centred features, so that steps
    in different states may agree on different actions.
    """
    directions = normalize(scores, eps=1e-30)
    products = directions @ directions.T
    if features is not None:
        centred = normalize(features - features.mean(0))
        products *= 1 + centred @ centred.T
    return bool((products.sum(1) > products.diagonal()).all())


class RareLosses:
    """The latest outsize losses, each with the steps that led to it, [E, steps before, ...]."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._kept: dict[str, Tensor] = {}
        self._count = 0  # of the losses since the last forgetting, kept or not
        self._steps = 0  # since then
        self._last_loss = 0  # the step of the latest

    def observe(self, rollout: Rollout, return_size: float) -> Callable[[], Tensor] | None:
        """Take in a rollout, and return the loss that its update lacks, in its rewards' units."""
        if rollout.valid.numel() > _MAX_SAMPLES:
            return None
        rewards = rollout.rewards.where(rollout.valid, torch.nan).numpy(force=True)
        given = rewards[~np.isnan(rewards)]
        if not len(given):
            return None
        limit = min(0.0, outsize_limit(given))
        places = np.argwhere(rewards < limit)
        if self._kept and self._steps > (1 + _PATIENCE) * self._last_loss:
            self._kept = {}
            self._count = self._steps = 0
        self._steps += len(given)
        if self._kept:
            with torch.no_grad():
                ratios = self._log_ratios().exp().clamp(max=_MAX_RATIO)
            self._kept["exposure"] += len(given) * ratios
        if len(places):
            self._keep(rollout, places, return_size)
            return None  # this rollout shows the loss itself
        if not self._kept:
            return None
        min_ratios = self._min_ratios()
        is_outsize = self._kept["losses"] > -limit * return_size
        weights = self._weights(min_ratios) * is_outsize[:, None] / return_size
        return partial(self._loss, weights, min_ratios) if weights.any() else None

    def loss_per_step(self, greedy: bool) -> float:
        """Return what the blamed actions lose in a step, on average, for that way to act."""
        if not self._kept:
            return 0.0
        weights = self._weights(self._min_ratios())
        obs, masks, states, actions, log_probs = self._flat()
        with torch.no_grad():
            ratios = self._log_ratios().exp()
            if greedy and not actions.is_floating_point():
                modes = self._agent.advance(obs, masks, states, critic=False)[0].mode()
                is_taken = (modes == actions).reshape(len(actions), -1).all(1)
                ratios = (is_taken / log_probs.exp()).view_as(ratios)
        return float((weights * ratios.clamp(max=_MAX_RATIO)).sum())

    def _weights(self, min_ratios: Tensor) -> Tensor:
        """Return loss / exposure, with each loss shared out among the steps that are blamed."""
        is_blamed = min_ratios.isfinite()
        shares = is_blamed / is_blamed.sum(1, keepdim=True).clamp(min=1)
        losses = self._kept["losses"] * self._count / len(is_blamed)  # for those that were dropped
        return losses[:, None] * shares / self._kept["exposure"]

    def _keep(self, rollout: Rollout, places: np.ndarray, return_size: float) -> None:
        self._count += len(places)
        self._last_loss = self._steps
        rows, columns = torch.from_numpy(places[-_MAX_LOSSES:]).T.to(rollout.valid.device)
        earlier = rows[:, None] - torch.arange(_STEPS_BEFORE, device=rows.device)
        index = earlier.clamp(min=0), columns[:, None]
        is_cut_off = (earlier < 0) | ~rollout.valid[index]
        is_cut_off[:, 1:] |= rollout.ends[index][:, 1:]  # that step was of an earlier return
        new = {name: getattr(rollout, name)[index] for name in _TENSORS}
        new["is_usable"] = is_cut_off.cumsum(1) == 0
        new["losses"] = -rollout.rewards[rows, columns] * return_size
        new["exposure"] = torch.full_like(new["log_probs"], self._steps)
        for name, old in self._kept.items():
            new[name] = torch.cat([old, new[name]])[-_MAX_LOSSES:]
        self._kept = new

    def _min_ratios(self) -> Tensor:
        """Return how far each kept action may be pushed, [E, steps before]. Infinite: not at all.

        Pushing against a loss that no action causes would only unlearn the task. Such a loss
        soon follows other actions too, and the kept steps then disagree.
        """
        obs, masks, states, actions, _ = self._flat()
        with torch.no_grad():
            features = self._agent.encode(obs, states, None)[0][0]
        features.requires_grad_()
        log_probs = self._agent.policy_head(features, masks).log_prob(actions)
        (scores,) = torch.autograd.grad(log_probs.sum(), features)
        is_usable = self._kept["is_usable"]
        scores = scores.unflatten(0, is_usable.shape)
        features = features.detach().unflatten(0, is_usable.shape)
        evidence = self._evidence()
        is_discrete = not actions.is_floating_point()
        min_ratios = torch.full_like(self._kept["log_probs"], math.inf)
        for lag, usable in enumerate(is_usable.T):
            own = scores[usable, lag]
            if len(own) < _MIN_LOSSES:
                continue
            if not lag and all_agree(own):
                needed, probability = _SAME_ACTION
            elif all_agree(own, features[usable, lag]):
                needed, probability = _EARLIER_ACTION if lag else _ACTION_BY_STATE
            else:
                continue
            if evidence[lag] >= needed:
                is_sure = is_discrete and self._chance(lag) > _SURE_CHANCE
                min_ratios[usable, lag] = _SURE_MIN_RATIO if is_sure else _MIN_RATIO
            elif is_discrete:
                min_ratios[usable, lag] = probability / self._kept["log_probs"][usable, lag].exp()
        return min_ratios

    def _chance(self, lag: int) -> float:
        """Estimate how often the discrete action is followed by a loss, `lag` steps later."""
        times_taken = self._kept["exposure"] * self._kept["log_probs"].exp()
        return self._count / float(times_taken[self._kept["is_usable"][:, lag], lag].median())

    def _evidence(self) -> Tensor:
        """Return -log of the chance that the kept actions agree by luck, [steps before].

        A policy that always takes one action gives none. A number agrees half of the time.
        """
        surprises = -self._kept["log_probs"]
        if self._kept["actions"].is_floating_point():
            surprises = torch.full_like(surprises, math.log(2))
        return surprises.where(self._kept["is_usable"], 0).sum(0)

    def _loss(self, weights: Tensor, min_ratios: Tensor) -> Tensor:
        log_ratios = self._log_ratios()
        ratios = log_ratios.detach().clamp(max=math.log(_MAX_RATIO)).exp()
        shares = weights * ratios
        pushing = shares.where(ratios > min_ratios, 0)
        # The steps that still push carry the weight of all.
        return shares.sum() * (pushing * log_ratios).sum() / pushing.sum().clamp(min=1e-30)

    def _log_ratios(self) -> Tensor:
        obs, masks, states, actions, log_probs = self._flat()
        policy = self._agent.advance(obs, masks, states, critic=False)[0]
        return (policy.log_prob(actions) - log_probs).view_as(self._kept["log_probs"])

    def _flat(self) -> list[Tensor]:
        return [self._kept[name].flatten(0, 1) for name in _TENSORS]

    def state_dict(self) -> State:
        """Return what a checkpoint needs. Observations go by part, as packing differs by device."""
        kept: State = dict(self._kept)
        if kept:
            kept["packed_obs"] = self._agent.converter.unpack(kept["packed_obs"].flatten(0, 1))
        return {"kept": kept, "count": self._count, "steps": self._steps, "last": self._last_loss}

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        kept = dict(state["kept"])
        if kept:
            obs = self._agent.converter.pack(kept["packed_obs"])
            kept["packed_obs"] = obs.unflatten(0, kept["log_probs"].shape)
        self._kept = {name: tensor.to(self._agent.device) for name, tensor in kept.items()}
        self._count = state["count"]
        self._steps = state["steps"]
        self._last_loss = state["last"]
