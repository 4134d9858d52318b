"""A batched simulator behind the step contract. Tensors stay on the simulator's device."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from rlgrad.config.types import State
from rlgrad.envs.base import Envs, Step, faults_named
from rlgrad.envs.conversion import nested
from rlgrad.envs.factory import EnvFactory
from rlgrad.envs.host.raw_rewards import RawRewards
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.wrappers import Statistics, call_member, is_bundled, layers
from rlgrad.envs.masks import NAMES, find_mask, flat_mask, mask_method
from rlgrad.envs.simulators.base import Simulator, task_of
from rlgrad.envs.simulators.checks import (
    autoreset_mode_of,
    check_partial_reset,
    refuse_hidden_wrappers,
)
from rlgrad.envs.simulators.groups import policy_groups
from rlgrad.envs.simulators.snapshot import restore_simulator, simulator_state
from rlgrad.envs.simulators.values import as_array, info_rows, is_foreign, merged, reporters
from rlgrad.envs.spaces import choice_counts
from rlgrad.envs.spec import EnvSpaces, StepOptions
from rlgrad.envs.validation import (
    check_finite,
    close_safely,
    is_finite,
    look_up,
    observed_array,
    observed_value,
)
from rlgrad.errors import DivergedError, EnvFaultError


class VectorEnvAdapter(Envs):
    """A batched simulator. A step that only resets one of its environments is not valid."""

    is_batched = True
    _device: torch.device  # of the simulator's arrays
    _length: Tensor  # of each episode so far, if rlgrad caps them
    _began_late: Tensor | None  # its first episode has a staggered clock, and so has no score
    _is_waiting: Tensor  # for the simulator to end an episode that rlgrad has capped
    _is_resetting: Tensor  # in the simulator's next step

    def __init__(
        self,
        sim: Any,
        make_env: EnvFactory,
        seed: int,
        options: StepOptions,
        autoreset: str | None = None,
    ) -> None:
        spaces = EnvSpaces(sim.single_observation_space, sim.single_action_space)
        spaces = replace(spaces, policy_keys=policy_groups(spaces.observation_space))
        super().__init__(sim, make_env.name, spaces, sim.num_envs, options)
        self.mode = autoreset_mode_of(sim, make_env.name, autoreset)
        self.resets_itself = self.mode is not AutoresetMode.DISABLED
        self.is_stateless = is_bundled(sim)
        owners = (sim.unwrapped, task_of(sim))
        self.is_recordable = any(getattr(x, "is_recordable", False) is True for x in owners)
        self._adapter = sim.unwrapped if isinstance(sim.unwrapped, Simulator) else Simulator
        self.bootstraps_terminations = self._adapter.success_key is not None
        self._sim = sim
        self._needs_whole_episodes = False
        self._steps_waited = 0
        self._make_env = make_env
        self._is_closed = False
        self._seed = seed % 2**31
        self._rng = None if is_bundled(sim) else IsolatedRNG(self._seed, with_gpu=True)
        self._isolated: AbstractContextManager[Any] = self._rng or nullcontext()
        self._choices = int(choice_counts(spaces.action_space).sum()) if options.action_mask else 0
        with faults_named(self.name), self._isolated:
            refuse_hidden_wrappers(sim, options.learning_wrappers)
            self._raw_rewards = RawRewards(sim, options.learning_wrappers)
            self._mask_method = mask_method(sim)
            self._reset_all(self._seed)
            self._check_finite()

    def send(self, actions: Tensor, active: Tensor | None = None) -> None:
        """Step the simulator. On a GPU, that only queues its work."""
        actions = actions.to(self._device)
        if actions.is_cpu and not is_finite(actions.numpy(force=True)):
            raise DivergedError("an action")  # or the simulator would get the blame
        with self._faults_named:
            self._outcome = self._step(actions, active)
            self._check_finite(self._outcome)
        self._steps_taken = self._steps_taken + self._outcome.valid.sum()

    def receive(self) -> Step:
        """Return the outcome of the step."""
        return self._outcome

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Install the simulator's RNGs once for several steps, as a CUDA graph cannot swap them."""
        outer = self._isolated
        with outer:
            self._isolated = nullcontext()
            try:
                yield
            finally:
                self._isolated = outer

    def _check_finite(self, step: Step | None = None) -> None:
        """Check values on the CPU only, since a GPU would make every step wait."""
        if not self.mask.is_cpu:
            return
        parts = self.converter.parts
        rewards = None if step is None else step.reward.numpy()
        check_finite(parts, [values.numpy() for values in self.obs], rewards)
        if step is not None and (cut := step.truncated.numpy()).any():
            check_finite(parts, [values.numpy()[cut] for values in self.final_obs])

    def infos(self) -> list[dict[str, Any]]:
        """Return each environment's row of the latest `info`, with any `action_mask`."""
        infos = info_rows(self._latest_info, self.num_envs)
        if self._partial_reset:
            chosen, info = self._partial_reset
            for row, own in enumerate(info_rows(info, self.num_envs)):
                if chosen[row]:
                    infos[row] = own
        if self.spaces.has_masks:
            for info, mask in zip(infos, self.mask.numpy(force=True).copy(), strict=True):
                info["action_mask"] = mask
        return infos

    def _step(self, actions: Tensor, active: Tensor | None) -> Step:
        with self._isolated:
            obs, reward, terminated, truncated, info = self._sim.step(self._for_sim(actions))
            terminated = self._rows(terminated, "terminated").bool()
            ended = terminated | self._rows(truncated, "truncated").bool()
            valid = ~(self._is_waiting | self._is_resetting)
            if active is not None:
                valid &= active
            is_over = valid & ended
            if self.options.max_episode_steps:
                self._length += valid
                is_over |= self._length == self.options.max_episode_steps
                self._length.masked_fill_(is_over, 0)

            terminated = terminated & valid
            return_ends = terminated
            if "return_ends" in info:
                return_ends = valid & (terminated | (self._info(info, "return_ends", ended) > 0))
            succeeded = terminated
            if success_key := self._adapter.success_key:
                succeeded = terminated & (self._info(info, success_key, ended) > 0)
            raw = rewards = self._numbers(reward, "reward")
            if self._raw_rewards.is_needed:
                raw = self._numbers(self._raw_rewards(reward), "reward")
            stats = [raw, *(self._info(info, key, ended) for key in self.options.log_info)]
            is_scored = valid
            if self._began_late is not None:
                is_scored = valid & ~self._began_late
                self._began_late = self._began_late & ~(ended | is_over)
            step = Step(
                valid=valid,
                reward=rewards.where(valid, 0),
                terminated=terminated,
                truncated=is_over & ~terminated,
                return_ends=return_ends,
                episode_over=is_over,
                stats=torch.stack(stats, 1).where(is_scored[:, None], torch.nan),
                succeeded=succeeded,
            )
            self._latest_info = info
            self._partial_reset: tuple[Tensor, Any] | None = None
            if self._needs_whole_episodes:
                self._restart_clocks(ended)

            before = self.obs
            self.obs, self.mask = self._read(obs, info, ended)
            self.final_obs = self.obs
            if self.mode is AutoresetMode.SAME_STEP:
                self.final_obs = merged(ended, self._final_obs(info, before), self.obs)
            self._reset_some(ended, is_over, active)
        return step

    def _final_obs(self, info: Any, before: list[Tensor]) -> list[Tensor]:
        """Without the true last observations, those before the step stand in, as in rsl_rl."""
        final = info.get("final_obs", info.get("final_observation"))
        if final is None:
            return before
        if not isinstance(final, list) and getattr(final, "dtype", None) != np.dtype(object):
            return self._parts(final)
        parts = [values.clone() for values in before]
        for row, obs in enumerate(final):  # None where no episode has ended
            if obs is not None:
                for values, part in zip(parts, self.converter.parts, strict=True):
                    values[row] = torch.tensor(observed_array(obs, part))
        return parts

    def _reset_some(self, ended: Tensor, is_over: Tensor, active: Tensor | None) -> None:
        """`ended` is by the simulator. `is_over` also has the episodes that rlgrad has capped."""
        if self.mode is AutoresetMode.DISABLED:
            if (chosen := ended | is_over).any():
                options = self._make_env.fresh_reset_options()
                options["reset_mask"] = chosen.numpy(force=True).copy()
                obs, info = self._sim.reset(options=options)
                self._partial_reset = (chosen, info)
                obs, mask = self._read(obs, info, ~chosen)
                check_partial_reset(chosen, obs, self.obs)
                *self.obs, self.mask = merged(chosen, [*obs, mask], [*self.obs, self.mask])
            return
        if self.mode is AutoresetMode.NEXT_STEP:
            self._is_resetting = ended
        if self.options.max_episode_steps or not self._adapter.can_reset:
            self._is_waiting = (self._is_waiting | is_over) & ~ended
        if self.options.max_episode_steps:
            is_playing = ~self._is_waiting if active is None else active & ~self._is_waiting
            if self._is_waiting.any() and not is_playing.any():
                # The capped episodes may never end, and no other would be lost.
                self._steps_waited += 1
                if self._adapter.can_reset or self._steps_waited > self.options.max_episode_steps:
                    self._reset_all(None)
            else:
                self._steps_waited = 0

    def _reset_all(self, seed: int | None) -> None:
        options = self._make_env.fresh_reset_options()
        arguments = {"options": options} if options else {}
        obs, info = self._sim.reset(seed=seed, **arguments)
        first = observed_value(obs, self.converter.parts[0])
        if not isinstance(info, Mapping):
            raise EnvFaultError("its info is no dict. Leave out the wrapper that changes it")
        self._latest_info = info
        self._partial_reset = None
        self._library = first.__array_namespace__() if is_foreign(first) else None
        self._takes_tensors = is_foreign(first) or isinstance(first, Tensor)
        self._device = as_array(first).device if self._takes_tensors else torch.device("cpu")
        self._length = torch.zeros(self.num_envs, dtype=torch.long, device=self._device)
        self._is_waiting = self._length.bool()
        self._is_resetting = self._length.bool()
        self._all_allowed = self._is_waiting.new_ones(self.num_envs, self._choices)
        self.obs, self.mask = self._read(obs, info, self._is_resetting)
        if self._needs_whole_episodes:
            self._restart_clocks(~self._is_waiting)
        clocks = self._clocks()
        self._began_late = None
        if clocks is not None and clocks.any():
            self._began_late = clocks.to(self._device) > 0

    def _clocks(self) -> Tensor | None:
        """Return the episodes' clocks, which some tasks stagger whenever all reset at once."""
        clocks = getattr(task_of(self._sim), "episode_length_buf", None)
        return clocks if isinstance(clocks, Tensor) else None

    def _restart_clocks(self, rows: Tensor) -> None:
        if (clocks := self._clocks()) is not None:
            clocks.masked_fill_(rows.to(clocks.device), 0)

    def _read(self, obs: Any, info: Any, ended: Tensor) -> tuple[list[Tensor], Tensor]:
        """The observations and their masks."""
        mask = find_mask(obs, info, self._mask_method) if self._choices else None
        if mask is None:
            return self._parts(obs), self._all_allowed
        if not self.spaces.has_masks:
            self.spaces = replace(self.spaces, has_masks=True)
        if is_foreign(mask):
            mask = from_dlpack(mask)
        if isinstance(mask, Tensor) and not mask.is_cpu:
            return self._parts(obs), mask.reshape(self._all_allowed.shape) != 0  # with no wait
        # Nobody acts on a last observation, so its mask may allow nothing.
        ignored = ended.numpy(force=True) & (self.mode is not AutoresetMode.SAME_STEP)
        for name in NAMES & info.keys():
            if (flags := reporters(info, name)) is not None:
                ignored = ignored | ~np.asarray(flags)
        allowed = flat_mask(mask, self.spaces.action_space, (self.num_envs,), ignored)
        return self._parts(obs), torch.from_numpy(allowed).to(self._device)

    def _parts(self, obs: Any) -> list[Tensor]:
        parts = self.converter.parts
        rows = (self._rows(observed_value(obs, part), part.label, part.shape) for part in parts)
        return [values.clone() for values in rows]  # a simulator may reuse its memory

    def _rows(self, value: Any, label: str, shape: tuple[int, ...] = ()) -> Tensor:
        """Return a tensor with a row for each environment. It may share the simulator's memory."""
        shape = (self.num_envs, *shape)
        value = as_array(value)
        is_numeric = isinstance(value, Tensor) or value.dtype.kind in "biuf"
        if not is_numeric or value.shape not in (shape, (*shape, 1)):
            raise EnvFaultError(
                f"its {label} is {value.dtype} of shape {tuple(value.shape)}, but should be "
                f"numbers of shape {shape}, with a row for each environment"
            )
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(value)
        return tensor.to(self._device).reshape(shape)

    def _numbers(self, value: Any, label: str) -> Tensor:
        rows = self._rows(value, label)
        return rows.double() if rows.is_cpu else rows.float()

    def _info(self, info: Any, key: str, ended: Tensor) -> Tensor:
        """NaN for each environment that has not reported the key."""
        column = torch.full((self.num_envs,), torch.nan, device=self._device)
        if (values := look_up(info, key)) is not None:
            column = self._numbers(values, f"info['{key}']")
            if (flags := reporters(info, key)) is not None:
                column = column.where(self._rows(flags, key) != 0, torch.nan)
        if "final_info" in info:
            return self._info(info["final_info"], key, ended).where(ended, column)
        return column

    def _for_sim(self, actions: Tensor) -> Any:
        """As arrays of the library, and on the device, in which it gives its observations."""
        values = self.converter.action_values(actions)

        def converted(path: tuple[Any, ...], space: Any) -> Any:
            if not self._takes_tensors:
                return values[path].numpy().astype(space.dtype)
            tensor = values[path].to(getattr(torch, space.dtype.name))
            return self._library.from_dlpack(tensor.contiguous()) if self._library else tensor

        return nested(self.spaces.action_space, converted)

    def restart(self, seeds: np.ndarray, counts: np.ndarray) -> None:
        """Reset the simulator with the first of the seeds, to play whole episodes."""
        with faults_named(self.name, self), self._isolated:
            self._needs_whole_episodes = True
            self._reset_all(int(seeds[0, 0]))

    def _begin_evaluation(self, seed: int, quotas: np.ndarray, statistics: Statistics) -> None:
        self.statistics.freeze(statistics)
        self._needs_whole_episodes = True
        with self._isolated:
            if self._rng:
                self._rng.begin_seeded_episode(seed)
            if self._adapter.can_reset:
                self._reset_all(seed % 2**31)
            else:  # the episodes that are under way count for nothing
                self._is_waiting = torch.ones_like(self._is_waiting)
                self._length = torch.zeros_like(self._length)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Return one answer for the simulator, or one for each of the environments inside it."""
        if self._is_closed:
            return []
        with faults_named(self.name, self), self._isolated:
            is_own = any(hasattr(layer, name) for layer in layers(self._sim))
            if not is_own and hasattr(self._sim.unwrapped, "call"):
                return list(self._sim.unwrapped.call(name, *args, **kwargs))
            return [call_member(self._sim, name, args, kwargs)]

    def state_dict(self) -> State:
        """Return the simulator's state if it gives one, and in any case its statistics."""
        tensors = [self._length, self._is_waiting, self._is_resetting, self.mask, *self.obs]
        with faults_named(self.name, self), self._isolated:
            rng = self._rng and self._rng.state_dict()
            return {
                "sim": simulator_state(self._sim),
                "tensors": tensors,
                "began_late": self._began_late,
                "statistics": self.statistics.measured(),
                "global_rng": rng,
            }

    def _restore(self, states: State) -> list[int]:
        self.statistics.load(states.get("statistics", {}))
        with self._isolated:
            if not restore_simulator(self._sim, states["sim"]):
                self._reset_all((self._seed + self.steps_taken) % 2**31)
                return list(range(self.num_envs))
            if self._rng and states["global_rng"]:
                self._rng.load_state_dict(states["global_rng"])
        tensors = [torch.as_tensor(x).to(self._device, copy=True) for x in states["tensors"]]
        self._length, self._is_waiting, self._is_resetting, self.mask, *self.obs = tensors
        late = states.get("began_late")
        self._began_late = None if late is None else torch.as_tensor(late).to(self._device)
        return []

    def close(self) -> None:
        """Close the simulator."""
        if not self._is_closed:
            self._is_closed = True
            close_safely(self._sim)
