"""Reading a teacher's recordings: an `.npz`, or a CSV as `rlgrad-eval --trace` writes it."""

import csv
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from rlgrad.envs.spaces import Part, bounds_of, choice_counts, holds_bytes
from rlgrad.envs.trajectory_csv import column_names
from rlgrad.errors import InputError
from rlgrad.system.text import printable, span, warn

_DELIMITERS = ",;\t"
_ROUNDING = 1e-3  # of a Box's width: a value this far outside was only written with few digits


class Recordings(NamedTuple):
    """Steps in their order, with an array of shape [steps, *shape] for each part of a space."""

    obs: list[np.ndarray]
    actions: list[np.ndarray]
    is_last: np.ndarray  # whether the step ends its episode


def read_recordings(
    path: str, obs_parts: Sequence[Part], action_parts: Sequence[Part]
) -> Recordings:
    """Read a file and check it against the spaces. Raises `InputError`, which names the file."""
    file = Path(path).expanduser()
    try:
        table = _Arrays(file) if file.suffix.lower() == ".npz" else _Columns(file)
        obs = [_read_part(table, table.obs_name, part) for part in obs_parts]
        actions = [_read_part(table, table.action_name, part) for part in action_parts]
        episodes = table.episodes(len(obs[0]))
        counts = sorted(set(map(len, [*obs, *actions, episodes])))
        if counts == [0]:
            raise ValueError("it holds no steps")
        if len(counts) > 1:
            raise ValueError(f"its arrays have {counts} rows, but each needs one for each step")
        for part, values in zip(action_parts, actions, strict=True):
            _check_bounds(table, part, values)
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"imitate.data={path} cannot be used: {printable(str(error))}.") from None
    for part, values in zip(obs_parts, obs, strict=True):
        # An environment may overstep its own space, so this is no reason to refuse the file.
        is_far_out = _outside(part, values, margin=1)
        if is_far_out.mean(0).max(initial=0) > 0.5:
            ranges = _ranges(table.obs_name, part, values, is_far_out)
            warn(f"In imitate.data={path}, {ranges}. Are they in other units?")
    return Recordings(obs, actions, np.append(episodes[1:] != episodes[:-1], True))


class _Arrays:
    """An `.npz` file. Only the arrays that are asked for are loaded."""

    obs_name = "observations"
    action_name = "actions"

    def __init__(self, file: Path) -> None:
        self._file = file
        with file.open("rb") as stream:
            try:
                members = zipfile.ZipFile(stream).namelist()
            except (NotImplementedError, zipfile.BadZipFile):
                raise ValueError("it is damaged, or was not written by numpy.savez") from None
        self._names = [member.removesuffix(".npy") for member in members]

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def episodes(self, steps: int) -> np.ndarray:
        name = _matching("episode", self._names)
        return np.zeros(steps) if name is None else self._load(name).ravel()

    def values(self, kind: str, part: Part) -> np.ndarray:
        label = _label(kind, part)
        values = self._load(_find([label], self._names)[0])
        if values.dtype.kind not in "biuf":
            raise ValueError(f"{label} should hold numbers, but holds {values.dtype}")
        is_single = values.ndim > 0 and values.size * part.size == len(values)
        if not (is_single or (values.ndim > 0 and values.shape[1:] == part.shape)):
            raise ValueError(
                f"{label} has shape {values.shape}, but should be (steps, *{part.shape})"
            )
        # Torch takes neither another byte order nor every type of integer.
        return values if values.dtype in (np.uint8, np.float32) else values.astype(float)

    def _load(self, name: str) -> np.ndarray:
        try:
            with np.load(self._file) as arrays:
                return np.asarray(arrays[name])
        except Exception as error:  # zipfile, zlib and numpy's parser each have their own
            if "allow_pickle" in str(error):
                raise ValueError(
                    f"{name} holds Python objects. Save it as one array of numbers, with a row "
                    "for each step"
                ) from None
            raise ValueError(f"its array {name} is damaged ({error})") from None


