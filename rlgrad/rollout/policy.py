"""An agent for use from Python, on observations as an environment gives them."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import concatenate, create_empty_array
from torch import Tensor

from rlgrad.config.schema import EnvConfig
from rlgrad.envs.conversion import value_at
from rlgrad.envs.masks import NAMES, find_mask, flat_mask
from rlgrad.envs.sequences import Sequences
from rlgrad.envs.spaces import KeyPath, Part, choice_counts, holds_bytes
from rlgrad.envs.validation import observed_array
from rlgrad.errors import EnvFaultError, InputError
from rlgrad.nets.agent import Agent
from rlgrad.nets.items import Items
from rlgrad.system.torch_settings import torch_threads

Info = Mapping[str, Any]
_MAX_TWINS = 64


class _Choice(int):
    """An int that also has the members of the numpy integer which Gymnasium would sample."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.int64(int(self)), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class InferencePolicy:
    """An agent that acts on observations as an environment gives them, one or a batch."""

    def __init__(self, agent: Agent, env: EnvConfig, seed: int | torch.Generator) -> None:
        self._agent = agent
        self._env = env
        self._reads_masks = bool(env.action_mask and choice_counts(agent.spaces.action_space).size)
        self._generator = (
            seed if isinstance(seed, torch.Generator) else torch.Generator().manual_seed(seed)
        )
        self._twins: dict[int, Agent] = {}  # for sets with other numbers of slots
        self.memory: Tensor | None = None

    @property
    def greedy(self) -> bool:
        """Whether `act` takes the most likely action, unless it is told otherwise."""
        return bool(self._agent.greedy)

    def reset(self, ended: Any = None) -> None:
        """Make an agent with a memory forget. Call it at the start of each episode.

        For a batch, `ended` has a flag for each observation whose episode is new.
        """
        if ended is None or self.memory is None:
            self.memory = None
        else:
            flags = torch.as_tensor(np.asarray(ended, bool), device=self.memory.device)
            self.memory = self.memory.masked_fill(flags.view(-1, 1), 0)

    def act(self, observation: Any, info: Any = None, *, greedy: bool | None = None) -> Any:
        """Return an action for `env.step`, chosen as in the run's evaluation.

        `greedy=True` takes the most likely action instead, and `False` draws one.
        `info` is what came with the observation, for its `action_mask`. A batch, as a list or as a
        vector environment gives it, gets a batch of actions in that environment's form. A Sequence
        may be padded or not, and an agent with `network=set` takes any number of slots.
        """
        try:
            agent = self._fitted(observation, info)
            observation = _padded(agent.spaces.sequences, observation)
            batch = _split(agent, observation)
            observations = [observation] if batch is None else batch
            infos = [info] if batch is None else _split_info(info, len(batch))
            converter = agent.converter
            obs = converter.pack([_stacked(agent, observations, part) for part in converter.parts])
            mask = self._masks(agent, observations, infos) if self._reads_masks else None
        except EnvFaultError as fault:
            raise InputError(
                "The agent takes one observation as its make_env() gives them, or a batch of "
                f"those, but {fault}."
            ) from None
        if self.memory is not None and self.memory.shape[0] != len(observations):
            if self._agent.state_size:
                raise InputError("The agent remembers a batch of another size. Call reset() first.")
            self.memory = None
        with torch.no_grad(), torch_threads(1):
            device = self._agent.device
            state = None if self.memory is None else self.memory.to(device)
            policy, _, memory = agent.advance(obs.to(device), mask, state, critic=False)
        if greedy is None:
            greedy = self.greedy
        chosen = policy.mode() if greedy else policy.sample(self._generator)
        if not policy.is_finite():
            raise InputError("The agent has no action for so large an observation. Clip it first.")
        self.memory = memory
        space = agent.spaces.action_space
        actions = converter.env_actions(chosen)
        if batch is not None:
            empty: Any = create_empty_array(space, len(actions))
            return concatenate(space, actions, empty)
        return _Choice(actions[0]) if isinstance(space, gym.spaces.Discrete) else actions[0]

    def _fitted(self, given: Any, info: Any) -> Agent:
        """The agent for as many slots as this observation or batch has."""
        if self._agent.items is None:
            return self._agent
        slots = _slots_needed(self._agent, self._agent.items, given, info)
        if slots not in self._twins:
            if len(self._twins) == _MAX_TWINS:
                self._twins.clear()
            self._twins[slots] = self._agent.with_slots(slots)
        return self._twins[slots]

    def _masks(
        self, agent: Agent, observations: list[Any], infos: list[Info | None]
    ) -> Tensor | None:
        spaces = agent.spaces
        masks = []
        for observation, info in zip(observations, infos, strict=True):
            mask = find_mask(observation, info or {})
            if mask is None:
                mask = spaces.sequences.action_mask(observation)
            if mask is None and spaces.has_masks and (info is None or spaces.has_mask_method):
                raise InputError(
                    "This agent learned with action masks. Call act(obs, info), with the mask in "
                    "info['action_mask'] as make_env() gives it."
                )
            masks.append(mask)
        if all(mask is None for mask in masks):
            return None
        rows = [flat_mask(mask, spaces.action_space) for mask in masks]
        return torch.from_numpy(np.stack(rows)).to(self._agent.device)


