"""Environments on the CPU behind the step contract, in this process and in workers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from rlgrad.config.types import State
from rlgrad.envs.base import Envs, Step, faults_named
from rlgrad.envs.factory import EnvFactory, describe, has_agents
from rlgrad.envs.gym import registration
from rlgrad.envs.host.arrays import RecordLayout, StepArrays
from rlgrad.envs.host.group import ALL, TURNS, EnvGroup, Share
from rlgrad.envs.host.instance import EvaluationPlan, Instance
from rlgrad.envs.host.shared import shared_block
from rlgrad.envs.host.snapshot import RestorableEnv
from rlgrad.envs.host.worker import Worker
from rlgrad.envs.host.wrappers import Statistics, is_bundled
from rlgrad.envs.masks import mask_method
from rlgrad.envs.multi_agent.self_play import SelfPlayEnv
from rlgrad.envs.spec import StepOptions, Viewer
from rlgrad.envs.validation import check_finite, is_finite
from rlgrad.errors import DivergedError
from rlgrad.system.text import warn

_MANY_PROCESSES = 8
_LARGE_SHARE = 4  # environments


def _shares(count: int, processes: int, spares_first: bool) -> list[slice]:
    """Split the environments evenly. A first process that is spared gets one, and is an extra."""
    first = int(spares_first)
    edges = [first + (count - first) * index // processes for index in range(processes + 1)]
    return [slice(start, stop) for start, stop in pairwise([0] * first + edges)]


class SubprocEnvs(Envs):
    """One environment for each seed, in contiguous shares for this process and its workers.

    This process steps its share in `receive` instead of waiting, so two cores need only one
    worker. With many cores it leaves nearly all to the workers, since they all wait for whatever
    else it does. Results do not depend on the shares. The viewers see the first environment.
    """

    def __init__(
        self,
        first: Any,
        make_env: EnvFactory,
        seeds: Sequence[int],
        options: StepOptions,
        viewers: Sequence[Viewer] = (),
        processes: int = 1,
        kind: Callable[..., Instance] = RestorableEnv,
    ) -> None:
        self._is_closed = False
        self._opening: tuple[set[int], Statistics] | None = (set(seeds), make_env.statistics)
        self.is_stateless = is_bundled(first)
        self.is_self_play = isinstance(first, SelfPlayEnv)
        self.is_competitive = self.is_self_play and not first.is_cooperative
        processes = min(processes, len(seeds))
        # Whether this process has time to act while the workers step.
        self.is_free = processes >= _MANY_PROCESSES and len(seeds) >= _LARGE_SHARE * processes
        self._shares = _shares(len(seeds), processes, self.is_free)
        with ExitStack() as cleanup, faults_named(make_env.name):
            for viewer in viewers:
                cleanup.callback(viewer.close)
            self.agent_names = list(first.possible_agents) if has_agents(first) else []
            spaces, _ = describe(first, make_env.name, len(seeds))
            super().__init__(first, make_env.name, spaces, len(seeds), options)
            layout = RecordLayout(spaces, options)
            own_share, *other_shares = (self._share(layout, seeds, s) for s in self._shares)

            _, size = layout.offsets(self.num_columns)
            with shared_block(size) as (block, handle):
                self._use([StepArrays(layout, self.num_columns, block, turn) for turn in TURNS])
                self._workers: list[Worker] = []
                for share in other_shares:
                    worker = Worker(make_env, registration(first), share, handle, make_env.secrets)
                    self._workers.append(worker)
                    cleanup.callback(worker.close)
                envs = chain([first], iter(make_env, None))
                self._own = EnvGroup(envs, kind, own_share, block, viewers)
                cleanup.callback(self._own.close)
                for worker in self._workers:
                    worker.result()
            check_finite(layout.parts, self._arrays.obs)
            if self._arrays.has_mask.any():
                has_method = not self.agent_names and bool(mask_method(first))
                self.spaces = replace(spaces, has_masks=True, has_mask_method=has_method)
            self._cleanup = cleanup.pop_all()

    def _share(self, layout: RecordLayout, seeds: Sequence[int], envs: slice) -> Share:
        agents = self.num_columns // self.num_envs
        columns = slice(envs.start * agents, envs.stop * agents)
        return Share(layout, self.num_columns, columns, list(seeds[envs]))

    def _use(self, turn_arrays: list[StepArrays]) -> None:
        """Make the contract's tensors views of the arrays, so that they never move."""
        self._turn_arrays = turn_arrays
        self._arrays = arrays = turn_arrays[ALL]
        arrays.mask[:] = True
        self._active = arrays.active.reshape(self.num_envs, -1)
        self._outcome = Step(
            valid=torch.from_numpy(arrays.valid),
            reward=torch.from_numpy(arrays.reward),
            terminated=torch.from_numpy(arrays.terminated),
            truncated=torch.from_numpy(arrays.truncated),
            return_ends=torch.from_numpy(arrays.return_ends),
            episode_over=torch.from_numpy(arrays.episode_over),
            stats=torch.from_numpy(arrays.stats),
            succeeded=torch.from_numpy(arrays.terminated),
        )
        self.obs = [torch.from_numpy(array) for array in arrays.obs]
        self.final_obs = [torch.from_numpy(array) for array in arrays.final_obs]
        self.mask = torch.from_numpy(arrays.mask)
        self.pending = torch.from_numpy(arrays.pending) if self.agent_names else None

    def send(self, actions: Tensor, active: Tensor | None = None, turn: int = ALL) -> None:
        """Write the actions of `TURNS[turn]`, and let the workers begin to step those.

        The even and the odd turn may both be under way. They are received in the order of sending.
        """
        arrays = self._turn_arrays[turn]
        values = actions.numpy(force=True)[TURNS[turn]]
        if not is_finite(values):
            raise DivergedError("an action")  # or the environment would get the blame
        for path, part_values in self.converter.action_values(values).items():
            arrays.actions[path][...] = part_values
        arrays.clear_outcome()
        self._active[...] = True if active is None else active.numpy(force=True)[:, None]
        self._opening = None
        for worker in self._workers:
            worker.step(turn)

    def receive(self, turn: int = ALL) -> Step:
        """Step this process's share of a turn, and wait for the workers'."""
        arrays = self._turn_arrays[turn]
        parts = arrays.layout.parts
        with self._faults_named:
            self._own.step(turn)
            for worker in self._workers:
                worker.result()
            check_finite(parts, arrays.obs, arrays.reward)
            if np.count_nonzero(arrays.truncated):
                check_finite(parts, [array[arrays.truncated] for array in arrays.final_obs])
        self._steps_taken += np.count_nonzero(arrays.valid)
        return self._outcome

    def infos(self) -> list[dict[str, Any]]:
        """Return each column's latest `info`, with its `action_mask` if it has one."""
        with self._faults_named:
            infos = self._call_everywhere("infos")
        for column in np.flatnonzero(self._arrays.has_mask):
            if infos[column].get("action_mask") is None:
                infos[column]["action_mask"] = self._arrays.mask[column].copy()
        return infos

    def restart(self, seeds: np.ndarray, counts: np.ndarray) -> None:
        """Begin anew. Each environment's row of `seeds` is for its next `counts` episodes."""
        own = [row[:count].tolist() for row, count in zip(seeds, counts, strict=True)]
        self._opening = None
        with self._faults_named:
            self._call_everywhere("restart", own)

    def _begin_evaluation(self, seed: int, quotas: np.ndarray, statistics: Statistics) -> None:
        resets_made = 1 if self._has_just_opened(seed, statistics) else 0
        self._opening = None
        plans = []
        for index, quota in enumerate(quotas.tolist()):
            resets = []
            next_reset = resets_made
            for episode in range(index, quota * self.num_envs, self.num_envs):
                if self.is_stateless:  # the episodes that it skips leave no trace in it
                    next_reset = max(next_reset, episode)
                resets.append([(seed + k) % 2**31 for k in range(next_reset, episode + 1)])
                next_reset = episode + 1
            plans.append(EvaluationPlan(resets, self.options.max_episode_steps, statistics))
        self._call_everywhere("begin_evaluation", plans)
        check_finite(self._arrays.layout.parts, self._arrays.obs)

    def _has_just_opened(self, seed: int, statistics: Statistics) -> bool:
        """Return whether every instance stands at the start of an evaluation's first episode."""
        if self._opening is None or self.is_stateless:
            return False
        seeds, loaded = self._opening
        has_statistics = all(np.array_equal(loaded.get(k, ()), v) for k, v in statistics.items())
        return has_statistics and len(seeds) == 1 and (min(seeds) - seed) % 2**31 == 0

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Return each environment's answer. There is none once they are closed."""
        if self._is_closed:
            return []
        requests = [cloudpickle.dumps((name, args, kwargs))] * self.num_envs
        with self._faults_named:
            return self._call_everywhere("call", requests, own_first=True)

    def state_dict(self) -> list[State]:
        """Return what restores each environment's current episode."""
        with self._faults_named:
            return self._call_everywhere("state_dict")

    def _restore(self, states: list[State]) -> list[int]:
        self._opening = None
        restored = self._call_everywhere("load_state_dict", states)
        if lost := sorted({name for each in restored for name in each.lost}):
            warn(
                f"{self.name} keeps {', '.join(lost)} from one episode to the next, which cannot "
                "be restored, and so begins again. If the task depends on that, give it "
                "state_dict() and load_state_dict(state)."
            )
        goes_on = np.repeat([each.goes_on for each in restored], self._active.shape[1])
        return np.flatnonzero(~goes_on).tolist()

    def close(self) -> None:
        """Close the environments, the workers and the viewers."""
        self._is_closed = True
        self._cleanup.close()

    def _call_everywhere(
        self, method: str, *arguments: list[Any], own_first: bool = False
    ) -> list[Any]:
        """Call a method of each instance, with its own item of each of the `arguments`.

        With `own_first`, an error that the caller catches has not reached the workers.
        """
        own, *others = ([items[share] for items in arguments] for share in self._shares)
        results = []
        if own_first:
            results += self._own.call(method, *own)
        for worker, items in zip(self._workers, others, strict=True):
            worker.call(method, *items)
        if not own_first:
            results += self._own.call(method, *own)
        for worker in self._workers:
            results += worker.result()
        return results
