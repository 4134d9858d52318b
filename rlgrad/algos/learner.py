"""What an algorithm trains with: the agent, its optimizer, its schedules and minibatches."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rlgrad.algos.minibatches import MinibatchSampler
from rlgrad.algos.optimizer import Optimizer
from rlgrad.algos.schedules import EntropySchedule, Schedules
from rlgrad.config.schema import OptimizerConfig
from rlgrad.config.types import State
from rlgrad.functional.distributions import Distribution
from rlgrad.nets.agent import Agent
from rlgrad.rollout.buffer import Batch, Rollout
from rlgrad.system.graphs import tensors_in
from rlgrad.system.ranks import ALONE, Ranks


class Learner:
    """An algorithm's handle on the agent: it gives minibatches, predicts, and takes steps."""

    def __init__(
        self,
        agent: Agent,
        config: OptimizerConfig,
        seed: int,
        head: nn.Module | None = None,
        capture: Callable[..., Any] | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self.features = torch.empty(0)  # the policy's, for the batch that was predicted last
        self.head = head
        self.networks = nn.ModuleList([agent] if head is None else [agent, head])
        self.schedules = Schedules(config, agent.device)
        self.sampler = MinibatchSampler(agent.sequence_length, seed)
        self.optimizer = Optimizer(self.networks, config, self.schedules, ranks)
        self.extra_loss: Callable[[], Tensor] | None = None  # for each step of this update
        self._agent = agent
        self._ranks = ranks
        self._capture = capture if self.optimizer.is_capturable else None
        self._captured: dict[str, Any] = {}

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        return self.schedules.progress

    def scheduled(self, start: float, schedule: EntropySchedule) -> Tensor:
        """Return the current value of a weight that follows this schedule, as a scalar tensor."""
        return self.schedules.weight(start, schedule)

    def minibatches(self, rollout: Rollout, size: int | None) -> Iterator[tuple[Tensor, Batch]]:
        """Yield one shuffled pass over the valid samples, as indices into [T * N] and a batch.

        A size of None gives all samples at once.
        """
        return self.sampler.shuffled(rollout, size)

    def predict(self, batch: Batch) -> tuple[Distribution, Tensor]:
        """Return the current policy and values for a batch, with gradients, and set `features`."""
        features, _ = self._agent.encode(batch.packed_obs, batch.states, batch.starts)
        self.features = features[0]
        return self._agent.decide(features, batch.masks)

    @torch.no_grad()
    def values(self, rollout: Rollout, size: int | None) -> Tensor:
        """Return the current value of every observation, [T, N], computed `size` at a time."""
        values = rollout.values.clone()
        for indices, batch in self.sampler.in_order(rollout, size):
            values.view(-1)[indices] = self.predict(batch)[1]
        return values

    def over_all_ranks(self, mean: Tensor) -> Tensor:
        """Turn a mean over the current minibatch into the one over every rank's."""
        return self._ranks.mean_over_samples(mean, self.sampler.samples)

    def gradient(self, loss: Tensor) -> Tensor:
        """Return the gradient of a loss as one vector, and change nothing."""
        gradient = self.optimizer.gradient(loss)
        self.features = self.features.detach()  # for the same reason as in `step`
        return gradient

    def step(self, loss: Tensor) -> Tensor:
        """Take one optimizer step, and return the gradient's norm before clipping."""
        if self.extra_loss:
            loss = loss + self.extra_loss()
        norm = self.optimizer.step(loss, self.sampler.samples)
        # A later capture must not find the last step's autograd nodes, which know another stream.
        self.features = self.features.detach()
        return norm

    def captured(self, method: Any) -> Any:
        """Return an algorithm's method as a CUDA graph, or as it is if there can be none."""
        is_ours = type(method.__self__).__module__.startswith("rlgrad.")
        if self._capture is None or self.extra_loss or not is_ours:
            return method
        if method.__name__ not in self._captured:
            self._captured[method.__name__] = self._capture(method, state=self._tensors)
        return self._captured[method.__name__]

    def _tensors(self) -> list[Tensor]:
        """Return all that a gradient step changes."""
        moments = dict(self.optimizer.torch_optimizer.state)
        return tensors_in((dict(self.networks.state_dict()), moments))

    def state_dict(self) -> State:
        """Return what a checkpoint needs, besides the agent."""
        return {
            "optimizer": self.optimizer.torch_optimizer.state_dict(),
            "generator": self.sampler.generator.get_state(),
            "head": self.networks[1:].state_dict(),
            **self.schedules.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        self.optimizer.torch_optimizer.load_state_dict(state["optimizer"])
        self.sampler.generator.set_state(state["generator"])
        self.networks[1:].load_state_dict(state["head"])
        self.schedules.load_state_dict(state)
