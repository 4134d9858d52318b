"""Many environments stepped together, on several cores."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.slot import EnvFactory, SlotGroup, Steps, Viewer, step_dtype
from rlgrad.envs.worker import Worker


class VectorEnv:
    """One slot for each seed, dealt out to this process and `processes - 1` workers.

    This process steps its share instead of waiting, so two cores need only one worker.
    Results do not depend on the number of processes. The viewers see the first slot.
    """

    def __init__(
        self,
        make_env: EnvFactory,
        seeds: Sequence[int],
        processes: int = 1,
        max_episode_steps: int | None = None,
        viewers: Sequence[Viewer] = (),
    ) -> None:
        self.num_envs = len(seeds)
        self._processes = min(processes, self.num_envs)
        shares = [
            {slot: seeds[slot] for slot in range(first, self.num_envs, self._processes)}
            for first in range(self._processes)
        ]
        with ExitStack() as cleanup:
            for viewer in viewers:
                cleanup.callback(viewer.close)
            first_env = make_env(render_mode="rgb_array") if viewers else make_env()
            self.observation_space = first_env.observation_space
            self.action_space = first_env.action_space
            self.target_score = first_env.spec.reward_threshold if first_env.spec else None
            dtype = step_dtype(first_env)

            # The mapping outlives its file, so a killed run leaves nothing behind.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                path = os.path.join(folder, "steps")
                self.steps: Steps = np.asarray(np.memmap(path, dtype, "w+", shape=self.num_envs))
                self._workers: list[Worker] = []
                for share in shares[1:]:
                    self._workers.append(Worker(make_env, share, path, dtype, max_episode_steps))
                    cleanup.callback(self._workers[-1].close)
                envs = chain([first_env], iter(make_env, None))
                self._own = SlotGroup(envs, shares[0], self.steps, max_episode_steps, viewers)
                cleanup.callback(self._own.close)
                for worker in self._workers:
                    worker.result()
            self._cleanup = cleanup.pop_all()

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | bool = True) -> Steps:
        """Advance the active slots. The next call overwrites the result: copy what you keep."""
        self.steps["action"] = actions
        self.steps["active"] = active
        self._call_everywhere("step")
        return self.steps

    def state_dict(self) -> list[dict[str, Any]]:
        return self._in_slot_order(self._call_everywhere("state_dict"))

    def load_state_dict(self, states: list[dict[str, Any]]) -> list[int]:
        """Returns the slots that could not be restored, and so began a new episode."""
        for first, worker in enumerate(self._workers, start=1):
            worker.call("load_state_dict", states[first :: self._processes])
        own = self._own.load_state_dict(states[:: self._processes])
        restored = self._in_slot_order([own, *(worker.result() for worker in self._workers)])
        return [slot for slot, is_restored in enumerate(restored) if not is_restored]

    def close(self) -> None:
        self._cleanup.close()

    def _in_slot_order(self, groups: list[list[Any]]) -> list[Any]:
        count = self._processes
        return [groups[slot % count][slot // count] for slot in range(self.num_envs)]

    def _call_everywhere(self, method: str) -> list[Any]:
        for worker in self._workers:
            worker.call(method)
        return [getattr(self._own, method)(), *(worker.result() for worker in self._workers)]
