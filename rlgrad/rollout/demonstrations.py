"""What a teacher did: in this run, or as an `.npz` or the CSV of `rlgrad-eval --trace` holds it."""

import csv
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlgrad.envs.spaces import Part, choice_counts
from rlgrad.envs.trajectory_csv import column_names
from rlgrad.errors import InputError
from rlgrad.nets.agent import Agent
from rlgrad.rollout.buffer import Rollout

_SAMPLES = 2048  # for one update
_STRETCH = 64  # consecutive steps, for an agent with a state


class Demonstrations:
    """Batches of steps in their order: the parts of each observation, the action, and any end."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.batches: list[list[Tensor]] = []

    def add(self, rollout: Rollout) -> None:
        is_last = rollout.episode_ends.clone()
        is_last[-1] = True  # another environment's steps follow
        tensors = (rollout.packed_obs, rollout.actions, is_last)
        obs, *others = (x.transpose(0, 1)[rollout.valid.T].cpu() for x in tensors)
        self.batches.append([*self._agent.converter.unpack(obs), *others])

    def read(self, path: str) -> None:
        converter = self._agent.converter
        file = Path(path).expanduser()
        try:
            is_csv = file.suffix.lower() != ".npz"
            table = _read_csv(file) if is_csv else dict(np.load(file))
            kinds = ("obs", "action") if is_csv else ("observations", "actions")
            obs = [_part(table, kinds[0], part, is_csv) for part in converter.parts]
            actions = [_part(table, kinds[1], part, is_csv) for part in converter.action_parts]
            episodes = np.ravel(table.get("episode", np.zeros(len(obs[0]))))
            if len(counts := sorted(set(map(len, [*obs, *actions, episodes])))) > 1 or 0 in counts:
                raise ValueError(f"its arrays have {counts} rows, but each needs one for each step")
        except (OSError, EOFError, TypeError, ValueError, csv.Error, zipfile.BadZipFile) as error:
            raise InputError(f"imitate.data={path} cannot be used: {error}.") from None
        is_last = torch.from_numpy(np.r_[episodes[1:] != episodes[:-1], True])
        self.batches = [[*map(torch.from_numpy, obs), converter.agent_actions(actions), is_last]]

    @torch.no_grad()
    def sample(self, like: Rollout, seed: int) -> Rollout:
        """It has no masks, since a teacher may not know of them."""
        agent = self._agent
        if len(self.batches) > 1:
            self.batches = [list(map(torch.cat, zip(*self.batches, strict=True)))]
        count = len(self.batches[0][0])
        steps = _STRETCH if agent.state_size else 1
        firsts = np.random.default_rng(seed).integers(count, size=_SAMPLES // steps)
        rows = torch.from_numpy((firsts + np.arange(steps)[:, None]) % count)
        *parts, actions, is_last = (tensor[rows.flatten()] for tensor in self.batches[0])
        obs = agent.converter.pack(parts).unflatten(0, rows.shape).to(agent.device)
        is_last = is_last.view(rows.shape).to(agent.device)
        blank = like.map(lambda tensor: tensor.new_zeros(*rows.shape, *tensor.shape[2:]))
        for t in range(steps - 1):
            state = agent.advance(obs[t], None, blank.states[t])[2]
            blank.states[t + 1] = state.masked_fill(is_last[t, :, None], 0)
        return replace(
            blank,
            packed_obs=obs,
            actions=actions.unflatten(0, rows.shape).to(like.actions),
            episode_ends=is_last,
            valid=~blank.valid,
            masks=blank.masks[..., :0],
        )


def _read_csv(file: Path) -> dict[str, Any]:
    lines = file.read_text(encoding="utf-8-sig").strip().replace("\u2212", "-").splitlines() or [""]
    reader = csv.DictReader(lines, delimiter=max(",;\t", key=lines[0].count), restval="")
    rows = [row for row in reader if any(row.values())]
    if any(any(row.get(None, ())) for row in rows):
        raise ValueError("a line has more cells than the header. Write numbers as in 1234.5")
    return {name.strip(): [row[name] for row in rows] for name in reader.fieldnames or ()}


def _part(table: dict[str, Any], kind: str, part: Part, is_csv: bool) -> np.ndarray:
    """[steps, *shape], checked against its space."""
    label = f"{kind}.{part.name}".rstrip(".")
    names = list(column_names(kind, part)) if is_csv else [label]
    if missing := [name for name in names if name not in table]:
        raise ValueError(f"it lacks {', '.join(missing):.200}. It has {', '.join(table):.200}")
    try:
        values = np.array([table[n] for n in names], float).T if is_csv else table[label] + 0
    except (TypeError, ValueError) as error:
        raise ValueError(f"{label} should hold numbers, written as in 1234.5: {error}") from None
    is_flat = values.ndim > 0 and (is_csv or values.size * part.size == len(values))
    if not (is_flat or (values.ndim and values.shape[1:] == part.shape)):
        raise ValueError(f"{label} has shape {values.shape}, but should be (steps, *{part.shape})")
    flat = values.reshape(len(values), part.size)
    is_wrong = np.isnan(flat)
    if (counts := choice_counts(part.space)).size:
        index = flat - part.first.ravel()
        is_wrong |= (index < 0) | (index >= counts) | (index % 1 != 0)
    if is_wrong.any():
        row = is_wrong.any(1).argmax()
        raise ValueError(f"{label} is {flat[row]} in row {row + 1}, which is not in {part.space}")
    return flat.reshape(len(values), *part.shape)