class _Columns:
    """A CSV file, whose header is its first line with a column of actions."""

    obs_name = "obs"
    action_name = "action"

    def __init__(self, file: Path) -> None:
        try:
            lines = file.read_text(encoding="utf-8-sig").replace("\u2212", "-").splitlines()
        except UnicodeDecodeError:
            raise ValueError("it is no UTF-8 text. Save it as CSV in UTF-8, or as .npz") from None
        headers = (number for number, line in enumerate(lines) if _is_header(line))
        start = next(headers, 0)
        lines = lines[start:] or [""]
        reader = csv.reader(lines, delimiter=_delimiter(lines[0]), skipinitialspace=True)
        self._names = [name.strip() for name in next(reader)]
        self._rows: dict[int, list[str]] = {}  # by the number of the line
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(self._names) :]):
                raise ValueError(
                    f"line {start + reader.line_num} has more cells than the header. "
                    "Write numbers as in 1234.5"
                )
            if any(cells) and cells != self._names:  # files that were joined repeat the header
                self._rows[start + reader.line_num] = cells + [""] * (len(self._names) - len(cells))

    def place(self, row: int) -> str:
        return f"line {list(self._rows)[row]}"

    def episodes(self, steps: int) -> np.ndarray:
        name = _matching("episode", self._names)
        return np.zeros(steps) if name is None else np.array(self._cells(name))

    def values(self, kind: str, part: Part) -> np.ndarray:
        names = _find(list(column_names(kind, part)), self._names)
        return np.array([self._numbers(name) for name in names]).T

    def _cells(self, name: str) -> list[str]:
        if self._names.count(name) > 1:
            raise ValueError(f"it has {self._names.count(name)} columns named {name}. Keep one")
        column = self._names.index(name)
        return [row[column] for row in self._rows.values()]

    def _numbers(self, name: str) -> list[float]:
        numbers = []
        for row, cell in enumerate(self._cells(name)):
            try:
                numbers.append(float(cell))
            except ValueError:
                raise ValueError(
                    f"{self.place(row)} has {cell!r:.40} in the column {name}, which should hold "
                    "numbers, written as in 1234.5"
                ) from None
        return numbers


_Table = _Arrays | _Columns


def _delimiter(header: str) -> str:
    return max(_DELIMITERS, key=header.count)


def _is_header(line: str) -> bool:
    names = (cell.strip(' "\xa0').lower() for cell in line.split(_delimiter(line)))
    return any(name.partition(".")[0] == _Columns.action_name for name in names)


def _matching(wanted: str, names: Collection[str]) -> str | None:
    """Return the name that is `wanted`, or else the only one that differs from it in case."""
    alike = {name for name in names if name.lower() == wanted.lower()}
    if wanted in alike:
        return wanted
    return alike.pop() if len(alike) == 1 else None


def _find(wanted: Sequence[str], names: Collection[str]) -> list[str]:
    found = {name: _matching(name, names) for name in wanted}
    if missing := [name for name, match in found.items() if match is None]:
        present = ", ".join(names) or "nothing"
        raise ValueError(f"it lacks {', '.join(missing):.200}. It has {present:.200}")
    return list(map(str, found.values()))


def _label(kind: str, part: Part) -> str:
    return f"{kind}.{part.name}".rstrip(".")


def _read_part(table: _Table, kind: str, part: Part) -> np.ndarray:
    """Return [steps, *shape], with only such numbers as the space can hold."""
    values = table.values(kind, part)
    flat = values.reshape(len(values), part.size)
    is_wrong = np.isnan(flat)
    if (counts := choice_counts(part.space)).size:
        index = flat - part.first.ravel()
        is_wrong |= (index < 0) | (index >= counts) | (index != index.round())
    elif holds_bytes(part.space):
        is_wrong |= (flat < 0) | (flat > 255) | (flat != flat.round())
    elif kind == table.action_name:
        is_wrong |= np.isinf(flat)
    else:
        is_wrong |= np.isinf(flat) & _outside(part, flat, margin=0)
    if is_wrong.any():
        row, element = np.argwhere(is_wrong)[0]
        name = list(column_names(kind, part))[element]
        raise ValueError(
            f"{name} is {flat[row, element]:g} in {table.place(row)}, which is not in {part.space}"
        )
    return flat.reshape(len(values), *part.shape)


def _check_bounds(table: _Table, part: Part, actions: np.ndarray) -> None:
    """Refuse actions outside a Box, since clipping them would teach another policy."""
    is_outside = _outside(part, actions, _ROUNDING)
    if is_outside.any():
        ranges = _ranges(table.action_name, part, actions, is_outside)
        first = table.place(int(is_outside.any(1).argmax()))
        raise ValueError(
            f"{ranges}, first in {first}. Convert them to the environment's units, or clip them "
            "if the environment did so"
        )


def _outside(part: Part, values: np.ndarray, margin: float) -> np.ndarray:
    """Return [steps, size]: where values lie outside a Box by over this share of its width."""
    flat = values.reshape(len(values), part.size)
    if not isinstance(part.space, Box) or holds_bytes(part.space):
        return np.zeros(flat.shape, bool)
    low, high = (bound.ravel() for bound in bounds_of(part.space))
    slack = margin * np.nan_to_num(high - low, posinf=1)
    return np.asarray((flat < low - slack) | (flat > high + slack))


def _ranges(kind: str, part: Part, values: np.ndarray, is_outside: np.ndarray) -> str:
    """Describe the element that is most often outside its bounds."""
    assert isinstance(part.space, Box)
    element = is_outside.sum(0).argmax()
    recorded = values.reshape(len(values), part.size)[:, element]
    low, high = (bound.ravel()[element] for bound in bounds_of(part.space))
    name = list(column_names(kind, part))[element]
    return (
        f"the values of {name} range from {span(recorded.min(), recorded.max())}, outside the "
        f"environment's bounds of {span(low, high)}"
    )
