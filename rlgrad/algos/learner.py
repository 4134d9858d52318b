"""What an algorithm trains with: the agent, its optimizer, its schedules and minibatches."""

import inspect
import math
from collections.abc import Callable, Iterator
from functools import reduce
from statistics import fmean
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rlgrad.config.schema import OptimizerConfig
from rlgrad.config.types import State
from rlgrad.errors import DivergedError, InputError
from rlgrad.functional.distributions import Distribution
from rlgrad.functional.losses import Reduction
from rlgrad.functional.statistics import Moments, merged, moments_of, standardize
from rlgrad.nets.agent import Agent
from rlgrad.nets.sequences import sequence_positions, sequence_starts
from rlgrad.rollout.buffer import Batch, Rollout
from rlgrad.system import distributed
from rlgrad.system.graphs import tensors_in
from rlgrad.system.torch_settings import to_device

Schedule = Literal["constant", "linear"]
EntropySchedule = Schedule | Literal["score"]
_CHANGE = 1.5
_MAX_FACTOR = 100


def scheduled(
    start: float, schedule: EntropySchedule, remaining: float, score_progress: float
) -> float:
    """`remaining` falls from 1 to 0 over the budget, and `score_progress` is 1 at the target.

    constant: start
    linear:   start * remaining
    score:    start * min(remaining, 1 - score_progress)
    """
    factors = {"constant": 1, "linear": remaining, "score": min(remaining, 1 - score_progress)}
    return start * factors[schedule]


def remaining_share(before: float, progress: float, step: float) -> float:
    """1 - progress, unless a larger budget has just raised that from `before`.

    It then rises by one update's `step` of progress at a time, as fast as it will fall again.
    A jump would throw a converged policy off.
    """
    return min(1 - progress, before + step)


def adapted(factor: float, kl: float, target: float) -> float:
    """The factor for a learning rate: divided by 1.5 if kl > 2 * target, and multiplied by 1.5 if
    kl < target / 2, as in rsl_rl. It stays between 1 / 100 and 100.
    """
    if kl > 2 * target:
        factor /= _CHANGE
    elif kl < target / 2:
        factor *= _CHANGE
    return min(max(factor, 1 / _MAX_FACTOR), _MAX_FACTOR)


_EPSILON = 1e-6


