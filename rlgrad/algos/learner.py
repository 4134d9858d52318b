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
from rlgrad.replay.networks import is_foreign
from rlgrad.replay.replayer import Replayed, Replayer
from rlgrad.rollout.buffer import Batch, Rollout
from rlgrad.system.ranks import ALONE, Ranks


class Learner:
    """An algorithm's handle on the agent: it gives minibatches, predicts, and takes steps."""

    def __init__(
        self,
        agent: Agent,
        config: OptimizerConfig,
        seed: int,
        head: nn.Module | None = None,
        replayer: Replayer | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self._no_features = torch.empty(0)
        self.features = self._no_features  # the policy's, for the batch that was predicted last
        self.head = head
        self.networks = nn.ModuleList([agent] if head is None else [agent, head])
        self.schedules = Schedules(config, agent.device)
        self.sampler = MinibatchSampler(agent.sequence_length, seed)
        self.replayer = replayer or Replayer(agent, agent.device, False)
        self.optimizer = Optimizer(self.networks, config, self.schedules, ranks, replayer)
        self.extra_loss: Callable[[], Tensor] | None = None  # for each step of this update
        self._agent = agent
        self._ranks = ranks
        self._replayed: dict[str, tuple[Any, Replayed]] = {}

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
        predict = self.replayed("the critic's pass", self._values_of)
        for indices, starts in self.sampler.in_order(rollout, size):
            values.view(-1)[indices] = predict(rollout.batch(indices, starts))
        return values

    def _values_of(self, batch: Batch) -> Tensor:
        return self.predict(batch)[1]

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

    def replayed(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        predicts: bool = True,
        reason: str | None = None,
    ) -> Callable[..., Any]:
        """Return a form of a function or a method that is replayed where it can be.

        Args:
            name: what `--explain` calls it.
            function: it takes all that changes between calls as tensors.
            predicts: whether it calls `predict`.
            reason: why it has to be plain, if the caller knows of a reason.
        """
        if name not in self._replayed or self._replayed[name][0] != function:
            self._replayed[name] = function, self._wrap(name, function)
        replayed = self._replayed[name][1]
        if self._ranks.count > 1:
            replayed.rule_out("it waits for the other ranks")
        if predicts and self._agent.sequence_length:
            replayed.rule_out("a memory's sequences differ from one minibatch to the next")
        if reason:
            replayed.rule_out(reason)
        return function if predicts and self.extra_loss else replayed

    def replayed_epoch(self, method: Any, reason: str | None) -> Callable[..., Any]:
        """Return a method that takes many steps as one CUDA graph, or as it is on a CPU."""
        replayer = self.replayer
        if not replayer.is_gpu:
            return method  # type: ignore[no-any-return]
        if not self.optimizer.is_capturable:
            reason = "the optimizer is not fused"
        elif replayer.verifies and (replayer.has_foreign_network or is_foreign(method.__self__)):
            reason = "code of your own is checked step by step"
        return self.replayed("the whole epoch", method, reason=reason)

    def _wrap(self, name: str, function: Callable[..., Any]) -> Replayed:
        def without_traces(*arguments: Any) -> Any:
            result = function(*arguments)
            self.features = self._no_features
            return result

        owner = getattr(function, "__self__", None)
        watched = [owner] if owner is not None and is_foreign(owner) else []
        return self.replayer.wrap(
            name, without_traces, owners=[self.head], is_foreign=bool(watched), watched=watched
        )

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
