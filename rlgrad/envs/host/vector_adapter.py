"""A simulator that steps all its copies in one call: a `gymnasium.vector.VectorEnv`."""

import copy
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from rlgrad.envs.base import Envs, Flags, faults_named
from rlgrad.envs.factory import EnvFactory
from rlgrad.envs.host.rng import IsolatedRNG
from rlgrad.envs.host.snapshot import SimulatorState, is_bundled
from rlgrad.envs.host.validation import close_safely
from rlgrad.envs.host.wrapper_state import layers
from rlgrad.envs.masks import NAMES, find_mask
from rlgrad.envs.spaces import Packing, choice_counts, nested, to_env_action, value_at
from rlgrad.envs.spec import EnvSpaces
from rlgrad.envs.steps import StepOptions, Steps, step_dtype
from rlgrad.envs.tally import Summary, look_up
from rlgrad.errors import EnvFaultError

_FEW_COPIES, _FEW_STEPS = 64, 50_000  # up to these, each episode has its own row in the log
_MOST_ROWS = 10


class VectorEnvAdapter(Envs):
    """Whichever way the simulator resets, a step that only resets a copy counts as not taken."""

    is_batched = True

    def __init__(self, sim: Any, make_env: EnvFactory, seed: int, options: StepOptions) -> None:
        interface = EnvSpaces(sim.single_observation_space, sim.single_action_space)
        super().__init__(sim, interface, sim.num_envs, options)
        self._sim, self._make_env, self._is_closed = sim, make_env, False
        named = getattr(sim.unwrapped, "autoreset_mode", None) or sim.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(named or AutoresetMode.NEXT_STEP)
        self.steps = np.zeros(self.copies, step_dtype(interface, options))
        self._seed, self._state = seed % 2**31, SimulatorState(sim)
        self._chance = None if is_bundled(sim) else IsolatedRNG(self._seed)
        methods = (getattr(layer, name, None) for layer in layers(sim) for name in NAMES)
        self._mask_method = next(filter(callable, methods), None)
        self._tallies = Tallies(options.log_info, self.copies)
        self._score, self._length = np.zeros(self.copies), np.zeros(self.copies, np.int64)
        self._is_waiting = np.zeros(self.copies, bool)  # for the simulator to reset it
        self._is_resetting = np.zeros(self.copies, bool)  # in its next step
        with faults_named(make_env, None), self._chance or nullcontext():
            self._reset_all(self._seed)
            self._check_finite()
        self.interface = replace(interface, has_masks=bool(self.steps["has_mask"][0]))

    @property
    def most_rows(self) -> int | None:
        is_small = self.copies <= _FEW_COPIES and self.steps_taken <= _FEW_STEPS
        return None if is_small else _MOST_ROWS

    def step(self, actions: NDArray[Any], active: Flags | bool = True) -> Steps:
        steps, count = self.steps, self.copies
        with self._calling():
            obs, rewards, terminated, truncated, info = self._sim.step(self._for_sim(actions))
            terminated = as_rows(terminated, (count,), "terminated") != 0
            ended = terminated | (as_rows(truncated, (count,), "truncated") != 0)
            steps["action"], steps["active"] = (
                actions,
                active & ~(self._is_waiting | self._is_resetting),
            )
            self._count(as_rows(rewards, (count,), "reward"), terminated, ended, info)
            self._observe(obs, info, ended)
            if (cut := steps["truncated"]).any():
                steps["final_obs"][cut] = self._final_obs(info, cut, ended)
            self._reset_some(ended, cut & ~ended, active)
            self._check_finite()
        self.steps_taken += int(np.count_nonzero(steps["active"]))
        return steps

    def _count(self, rewards: NDArray[Any], terminated: Flags, ended: Flags, info: Any) -> None:
        steps, acted = self.steps, self.steps["active"].copy()
        steps["reward"] = rewards = np.where(acted, rewards, 0)
        self._score += rewards
        self._length += acted
        steps["score"], steps["length"] = self._score, self._length
        is_over = acted & (ended | (self._length == (self.options.max_episode_steps or -1)))
        steps["terminated"] = steps["return_ends"] = acted & terminated
        steps["truncated"] = is_over & ~terminated
        if "return_ends" in info:
            steps["return_ends"] |= acted & (info_column(info, "return_ends", self.copies) > 0)
        if self.info_keys:
            numbers = np.stack([self._reported(info, key, ended) for key in self.info_keys], 1)
            steps["info"] = numbers = np.where(acted[:, None], numbers, np.nan)
            steps["episode_info"] = self._tallies.add(numbers)
            self._tallies.seen[:, is_over] = 0
        self._score[is_over] = self._length[is_over] = 0

    def _reported(self, info: Any, key: str, ended: Flags) -> NDArray[np.float64]:
        column = info_column(info, key, self.copies)
        if "final_info" not in info:
            return column
        return np.where(ended, info_column(info["final_info"], key, self.copies), column)

    def _final_obs(self, info: Any, cut: Flags, ended: Flags) -> NDArray[Any]:
        rows: NDArray[Any] = self.steps["obs"][cut]
        if self.mode is AutoresetMode.SAME_STEP and (replaced := cut & ended).any():
            if (final := info.get("final_obs", info.get("final_observation"))) is None:
                raise EnvFaultError("it resets in the same step, but its info has no 'final_obs'")
            if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
                rows[ended[cut]] = [self.packing.pack(final[i]) for i in replaced.nonzero()[0]]
            else:
                rows[ended[cut]] = pack_rows(self.packing, final, self.copies)[replaced]
        return rows

    def _reset_some(self, ended: Flags, capped: Flags, active: Flags | bool) -> None:
        """`capped` are the episodes that rlgrad has ended, and the simulator has not."""
        if self.mode is AutoresetMode.DISABLED:
            if (chosen := ended | capped).any():
                options = self._make_env.fresh_reset_options() | {"reset_mask": chosen.copy()}
                obs, info = self._sim.reset(options=options)
                self._observe(obs, info, None, only=chosen)
            return
        self._is_resetting = ended & (self.mode is AutoresetMode.NEXT_STEP)
        self._is_waiting = (self._is_waiting | capped) & ~ended
        if self._is_waiting.any() and not (active & ~self._is_waiting).any():
            self._reset_all(None)  # nobody else needs it, and those episodes may never end

    def _reset_all(self, seed: int | None) -> None:
        for array in (self._score, self._length, self._is_waiting, self._is_resetting):
            array[:] = 0
        self._tallies.seen[:] = 0
        options = self._make_env.fresh_reset_options()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
            obs, info = self._sim.reset(seed=seed, **{"options": options} if options else {})
        self._device = getattr(first := value_at(self.packing.parts[0].path, obs), "device", None)
        self._takes_tensors = hasattr(first, "detach")
        self._observe(obs, info, None)

    def _observe(self, obs: Any, info: Any, ended: Flags | None, only: Any = slice(None)) -> None:
        steps = self.steps
        steps["obs"][only] = pack_rows(self.packing, obs, self.copies)[only]
        if not steps["mask"].size or (mask := find_mask(obs, info, self._mask_method)) is None:
            steps["mask"][only] = True
            return
        allowed = mask_rows(mask, self.action_space, self.copies)
        for name in NAMES & info.keys():
            allowed |= ~np.reshape(has_entry(info, name), (-1, 1))
        if ended is not None and self.mode is not AutoresetMode.SAME_STEP:
            allowed[ended] = True  # nobody acts on a last observation
        steps["mask"][only], steps["has_mask"] = allowed[only], True
        counts = choice_counts(self.action_space)
        if not np.logical_or.reduceat(steps["mask"], counts.cumsum() - counts, 1).all():
            raise EnvFaultError("its action_mask allows no action")

    def _for_sim(self, actions: NDArray[Any]) -> Any:
        """As tensors on its device, if that is how it gives its observations."""
        batch = to_env_action(actions, self.action_space)
        if not self._takes_tensors:
            return batch
        convert, device = sys.modules["torch"].as_tensor, self._device
        return nested(self.action_space, lambda at, _: convert(value_at(at, batch), device=device))

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with faults_named(self._make_env, self.steps_taken), self._chance or nullcontext():
            yield

    def restart(self, seeds: NDArray[np.int64], counts: NDArray[np.int64]) -> None:
        with self._calling():
            self._reset_all(int(seeds[0, 0]))

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """One answer for the simulator, or one for each of the environments that it gathers."""
        if self._is_closed:
            return []
        with self._calling():
            owner = next((layer for layer in layers(self._sim) if hasattr(layer, name)), None)
            if owner is None and hasattr(self._sim.unwrapped, "call"):
                return list(self._sim.unwrapped.call(name, *args, **kwargs))
            member = getattr(self._sim.unwrapped if owner is None else owner, name)
            return [member(*args, **kwargs) if callable(member) else copy.deepcopy(member)]

    def _arrays(self) -> list[NDArray[Any]]:
        own = [self._score, self._length, self._is_waiting, self._is_resetting]
        return [self.steps["obs"], self.steps["mask"], *own, self._tallies.seen]

    def state_dict(self) -> dict[str, Any]:
        with self._calling():
            chance = self._chance and self._chance.state_dict()
            arrays = [array.tobytes() or None for array in self._arrays()]  # torch refuses b""
            return {"sim": self._state.saved(), "arrays": arrays, "chance": chance}

    def load_state_dict(self, states: dict[str, Any], steps_taken: int = 0) -> list[int]:
        self.steps_taken = steps_taken
        with self._calling():
            if not self._state.restore(states["sim"]):
                self._reset_all((self._seed + steps_taken) % 2**31)
                return list(range(self.copies))
            if self._chance and states["chance"]:
                self._chance.load_state_dict(states["chance"])
        for array, saved in zip(self._arrays(), states["arrays"], strict=True):
            if saved and len(saved) == array.nbytes:  # env.log_info may have changed
                array[...] = np.frombuffer(saved, array.dtype).reshape(array.shape)
        return []

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            close_safely(self._sim)