class Learner:
    def __init__(
        self,
        agent: Agent,
        config: OptimizerConfig,
        seed: int,
        head: nn.Module | None = None,
        capture: Callable[..., Any] | None = None,
    ) -> None:
        self.features = torch.empty(0)  # the policy's, for the batch that was predicted last
        self.head = head
        self.networks = nn.ModuleList([agent] if head is None else [agent, head])
        self.progress = 0.0  # the share of the budget that is spent
        self.learning_rate = config.lr
        self._agent = agent
        self._config = config
        self._optimizer = build_optimizer(config, list(self.networks.parameters()))
        self._parameters = [p for p in self.networks.parameters() if p.requires_grad]
        self._gradient, self._gradient_views = joined_gradients(self._parameters)
        self.parameter_count = len(self._gradient)
        self._generator = torch.Generator().manual_seed(seed)
        self._samples = 1.0  # in the current minibatch: this rank's weight among the others
        self._remaining = 1.0  # of a linear schedule
        self._score_progress = 0.0
        self._rate_factor = 1.0  # of the adaptive schedule
        # Scheduled values are tensors that stay in place, so a recorded step would see them change.
        self._scheduled: dict[tuple[float, EntropySchedule], Tensor] = {}
        self._rate = self._gradient.new_tensor(config.lr)
        # Only a fused optimizer reads its rate from a tensor, and ranks talk outside any graph.
        can_capture = self._optimizer.defaults.get("fused") and distributed.world_size() == 1
        self._capture = capture if can_capture else None
        self._captured: dict[str, Any] = {}
        self._on_host: tuple[Any, ...] = (None,)  # a rollout's `valid`, and what was read of it

    def begin_update(
        self, steps: int, progress: float, progress_after: float, score_progress: float = 0.0
    ) -> None:
        """Moves the schedules on, for a rollout that ended at `steps` and at `progress_after`."""
        config = self._config
        self.progress = progress
        self._remaining = remaining_share(self._remaining, progress, progress_after - progress)
        self._score_progress = score_progress
        for (start, schedule), tensor in self._scheduled.items():
            tensor.fill_(scheduled(start, schedule, self._remaining, score_progress))
        if config.schedule == "adaptive":
            rate = config.lr * self._rate_factor
        else:
            rate = scheduled(config.lr, config.schedule, self._remaining, score_progress)
        if config.warmup_steps:
            rate *= min(1, steps / config.warmup_steps)
        self.learning_rate = rate
        self._rate.fill_(self.learning_rate)

    def adapt(self, kl: float) -> None:
        """`kl` is how far the last update moved the policy."""
        mean = fmean(distributed.all_gather(kl))
        self._rate_factor = adapted(self._rate_factor, mean, self._config.target_kl)

    def scheduled(self, start: float, schedule: EntropySchedule) -> Tensor:
        """The current value of a weight that follows this schedule, as a scalar tensor."""
        if (start, schedule) not in self._scheduled:
            value = scheduled(start, schedule, self._remaining, self._score_progress)
            self._scheduled[start, schedule] = self._rate.new_tensor(value)
        return self._scheduled[start, schedule]

    def captured(self, method: Any) -> Any:
        """An algorithm's method as a CUDA graph, if there can be one.

        A subclass gets none, since a graph would freeze any Python value that it keeps.
        """
        if self._capture is None or not type(method.__self__).__module__.startswith("rlgrad."):
            return method
        if method.__name__ not in self._captured:
            self._captured[method.__name__] = self._capture(method, state=self._tensors)
        return self._captured[method.__name__]

    def _tensors(self) -> list[Tensor]:
        """All that a gradient step changes."""
        return tensors_in((dict(self.networks.state_dict()), dict(self._optimizer.state)))

    def minibatches(self, rollout: Rollout, size: int | None) -> Iterator[tuple[Tensor, Batch]]:
        """One shuffled pass over the valid samples, each batch with its indices into [T * N].

        All batches are full: the last is filled up with samples from the first.
        A size of None gives all samples at once, in order, and draws no random number.
        For a recurrent agent, whole sequences are shuffled.
        """
        order, ends = self._read(rollout)
        if size is not None and len(order):
            order = self._shuffled(order, ends)
        # Every rank must take as many steps as the one with the most samples.
        max_samples = max(distributed.all_gather(len(order)))
        if not max_samples:
            return
        count = math.ceil(max_samples / (size or max_samples))
        self._samples = len(order) / count
        if not len(order):  # this rank has none, so its sample gets no weight
            order = order.new_zeros(1)
        size = min(size or len(order), len(order))
        for indices in order[torch.arange(count * size) % len(order)].split(size):
            yield self._batch(rollout, indices, ends)

    def _read(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The valid samples and the episodes' ends, on the CPU. A GPU is asked once a rollout."""
        if rollout.valid.is_cpu or self._on_host[0] is not rollout.valid:
            order = self._in_order(rollout.valid.cpu())
            self._on_host = rollout.valid, order, rollout.episode_ends.cpu()
        return self._on_host[1:]

    def _batch(self, rollout: Rollout, indices: Tensor, ends: Tensor) -> tuple[Tensor, Batch]:
        length = self._agent.sequence_length
        starts = sequence_starts(indices, ends, length) if length else None
        indices = to_device(indices, rollout.valid.device)
        return indices, rollout.batch(indices, starts)

    def _in_order(self, chosen: Tensor) -> Tensor:
        """[T, N] flags as indices: row by row, or for a recurrent agent column by column."""
        if not self._agent.sequence_length:
            return chosen.flatten().nonzero().squeeze(1)
        envs, rows = chosen.T.nonzero(as_tuple=True)
        return rows * chosen.shape[1] + envs

    def _shuffled(self, indices: Tensor, ends: Tensor) -> Tensor:
        permutation = torch.randperm(len(indices), generator=self._generator)
        if not (length := self._agent.sequence_length):
            return indices[permutation]
        sequences, _ = sequence_positions(sequence_starts(indices, ends, length))
        return indices[permutation[sequences].argsort(stable=True)]

    def predict(self, batch: Batch) -> tuple[Distribution, Tensor]:
        """The current policy and values for a batch, with gradients. It also sets `features`."""
        features, _ = self._agent.encode(batch.packed_obs, batch.states, batch.starts)
        self.features = features[0]
        return self._agent.decide(features, batch.masks)

    @torch.no_grad()
    def values(self, rollout: Rollout, size: int | None) -> Tensor:
        """The current value of every observation, [T, N], computed `size` at a time."""
        _, ends = self._read(rollout)
        values = rollout.values.clone()
        for chosen in self._in_order(torch.ones_like(ends)).split(size or ends.numel()):
            indices, batch = self._batch(rollout, chosen, ends)
            values.view(-1)[indices] = self.predict(batch)[1]
        return values

    def over_all_ranks(self, mean: Tensor) -> Tensor:
        """From a mean over the current minibatch, the one over every rank's."""
        return distributed.mean_over_samples(mean.flatten(), self._samples).view_as(mean)

    def gradient(self, loss: Tensor) -> Tensor:
        """As one vector, and without a trace in what `step` uses."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self.features = self.features.detach()  # for the same reason as in `step`
        return torch.cat([gradient.flatten() for gradient in gradients])

    def step(self, loss: Tensor) -> Tensor:
        """Every optimizer step passes through here. Returns the gradient's norm before clipping."""
        gradient = self._gradient.zero_()
        for parameter, view in zip(self._parameters, self._gradient_views, strict=True):
            if parameter.grad is not view:  # the user's code may have called `zero_grad`
                parameter.grad = view
        loss.backward()
        if distributed.world_size() > 1:
            gradient.copy_(self.over_all_ranks(gradient))
        norm = gradient.dot(gradient).sqrt()
        limit = self._config.max_grad_norm or math.inf
        if not gradient.is_cpu:  # reading the norm would stall a GPU, so NaN is found later
            gradient.mul_((limit / (norm + _EPSILON)).clamp(max=1))
        elif not math.isfinite(size := norm.item()):
            raise DivergedError("the gradient")
        elif size > limit:
            gradient.mul_(limit / (size + _EPSILON))
        for group in self._optimizer.param_groups:  # only fused optimizers all take a tensor
            group["lr"] = self._rate if group.get("fused") else self.learning_rate
            if gradient.is_cuda and "capturable" in group:
                group["capturable"] = torch.cuda.is_current_stream_capturing()
        self._optimizer.step()
        # A later capture must not find the last step's autograd nodes, which know another stream.
        self.features = self.features.detach()
        return norm

    def state_dict(self) -> State:
        return {
            "optimizer": self._optimizer.state_dict(),
            "generator": self._generator.get_state(),
            "head": self.networks[1:].state_dict(),
            "rate_factor": self._rate_factor,
            "remaining": self._remaining,
        }

    def load_state_dict(self, state: State) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self._generator.set_state(state["generator"])
        self.networks[1:].load_state_dict(state["head"])
        self._rate_factor = state["rate_factor"]
        self._remaining = state["remaining"]


def joined_gradients(parameters: list[nn.Parameter]) -> tuple[Tensor, list[Tensor]]:
    """One vector, and a view of it for each `.grad`, so that zeroing and clipping are one call."""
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
) -> torch.optim.Optimizer:
    accepted = inspect.signature(config.locate()).parameters
    fastest = next(({name: True} for name in ("fused", "foreach") if name in accepted), {})
    try:
        optimizer = config.build(parameters, lr=config.lr, **fastest)
    except ValueError as error:
        raise InputError(f"An optimizer setting is out of range. {error}") from None
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InputError(f"optimizer._target_={config.target} should make a torch Optimizer.")
    return optimizer


def of_all_ranks(moments: Moments) -> Moments:
    if distributed.world_size() == 1:
        return moments
    each = distributed.all_gather(Moments(*(tensor.cpu() for tensor in moments)))
    return Moments(*(tensor.to(moments.mean.device) for tensor in reduce(merged, each)))


def standardized(samples: Tensor, valid: Tensor) -> Tensor:
    """[T, N] at mean 0 and deviation 1 over the valid steps of all ranks. The rest is zero."""
    moments = of_all_ranks(moments_of(samples.flatten(), valid.flatten()))
    return standardize(samples, moments).where(valid, 0)


def step_share(rollout: Rollout, reduction: Reduction) -> Tensor:
    """The factor for a sum over the valid steps.

    `mean` is 1 / steps. `sum` is 1 / trajectories: a sum within each, and a mean over them.
    That is the mean times the usual length of a trajectory, which all ranks measure together.
    """
    steps = rollout.valid.sum()
    if reduction == "mean":
        return 1 / steps
    trajectories = distributed.all_reduce((rollout.valid & rollout.ends).sum())
    return distributed.all_reduce(steps) / trajectories / steps
