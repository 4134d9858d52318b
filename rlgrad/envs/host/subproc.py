"""Many copies of a plain environment, stepped together on several cores."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.base import Envs, faults_named
from rlgrad.envs.gym import registration
from rlgrad.envs.host.autoreset import EnvGroup
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.validation import close_safely
from rlgrad.envs.host.worker import Worker, shared_steps
from rlgrad.envs.masks import mask_method
from rlgrad.envs.spec import EnvSpaces
from rlgrad.envs.steps import MakeEnv, StepOptions, Steps, Viewer, step_dtype
from rlgrad.errors import suggest


class SubprocEnvs(Envs):
    """One environment for each seed, dealt out to this process and `processes - 1` workers.

    This process steps its share instead of waiting, so two cores need only one worker.
    Results do not depend on the number of processes. The viewers see the first one.
    """

    def __init__(
        self,
        make_env: MakeEnv,
        seeds: Sequence[int],
        processes: int = 1,
        options: StepOptions | None = None,
        viewers: Sequence[Viewer] = (),
        first: Any = None,
    ) -> None:
        options = options or StepOptions()
        self._make_env, self._is_closed = make_env, False
        self._processes = min(processes, len(seeds))
        shares = [
            {place: seeds[place] for place in range(start, len(seeds), self._processes)}
            for start in range(self._processes)
        ]
        with ExitStack() as cleanup, faults_named(make_env, None):
            for viewer in viewers:
                cleanup.callback(viewer.close)
            if first is None:
                first = first_copy(make_env, seeds[0], options, viewers)
            spaces = first.observation_space, first.action_space
            super().__init__(first, EnvSpaces(*spaces), len(seeds), options)
            dtype = step_dtype(first, options)

            with shared_steps(dtype, self.num_envs) as (self.steps, path):
                self._workers: list[Worker] = []
                for share in shares[1:]:
                    worker = Worker(make_env, registration(first), share, path, dtype, self.options)
                    self._workers.append(worker)
                    cleanup.callback(worker.close)
                envs = chain([first], iter(make_env, None))
                self._own = EnvGroup(envs, shares[0], self.steps, self.options, viewers)
                cleanup.callback(self._own.close)
                for worker in self._workers:
                    worker.result()
            self._check_finite()
            has_masks = bool(self.steps["has_mask"][0])
            has_method = has_masks and not self.options.legacy and bool(mask_method(first))
            self.interface = EnvSpaces(*spaces, has_masks, has_method)
            self._cleanup = cleanup.pop_all()

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | bool = True) -> Steps:
        self.steps["action"] = actions
        self.steps["active"] = active
        with faults_named(self._make_env, self.steps_taken):
            self._call_everywhere("step")
            self._check_finite()
        self.steps_taken += int(np.count_nonzero(self.steps["active"]))
        return self.steps

    def restart(self, seeds: NDArray[np.int64], counts: NDArray[np.int64]) -> None:
        own = [row[:count].tolist() for row, count in zip(seeds, counts, strict=True)]
        with faults_named(self._make_env, self.steps_taken):
            self._call_everywhere("restart", own)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        if self._is_closed:
            return []
        if not self.first_env.has_wrapper_attr(name):
            known = [key for key in dir(self.first_env.unwrapped) if key[0] != "_"]
            raise AttributeError(f"The environment has no '{name}'. {suggest(name, known)}")
        requests = [cloudpickle.dumps((name, args, kwargs))] * self.num_envs
        with faults_named(self._make_env, self.steps_taken):
            return self._call_everywhere("call", requests, own_first=True)

    def state_dict(self) -> list[dict[str, Any]]:
        with faults_named(self._make_env, self.steps_taken):
            return self._call_everywhere("state_dict")

    def load_state_dict(self, states: list[dict[str, Any]], steps_taken: int = 0) -> list[int]:
        self.steps_taken = steps_taken
        with faults_named(self._make_env, self.steps_taken):
            restored = self._call_everywhere("load_state_dict", states)
        return [place for place, is_restored in enumerate(restored) if not is_restored]

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    def _call_everywhere(
        self, method: str, *arguments: list[Any], own_first: bool = False
    ) -> list[Any]:
        """Each of the `arguments`, like the result, has one item for each environment.

        With `own_first`, an error that the caller catches has not reached the workers.
        """
        count, results = self._processes, [None] * self.num_envs
        own = [items[::count] for items in arguments]
        if own_first:
            results[::count] = self._own.call(method, *own)
        for first, worker in enumerate(self._workers, start=1):
            worker.call(method, *(items[first::count] for items in arguments))
        if not own_first:
            results[::count] = self._own.call(method, *own)
        for first, worker in enumerate(self._workers, start=1):
            results[first::count] = worker.result()
        return results


def first_copy(
    make_env: MakeEnv, seed: int, options: StepOptions, viewers: Sequence[Viewer]
) -> Any:
    with faults_named(make_env, None), nullcontext() if options.legacy else IsolatedRNG(seed):
        return make_env(render_mode="rgb_array") if viewers else make_env()


@contextmanager
def trial_copy(make_env: MakeEnv) -> Iterator[gym.Env[Any, Any]]:
    """One copy of an environment, to look at before a run."""
    with faults_named(make_env, None), IsolatedRNG(0):
        env = make_env()
    try:
        yield env
    finally:
        close_safely(env)
