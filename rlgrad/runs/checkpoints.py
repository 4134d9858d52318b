"""Checkpoint files: tensors and plain data, which open without running any code."""

import io
import pickle
import zipfile
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlgrad.config.parsing import parse_config
from rlgrad.config.types import Settings, State
from rlgrad.envs.make import build_envs, with_given_env
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError, for_command_or_python
from rlgrad.runs.migrate import FORMAT
from rlgrad.runs.migrate.checkpoint import upgrade_agent, upgrade_training_state
from rlgrad.runs.reading import holds_a_run
from rlgrad.runs.trust import check_trusted
from rlgrad.system.text import warn

_REQUIRED = {"format": int, "config": dict, "steps": int, "agent": dict}
GetSpaces = Callable[[Settings], EnvSpaces]
_ARRAY = "numpy.dtype"  # the key that marks a numpy value
_WHAT_TO_GIVE = "Give a run's folder, or a .pt file from its checkpoints."


class UnreadableCheckpointError(InputError):
    """A file that is missing, damaged or no checkpoint. An earlier one may stand in for it."""


def checkpoint_path(folder: Path, name: str) -> Path:
    """Return where a run keeps the checkpoint of that name."""
    return folder / "checkpoints" / f"{name}.pt"


def encode(state: State) -> bytes:
    """Return the bytes of a checkpoint file in today's format."""
    buffer = io.BytesIO()
    torch.save(_to_plain({"format": FORMAT, **state}), buffer)
    return buffer.getvalue()


def foreign_classes(content: bytes) -> list[str]:
    """Return the classes from a user's `state_dict` that keep a file from opening safely."""
    return torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))


def spaces_of(stored: Settings, trust: bool = False, env: Any = None) -> EnvSpaces:
    """Open a stored config's environment and return its spaces, for a migration."""
    config = parse_config(stored, components=())
    if not trust:
        check_trusted(config, Path("The run"), ["env"])
    config = with_given_env(parse_config(stored, ["env"] if env is None else []), env)
    with closing(build_envs(config.env, [0])) as envs:
        return envs.spaces


def find_checkpoint(
    run: Path, name: str = "last", get_spaces: GetSpaces = spaces_of
) -> tuple[Path, State]:
    """Return the file `run`, or that checkpoint of the folder `run`, and its content."""
    if not run.is_dir():
        return run, read_checkpoint(run, get_spaces)
    if not (run / "checkpoints").is_dir():
        raise InputError(_describe_non_run(run))
    path = checkpoint_path(run, name)
    previous = checkpoint_path(run, "previous")
    try:
        return path, read_checkpoint(path, get_spaces)
    except UnreadableCheckpointError as error:
        if name != "last" or not previous.exists():
            raise
        try:
            state = read_checkpoint(previous, get_spaces)
        except UnreadableCheckpointError:
            raise InputError(f"{error}\n{previous.name} beside it is damaged too.") from None
        warn(f"{path} is damaged or missing. Using {previous.name}, from step {state['steps']:,}.")
        return previous, state


def folder_of(run: Path) -> Path:
    """Return the run folder that this path is, or whose checkpoint it is."""
    if not run.exists():
        given = for_command_or_python(f"resume={run}", str(run))
        raise InputError(f"{given}: there is no such folder or file. Give a run's folder.")
    if run.is_dir():
        if not holds_a_run(run):
            raise InputError(_describe_non_run(run))
        return run
    whole = run if run.parent.name == "checkpoints" else run.resolve()
    if whole.parent.name != "checkpoints":
        _read_stored(run)  # a file that is no checkpoint gets that message instead
        advice = for_command_or_python("use resume=FOLDER", "resume FOLDER")
        raise InputError(
            f"{run} is not in a run folder, and a run goes on in its own. "
            f"Copy it to FOLDER/checkpoints/last.pt, and {advice}."
        )
    return whole.parent.parent


