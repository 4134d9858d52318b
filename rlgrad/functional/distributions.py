"""Action distributions. Unlike torch's, they sample from a generator that the caller owns."""

import math

import torch
from torch import Tensor

from rlgrad.functional.autograd import scale_gradient

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# The logit of a forbidden choice. With -inf, the entropy would hold 0 * inf.
_NEVER = -1e30


def masked(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return logits in which a choice that is not allowed has no probability and no gradient."""
    return logits.masked_fill(~allowed, _NEVER)


class Categorical:
    """p(a) = softmax(logits)[a], for each element of an action, from [B, *shape, choices]."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        self.log_probs = logits.log_softmax(-1)

    def with_scaled_gradient(self, scales: Tensor) -> "Categorical":
        """Return the same distribution, with each sample's gradient scaled."""
        return Categorical(scale_gradient(self.logits, scales))

    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw actions, as argmax(log p + Gumbel noise)."""
        noise = torch.empty(self.log_probs.shape, device=generator.device)
        noise.exponential_(generator=generator).log_()
        return (self.log_probs - noise.to(self.log_probs.device)).argmax(-1)

    def mode(self) -> Tensor:
        """Return the most likely actions."""
        return self.log_probs.argmax(-1)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each action, [B]."""
        return _sum_each(self.log_probs.gather(-1, actions.unsqueeze(-1)))

    def entropy(self) -> Tensor:
        """Return -sum(p log p), [B]."""
        return -_sum_each(self.log_probs.exp() * self.log_probs)

    def is_finite(self) -> bool:
        """Return false if the network has overflowed. It waits for a GPU."""
        return not math.isnan(self.log_probs.sum().item())


class Gaussian:
    """Independent normal distributions, from a mean [B, *shape] and a log std [*shape]."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std.expand_as(mean)

    def with_scaled_gradient(self, scales: Tensor) -> "Gaussian":
        """Return the same distribution, with each sample's gradient scaled."""
        return Gaussian(scale_gradient(self.mean, scales), scale_gradient(self.log_std, scales))

    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw actions, as mean + std * noise."""
        noise = torch.empty(self.mean.shape, device=generator.device).normal_(generator=generator)
        return self.mean + self.log_std.exp() * noise.to(self.mean.device)

    def mode(self) -> Tensor:
        """Return the most likely actions."""
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return sum(-z^2 / 2 - log std - log sqrt(2 pi)), with z = (action - mean) / std."""
        z = (actions - self.mean) / self.log_std.exp()
        return _sum_each(-0.5 * z**2 - self.log_std - _LOG_SQRT_2PI)

    def entropy(self) -> Tensor:
        """Return sum(1/2 + log std + log sqrt(2 pi)), [B]."""
        return _sum_each(0.5 + self.log_std + _LOG_SQRT_2PI)

    def is_finite(self) -> bool:
        """Return false if the network has overflowed. It waits for a GPU."""
        return math.isfinite(self.mean.sum().item())


class Joint:
    """p(a) = p(its choices) * p(its numbers), for a row of both, in that order."""

    def __init__(self, choices: Categorical, numbers: Gaussian) -> None:
        self.choices = choices
        self.numbers = numbers

    def with_scaled_gradient(self, scales: Tensor) -> "Joint":
        """Return the same distribution, with each sample's gradient scaled."""
        choices = self.choices
        numbers = self.numbers
        return Joint(choices.with_scaled_gradient(scales), numbers.with_scaled_gradient(scales))

    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw the choices, and then the numbers."""
        choices = self.choices.sample(generator)
        numbers = self.numbers.sample(generator)
        return torch.cat([choices.float(), numbers], 1)

    def mode(self) -> Tensor:
        """Return the most likely actions."""
        return torch.cat([self.choices.mode().float(), self.numbers.mode()], 1)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-density of each action, [B]."""
        choices, numbers = actions.tensor_split([self.choices.logits.shape[1]], 1)
        return self.choices.log_prob(choices.long()) + self.numbers.log_prob(numbers)

    def entropy(self) -> Tensor:
        """Return the sum of both parts' entropies, [B]."""
        return self.choices.entropy() + self.numbers.entropy()

    def is_finite(self) -> bool:
        """Return false if the network has overflowed. It waits for a GPU."""
        return self.choices.is_finite() and self.numbers.is_finite()


Distribution = Categorical | Gaussian | Joint


def _sum_each(terms: Tensor) -> Tensor:
    return terms.reshape(len(terms), -1).sum(-1)
