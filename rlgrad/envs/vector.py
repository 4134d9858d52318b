"""Many environments stepped together, on several cores."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.autoreset import EnvGroup
from rlgrad.envs.chance import GlobalChance
from rlgrad.envs.checked import close_safely
from rlgrad.envs.gym import registration
from rlgrad.envs.interface import Interface
from rlgrad.envs.masks import mask_method
from rlgrad.envs.shared import shared_steps
from rlgrad.envs.spaces import Packing
from rlgrad.envs.statistics import WrapperStatistics
from rlgrad.envs.steps import MakeEnv, StepOptions, Steps, Viewer, step_dtype
from rlgrad.envs.worker import Worker
from rlgrad.errors import EnvFaultError, InputError, TrainingError, suggest
from rlgrad.system.signals import is_requeue

_LARGEST = float(np.finfo(np.float32).max)  # beyond it, a network sees infinity


class VectorEnv:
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
    ) -> None:
        self.num_envs, self.options = len(seeds), options or StepOptions()
        self.steps_taken = 0  # summed over the environments
        self._make_env, self._is_closed = make_env, False
        self._processes = min(processes, self.num_envs)
        shares = [
            {place: seeds[place] for place in range(first, self.num_envs, self._processes)}
            for first in range(self._processes)
        ]
        with ExitStack() as cleanup, _faults_named(make_env, None):
            for viewer in viewers:
                cleanup.callback(viewer.close)
            with nullcontext() if self.options.legacy else GlobalChance(seeds[0]):
                first = make_env(render_mode="rgb_array") if viewers else make_env()
            self.first_env, self.statistics = first, WrapperStatistics(first)
            self.observation_space, self.action_space = first.observation_space, first.action_space
            self.target_score = first.spec.reward_threshold if first.spec else None
            self.packing = Packing(self.observation_space, wide=not self.options.legacy)
            dtype = step_dtype(first, self.options)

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
            spaces = self.observation_space, self.action_space
            self.interface = Interface(*spaces, has_masks, has_method)
            self._cleanup = cleanup.pop_all()

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | bool = True) -> Steps:
        """Advance the active environments. The next call overwrites the result."""
        self.steps["action"] = actions
        self.steps["active"] = active
        with _faults_named(self._make_env, self.steps_taken):
            self._call_everywhere("step")
            self._check_finite()
        self.steps_taken += int(np.count_nonzero(self.steps["active"]))
        return self.steps

    def restart(self, seeds: list[list[int]]) -> None:
        """Each environment begins anew, and seeds its next episodes with its own list."""
        with _faults_named(self._make_env, self.steps_taken):
            self._call_everywhere("restart", seeds)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Each environment's answer. There is none once they are closed."""
        if self._is_closed:
            return []
        if not self.first_env.has_wrapper_attr(name):
            known = [key for key in dir(self.first_env.unwrapped) if key[0] != "_"]
            raise AttributeError(f"The environment has no '{name}'. {suggest(name, known)}")
        requests = [cloudpickle.dumps((name, args, kwargs))] * self.num_envs
        with _faults_named(self._make_env, self.steps_taken):
            return self._call_everywhere("call", requests, own_first=True)

    def state_dict(self) -> list[dict[str, Any]]:
        with _faults_named(self._make_env, self.steps_taken):
            return self._call_everywhere("state_dict")

    def load_state_dict(self, states: list[dict[str, Any]], steps_taken: int = 0) -> list[int]:
        """Returns the environments that could not be restored, and so began a new episode."""
        self.steps_taken = steps_taken
        with _faults_named(self._make_env, self.steps_taken):
            restored = self._call_everywhere("load_state_dict", states)
        return [place for place, is_restored in enumerate(restored) if not is_restored]

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    def _check_finite(self) -> None:
        steps = self.steps
        if not (abs(steps["reward"]) <= _LARGEST).all():
            raise EnvFaultError("its reward is NaN or infinite")
        if self.packing.dtype.kind == "f":
            for obs in (steps["obs"], steps["final_obs"][steps["truncated"]]):
                if not (is_finite := abs(obs) <= _LARGEST).all():
                    column = (~is_finite).any(0).argmax()
                    label = self.packing.label_of(int(column))
                    raise EnvFaultError(f"its {label} is NaN or infinite")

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


@contextmanager
def trial_copy(make_env: MakeEnv) -> Iterator[gym.Env[Any, Any]]:
    """One copy of an environment, to look at before a run."""
    with _faults_named(make_env, None), GlobalChance(0):
        env = make_env()
    try:
        yield env
    finally:
        close_safely(env)


@contextmanager
def _faults_named(make_env: MakeEnv, step: int | None) -> Iterator[None]:
    """A fault before the first step is a mistake in the input."""
    try:
        yield
    except (InputError, TrainingError):
        raise
    except (Exception, SystemExit) as error:
        when = "at its start" if step is None else f"after step {step:,}"
        headline = f"The environment {getattr(make_env, 'name', 'in use')} failed {when}"
        kind = InputError if step is None else TrainingError
        if isinstance(error, SystemExit) and not is_requeue(error):
            raise kind(f"{headline}: it called sys.exit({error.code!r}).") from None
        if isinstance(error, EnvFaultError):
            raise kind(f"{headline}: {error}.") from None
        error.add_note(f"{headline}.")  # the user's own error keeps its type and traceback
        raise
