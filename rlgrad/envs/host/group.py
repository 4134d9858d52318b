"""The environments that one process steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from rlgrad.envs.host.arrays import RecordLayout, StepArrays
from rlgrad.envs.host.instance import Instance
from rlgrad.envs.host.rng import IsolatedRNG, RNGState
from rlgrad.envs.spec import Viewer

# The environments that step together: all of a run's, the even ones, or the odd ones.
TURNS = (slice(None), slice(0, None, 2), slice(1, None, 2))
ALL, EVEN, ODD = range(len(TURNS))


class Share(NamedTuple):
    """One process's part of a run's environments."""

    layout: RecordLayout
    all_columns: int
    columns: slice
    seeds: Sequence[int]  # one for each of its environments


class EnvGroup:
    """The instances of one share. `kind` is a subclass of `Instance`."""

    def __init__(
        self,
        envs: Iterator[Any],
        kind: Callable[..., Instance],
        share: Share,
        block: np.ndarray,
        viewers: Sequence[Viewer] = (),
    ) -> None:
        self._arrays = StepArrays(share.layout, share.all_columns, block, share.columns)
        agents = len(self._arrays.active) // len(share.seeds)
        self._active = self._arrays.active[::agents]
        self._instances = []
        for index, seed in enumerate(share.seeds):
            with IsolatedRNG(seed):
                env = next(envs)
            own_viewers = () if index else viewers
            self._instances.append(kind(env, seed, self._arrays, index * agents, own_viewers))
        first = share.columns.start // agents
        numbers = range(share.all_columns // agents)
        self._turns = [
            [index for index in range(len(share.seeds)) if first + index in numbers[turn]]
            for turn in TURNS
        ]
        self._callers = RNGState() if any(each.rng for each in self._instances) else None

    def step(self, turn: int) -> None:
        """Step the active instances of `TURNS[turn]`, with the caller's RNGs put aside once."""
        actions, plain_actions = self._arrays.read_actions()
        is_active = self._active.tolist()
        if self._callers:
            self._callers.capture()
        try:
            for index in self._turns[turn]:
                if not is_active[index]:
                    continue
                instance = self._instances[index]
                if instance.rng:
                    instance.rng.install()
                instance.step(actions, plain_actions)
                if instance.rng:
                    instance.rng.capture()
        finally:
            if self._callers:
                self._callers.install()

    def infos(self) -> list[dict[str, Any]]:
        """Return the latest `info` of each column."""
        return [info for instance in self._instances for info in instance.infos()]

    def call(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Call a method of each instance, with its own item of each of the `arguments`."""
        if method == "infos":  # which runs none of the environments' code
            return self.infos()
        results = []
        for instance, *items in zip(self._instances, *arguments, strict=True):
            with instance.rng or nullcontext():
                results.append(getattr(instance, method)(*items))
        return results

    def close(self) -> None:
        """Close every environment."""
        self.call("close")