def as_rows(value: Any, shape: tuple[int, ...], what: str) -> NDArray[Any]:
    """A tensor on the CPU is viewed, and not copied."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.shape not in (shape, (*shape, 1)):
        raise EnvFaultError(
            f"its {what} is {array.dtype} of shape {array.shape}, but should be numbers of shape "
            f"{shape}, with a row for each copy"
        )
    return array.reshape(shape)


def pack_rows(packing: Packing, obs: Any, count: int) -> NDArray[Any]:
    pieces = []
    for part in packing.parts:
        try:
            value = value_at(part.path, obs)
        except (KeyError, IndexError, TypeError):
            raise EnvFaultError(f"its {part.label} is missing") from None
        pieces.append(as_rows(value, (count, *part.shape), part.label))
    return np.hstack([x.reshape(count, -1) for x in pieces]) if packing.is_composite else pieces[0]


def info_column(info: Any, key: str, count: int) -> NDArray[np.float64]:
    """NaN for each copy that has not reported it, which Gymnasium flags under `_KEY`."""
    if (values := look_up(info, key)) is None:
        return np.full(count, np.nan)
    return np.where(has_entry(info, key), as_rows(values, (count,), f"info['{key}']"), np.nan)


def has_entry(info: Any, key: str) -> Any:
    outer, dot, inner = ("", "", key) if key in info else key.rpartition(".")
    flags = look_up(info, f"{outer}{dot}_{inner}")
    return True if flags is None else np.asarray(flags, bool)


def mask_rows(mask: Any, space: Any, count: int) -> NDArray[np.bool_]:
    """[count, choices], from such an array or from its pieces in the form of the action."""
    width = int(choice_counts(space).sum())
    if mask is None or not width:
        return np.ones((count, width), bool)
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        return np.hstack([mask_rows(mask.get(key), inner, count) for key, inner in space.items()])
    if isinstance(space, Tuple) and isinstance(mask, tuple):
        return np.hstack([mask_rows(*pair, count) for pair in zip(mask, space, strict=True)])
    if getattr(mask, "dtype", None) == np.dtype(object):  # as Gymnasium gathers lists
        mask = [np.ones(width) if row is None else np.hstack(row) for row in mask]
    allowed: NDArray[np.bool_] = as_rows(mask, (count, width), "action_mask") != 0
    return allowed


class Tallies:
    """As `Tally`, for all copies at once."""

    def __init__(self, summaries: Mapping[str, Summary], count: int) -> None:
        self._kinds = [("sum", "mean", "last").index(kind) for kind in summaries.values()]
        self.seen = np.zeros((3, count, len(summaries)))  # the sum, the count and the last

    def add(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns each copy's results so far."""
        total, count, last = self.seen
        is_given = ~np.isnan(numbers)
        total += np.where(is_given, numbers, 0)
        count += is_given
        np.copyto(last, numbers, where=is_given)
        results = np.choose(self._kinds, [total, total / np.maximum(count, 1), last])
        return np.where(count > 0, results, np.nan)
