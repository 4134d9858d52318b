"""Environments on the CPU behind the step contract: numpy records, in this process and workers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from rlgrad.config.types import State
from rlgrad.envs.base import Envs, Step, faults_named
from rlgrad.envs.factory import EnvFactory, describe, has_agents
from rlgrad.envs.gym import registration
from rlgrad.envs.host.autoreset import EnvGroup, RecordLayout, Records
from rlgrad.envs.host.snapshot import RestorableEnv
from rlgrad.envs.host.worker import Worker, shared_records
from rlgrad.envs.masks import mask_method
from rlgrad.envs.spec import StepOptions, Viewer


class SubprocEnvs(Envs):
    """One environment for each seed, dealt out to this process and `processes - 1` workers.

    This process steps its share instead of waiting, so two cores need only one worker.
    Results do not depend on the number of processes. The viewers see the first environment.
    """

    def __init__(
        self,
        first: Any,
        make_env: EnvFactory,
        seeds: Sequence[int],
        options: StepOptions,
        viewers: Sequence[Viewer] = (),
        processes: int = 1,
        kind: Callable[..., Any] = RestorableEnv,
    ) -> None:
        self._is_closed = False
        self._processes = min(processes, len(seeds))
        own_share, *other_shares = (
            {index: seeds[index] for index in range(start, len(seeds), self._processes)}
            for start in range(self._processes)
        )
        with ExitStack() as cleanup, faults_named(make_env.name):
            for viewer in viewers:
                cleanup.callback(viewer.close)
            self.agent_names = list(first.possible_agents) if has_agents(first) else []
            spaces, _ = describe(first, make_env.name, len(seeds))
            super().__init__(first, make_env.name, spaces, len(seeds), options)
            self._layout = layout = RecordLayout(spaces, options)

            with shared_records(layout.dtype, self.num_columns) as (records, path):
                self._use(records)
                self._workers: list[Worker] = []
                for share in other_shares:
                    worker = Worker(make_env, registration(first), share, path, layout)
                    self._workers.append(worker)
                    cleanup.callback(worker.close)
                envs = chain([first], iter(make_env, None))
                self._own = EnvGroup(envs, kind, own_share, self._by_env, layout, viewers)
                cleanup.callback(self._own.close)
                for worker in self._workers:
                    worker.result()
            self._check_finite()
            if records["has_mask"].any():
                has_method = not self.agent_names and bool(mask_method(first))
                self.spaces = replace(spaces, has_masks=True, has_mask_method=has_method)
            self._cleanup = cleanup.pop_all()

    def _use(self, records: Records) -> None:
        """Each column has a numpy record, and the contract's tensors are views of those."""

        def view(name: str) -> Tensor:
            return torch.from_numpy(records[name])

        records["mask"] = True
        self._records = records
        self._by_env = records.reshape(self.num_envs, -1)
        self._outcome = Step(*map(view, Step._fields))
        self._outcome_arrays = [records[name] for name in Step._fields]
        self.obs = list(map(view, self._layout.obs_fields))
        self.final_obs = list(map(view, self._layout.final_fields))
        self.mask = view("mask")
        self.pending = view("pending") if self.agent_names else None

    def _step(self, actions: Tensor, active: Tensor | None) -> Step:
        for path, values in self.converter.action_values(actions).items():
            self._records[self._layout.action_fields[path]] = values.numpy()
        for array in self._outcome_arrays:  # a column that sits the step out has no outcome
            array.fill(0)
        self._records["stats"] = np.nan
        self._by_env["active"] = True if active is None else active.numpy()[:, None]
        self._call_everywhere("step")
        return self._outcome

    def restart(self, seeds: np.ndarray, counts: np.ndarray) -> None:
        own = [row[:count].tolist() for row, count in zip(seeds, counts, strict=True)]
        with faults_named(self.name, self):
            self._call_everywhere("restart", own)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        if self._is_closed:
            return []
        requests = [cloudpickle.dumps((name, args, kwargs))] * self.num_envs
        with faults_named(self.name, self):
            return self._call_everywhere("call", requests, own_first=True)

    def state_dict(self) -> list[State]:
        with faults_named(self.name, self):
            return self._call_everywhere("state_dict")

    def _restore(self, states: list[State]) -> list[int]:
        restored = self._call_everywhere("load_state_dict", states)
        return np.flatnonzero(~np.repeat(restored, self._by_env.shape[1])).tolist()

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    def _call_everywhere(
        self, method: str, *arguments: list[Any], own_first: bool = False
    ) -> list[Any]:
        """Each of the `arguments`, like the result, has one item for each environment.

        With `own_first`, an error that the caller catches has not reached the workers.
        """
        count = self._processes
        results = [None] * self.num_envs
        own = [items[::count] for items in arguments]
        if own_first:
            results[::count] = self._own.call(method, *own)
        for first, worker in enumerate(self._workers, start=1):
            worker.call(method, *(items[first::count] for items in arguments))
        if not own_first:
            results[::count] = self._own.call(method, *own)
        for first, worker in enumerate(self._workers, start=1):
            if (answers := worker.result()) is not None:  # a step answers in the records
                results[first::count] = answers
        return results
