"""From a loss to new weights: the gradient, its clipping and a torch optimizer's step."""

import inspect
import math

import torch
from torch import Tensor, nn

from rlgrad.algos.adam import FusedAdam
from rlgrad.algos.schedules import Schedules
from rlgrad.config.schema import OptimizerConfig
from rlgrad.errors import DivergedError, InputError
from rlgrad.replay.replayer import Replayer
from rlgrad.system.ranks import Ranks

_EPSILON = 1e-6


class Optimizer:
    """A torch optimizer, with the gradients of all its parameters in one vector."""

    def __init__(
        self,
        networks: nn.Module,
        config: OptimizerConfig,
        schedules: Schedules,
        ranks: Ranks,
        replayer: Replayer | None = None,
    ) -> None:
        self.torch_optimizer = build_optimizer(config, list(networks.parameters()))
        self._parameters = [p for p in networks.parameters() if p.requires_grad]
        self._gradient, self._gradient_views = joined_gradients(self._parameters)
        self.parameter_count = len(self._gradient)
        self._max_norm = config.max_grad_norm or math.inf
        self._schedules = schedules
        self._ranks = ranks
        self._replayer = replayer

    @property
    def is_capturable(self) -> bool:
        """Whether a CUDA graph can hold all of `step`: a fused optimizer's rate is a tensor."""
        return bool(self.torch_optimizer.defaults.get("fused")) and not self._gradient.is_cpu

    def gradient(self, loss: Tensor) -> Tensor:
        """Return the gradient of a loss as one vector, and change nothing."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def step(self, loss: Tensor, samples: float = 1.0) -> Tensor:
        """Take one step, and return the gradient's norm before clipping.

        `samples` is the weight of this rank's gradient among the others.
        """
        gradient = self._gradient.zero_()
        self._attach_gradients()
        loss.backward()
        if self._ranks.count > 1:
            gradient.copy_(self._ranks.mean_over_samples(gradient, samples))
        norm = self._norm()
        if self._replayer and self._replayer.is_recording and not self.is_capturable:
            self._replayer.defer(self._apply_later, self._parameters)
        else:
            self._apply(norm)
        return norm

    def _attach_gradients(self) -> None:
        for parameter, view in zip(self._parameters, self._gradient_views, strict=True):
            if parameter.grad is not view:  # the user's code may have called `zero_grad`
                parameter.grad = view

    def _norm(self) -> Tensor:
        return self._gradient.dot(self._gradient).sqrt()

    def _apply_later(self) -> None:
        self._attach_gradients()
        self._apply(self._norm())

    def _apply(self, norm: Tensor) -> None:
        """Clip the gradient, and change the weights by it."""
        gradient = self._gradient
        if not gradient.is_cpu:  # reading the norm would stall a GPU, so NaN is found later
            gradient.mul_((self._max_norm / (norm + _EPSILON)).clamp(max=1))
        elif not math.isfinite(size := norm.item()):
            raise DivergedError("the gradient")
        elif size > self._max_norm:
            gradient.mul_(self._max_norm / (size + _EPSILON))
        schedules = self._schedules
        for group in self.torch_optimizer.param_groups:
            takes_tensor = group.get("fused")
            group["lr"] = (
                schedules.learning_rate_tensor if takes_tensor else schedules.learning_rate
            )
            if gradient.is_cuda and "capturable" in group:
                group["capturable"] = torch.cuda.is_current_stream_capturing()
        self.torch_optimizer.step()


def joined_gradients(parameters: list[nn.Parameter]) -> tuple[Tensor, list[Tensor]]:
    """Return one vector and a view of it for each `.grad`, so that clipping is one call."""
    joined = parameters[0].new_zeros(sum(p.numel() for p in parameters))
    views = []
    start = 0
    for parameter in parameters:
        strides = torch.empty_like(parameter).stride()
        views.append(joined.as_strided(parameter.shape, strides, start))
        start += parameter.numel()
    return joined, views


def build_optimizer(
    config: OptimizerConfig, parameters: list[nn.Parameter]
) -> torch.optim.Optimizer | FusedAdam:
    """Make the optimizer that the config names, in its fastest form unless one is chosen."""
    is_usual = all(p.is_cpu and p.is_floating_point() for p in parameters)
    if is_usual and config.locate() is torch.optim.Adam and FusedAdam.takes(config.options):
        return FusedAdam(parameters, config.lr, **config.options)
    accepted = inspect.signature(config.locate()).parameters
    forms = [name for name in ("fused", "foreach") if name in accepted]
    is_chosen = any(config.options.get(name) for name in forms)
    free = [name for name in forms if name not in config.options]
    fastest = {free[0]: True} if free and not is_chosen else {}
    try:
        optimizer = config.build(parameters, lr=config.lr, **fastest)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"An optimizer setting is out of range. {error}") from None
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InputError(f"optimizer._target_={config.target} should make a torch Optimizer.")
    return optimizer
