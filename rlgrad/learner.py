"""What an algorithm trains with: the agent, its optimizer and a random stream for minibatches."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rlgrad.config import OptimizerConfig
from rlgrad.errors import InputError, TrainingError
from rlgrad.functional.distributions import Distribution
from rlgrad.functional.schedules import scheduled
from rlgrad.nets.agent import Agent
from rlgrad.rollout import Batch, Rollout


class Learner:
    def __init__(self, agent: Agent, config: OptimizerConfig, seed: int) -> None:
        self.progress = 0.0  # the share of the budget that is spent
        self.steps = 0  # of the environments
        self._agent, self._config = agent, config
        self._parameters = list(agent.parameters())
        self._optimizer = _build_optimizer(config, self._parameters)
        self._generator = torch.Generator().manual_seed(seed)

    @property
    def learning_rate(self) -> float:
        config = self._config
        warmth = min(1, self.steps / config.warmup_steps) if config.warmup_steps else 1
        return warmth * scheduled(config.lr, config.schedule, self.progress)

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self._parameters)

    def minibatches(self, rollout: Rollout, size: int | None) -> Iterator[tuple[Tensor, Batch]]:
        """One shuffled pass over the valid samples, each batch with its indices into [T * N].

        A size of None gives them all at once, in order, and draws no random number.
        """
        valid = rollout.valid.flatten().nonzero().squeeze(1)
        if size is not None:
            valid = valid[torch.randperm(len(valid), generator=self._generator).to(valid.device)]
        for indices in valid.split(size or len(valid)) if len(valid) else ():
            yield indices, rollout.batch(indices)

    def predict(self, batch: Batch) -> tuple[Distribution, Tensor]:
        """The current policy and values for a batch, with gradients."""
        prediction: tuple[Distribution, Tensor] = self._agent(batch.obs)
        return prediction

    @torch.no_grad()
    def values(self, rollout: Rollout, size: int | None) -> Tensor:
        """The current value of every observation, [T, N], computed `size` at a time."""
        obs = rollout.obs.flatten(0, 1)
        values = [self._agent(part)[1] for part in obs.split(size or len(obs))]
        return torch.cat(values).view_as(rollout.values)

    def gradient(self, loss: Tensor) -> Tensor:
        """As one vector, and without a trace in what `step` uses."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def step(self, loss: Tensor) -> Tensor:
        """Every optimizer step passes through here. Returns the gradient's norm before clipping."""
        self._optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
        if not norm.isfinite():
            raise TrainingError(
                "Training diverged: the gradient is NaN or infinite. "
                f"Try an optimizer.lr below {self._config.lr:g}."
            )
        if self._config.max_grad_norm is not None and norm > self._config.max_grad_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self._config.max_grad_norm, norm)
        for group in self._optimizer.param_groups:
            group["lr"] = self.learning_rate
        self._optimizer.step()
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict(), "generator": self._generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self._generator.set_state(state["generator"])


def _build_optimizer(
    config: OptimizerConfig, parameters: list[nn.Parameter]
) -> torch.optim.Optimizer:
    accepted = inspect.signature(config.locate()).parameters
    fastest = next(({name: True} for name in ("fused", "foreach") if name in accepted), {})
    try:
        optimizer: torch.optim.Optimizer = config.build(parameters, lr=config.lr, **fastest)
    except ValueError as error:
        raise InputError(f"An optimizer setting is out of range. {error}") from None
    return optimizer