def find_resumable(run: Path, get_spaces: GetSpaces) -> tuple[Path, State | None]:
    """Return the checkpoint to go on from. A run that was killed before its first has no state."""
    last = checkpoint_path(run, "last")
    metrics = run / "metrics.jsonl"
    has_rows = metrics.exists() and metrics.stat().st_size > 0
    has_begun = has_rows or last.exists() or checkpoint_path(run, "previous").exists()
    if (run / "config.yaml").exists() and not has_begun:
        return last, None
    file, state = find_checkpoint(run, get_spaces=get_spaces)
    if "learner" not in state:
        raise InputError(f"{file} holds only weights. Resume from the run's folder or its last.pt.")
    return file, upgrade_training_state(state)


def _describe_non_run(folder: Path) -> str:
    inside = sorted(folder.glob("*/checkpoints"), key=lambda path: path.stat().st_mtime)
    fix = f"Give one of the runs in it, such as {inside[-1].parent}." if inside else _WHAT_TO_GIVE
    return f"{folder} is no run folder. {fix}"


def read_checkpoint(path: Path, get_spaces: GetSpaces = spaces_of) -> Settings:
    """Return a checkpoint's content, with its config and its agent in today's format."""
    return upgrade_agent(_read_stored(path), get_spaces, lambda: _last_beside(path))


def check_has_agent(state: State, file: Path) -> None:
    """Refuse the checkpoint of a run that only scored a fixed policy."""
    if policy := state["config"]["policy"]:
        raise InputError(
            f"{file} is from a run that only scored policy={policy}, and has no trained agent. "
            f"To make one of it, train with imitate.policy={policy}."
        )


def _last_beside(path: Path) -> State | None:
    with suppress(InputError):
        return _read_stored(path.with_name("last.pt"))
    return None


def _read_stored(path: Path) -> State:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise UnreadableCheckpointError(f"{path} does not exist. {_WHAT_TO_GIVE}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    state = _decode(content, path)
    version = state.get("format") if isinstance(state, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this rlgrad reads up to format {FORMAT}. "
            "Install a newer rlgrad."
        )
    if version is None or not all(isinstance(state.get(k), t) for k, t in _REQUIRED.items()):
        raise UnreadableCheckpointError(f"{path} is no rlgrad checkpoint. {_WHAT_TO_GIVE}")
    return dict(state)


def _decode(content: bytes, path: Path) -> Any:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        if "policy.pth" in archive.namelist():
            raise InputError(
                f"{path} is an agent of Stable-Baselines3, whose weights do not fit rlgrad's. Call "
                "its predict() in a function, and score that with policy=MODULE.FUNCTION or copy "
                "it with imitate.policy=MODULE.FUNCTION, as docs/switching.md shows."
            )
        if damaged := archive.testzip():  # torch skips the checksums
            raise zipfile.BadZipFile(damaged)
        return _from_plain(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
    except InputError:
        raise
    except pickle.UnpicklingError:
        fault = "holds more than tensors and plain data, so opening it could run code"
    except Exception:  # broken bytes raise almost any kind
        fault = "is damaged, or is no checkpoint"
    raise UnreadableCheckpointError(f"{path} {fault}. {_WHAT_TO_GIVE}")


def _to_plain(state: Any) -> Any:
    if isinstance(state, torch.Tensor):
        return state.cpu()  # so that a checkpoint from a GPU opens on a machine without one
    if isinstance(state, np.ndarray | np.generic):
        shape = list(state.shape) if isinstance(state, np.ndarray) else None
        return {_ARRAY: state.dtype.str, "shape": shape, "values": state.ravel().tolist()}
    if isinstance(state, Mapping):
        return {key: _to_plain(value) for key, value in state.items()}
    return type(state)(map(_to_plain, state)) if type(state) in (list, tuple) else state


def _from_plain(state: Any) -> Any:
    if isinstance(state, dict) and _ARRAY in state:
        values = np.array(state["values"], state[_ARRAY])
        return values[0] if state["shape"] is None else values.reshape(state["shape"])
    if isinstance(state, dict):
        return {key: _from_plain(value) for key, value in state.items()}
    return type(state)(map(_from_plain, state)) if type(state) in (list, tuple) else state