def _seen(agent: Agent) -> dict[str, Part]:
    view = agent.views[0]
    return {part.name: part for part in agent.converter.parts if not view or part.name in view}


def _slots_needed(agent: Agent, items: Items, given: Any, info: Any) -> int:
    """A table has its own number of rows. A Sequence gets a multiple of the agent's slots."""
    rank = next(len(part.shape) for part in agent.converter.parts if part.name == items.name)
    batch = given if isinstance(given, list | tuple) else []

    def most_rows(path: KeyPath) -> int:
        counts = [0]
        for observation in (given, *batch):
            with suppress(KeyError, IndexError, TypeError, ValueError):
                counts.append(np.shape(value_at(path, observation))[-rank])
        return max(counts)

    sequences = agent.spaces.sequences
    if (rows := most_rows(items.path)) or not sequences.parts:
        return rows or items.slots
    if sequences.is_picked and isinstance(info, Mapping):
        mask = find_mask(None, info)
        if np.ndim(mask):
            return int(np.shape(mask)[-1])
    return items.slots * max(1, math.ceil(most_rows(items.path[:-1]) / items.slots))


def _padded(sequences: Sequences, given: Any) -> Any:
    """One observation, or else each of a batch, with its sequences padded."""
    try:
        return sequences.padded(given)
    except EnvFaultError:
        if isinstance(given, list | tuple) and given:
            with suppress(EnvFaultError):
                return [sequences.padded(observation) for observation in given]
        raise


def _split(agent: Agent, given: Any) -> list[Any] | None:
    """The observations of a batch. None if it is none."""
    part, *_ = _seen(agent).values()

    def extra_axes(observation: Any) -> tuple[int, ...] | None:
        with suppress(KeyError, IndexError, TypeError, ValueError):
            values = np.asarray(value_at(part.path, observation))
            extra = values.ndim - len(part.shape)
            if values.dtype.kind in "biuf" and values.shape[extra:] == part.shape:
                return values.shape[:extra]
        return None

    if (axes := extra_axes(given)) == ():
        return None
    if isinstance(given, list) and given and all(extra_axes(item) == () for item in given):
        return given
    if not (axes and len(axes) == 1 and axes[0]):
        return None  # converting it says what is wrong
    return [_item(given, index) for index in range(axes[0])]


def _stacked(agent: Agent, observations: list[Any], part: Part) -> Tensor:
    whole = agent.spaces.observation_space
    if part.name not in _seen(agent):  # what only the critic has seen may be absent
        arrays = [part.first] * len(observations)
    elif holds_bytes(whole) and np.asarray(observations[0]).dtype.kind == "f":
        raise InputError("The agent scales pixels itself. Give it whole numbers from 0 to 255.")
    else:
        arrays = [observed_array(obs, part) for obs in observations]
    values = np.array(arrays, part.dtype)
    if np.isnan(values).any():
        raise InputError(f"The {part.label} holds NaN. Give the agent a number in its place.")
    return torch.from_numpy(values)


def _split_info(info: Any, count: int) -> list[Info | None]:
    if isinstance(info, Mapping):  # a vector environment flags its valid entries as `_NAME`
        masks = {name: (info[name], info.get(f"_{name}")) for name in NAMES if name in info}
        return [
            {k: _item(v, i) for k, (v, has) in masks.items() if has is None or has[i]}
            for i in range(count)
        ]
    if info is not None and len(info) != count:
        raise EnvFaultError(f"it has {count} observations and {len(info)} infos")
    return [None] * count if info is None else list(info)


def _item(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        inner = {k: v for k, v in batch.items() if not (str(k)[:1] == "_" and k[1:] in batch)}
        return {key: _item(value, index) for key, value in inner.items()}
    if isinstance(batch, tuple) and not all(isinstance(item, str) for item in batch):
        return tuple(_item(value, index) for value in batch)
    try:
        return batch[index]
    except (IndexError, TypeError):
        raise EnvFaultError("its parts differ in length") from None
