"""The config that a run goes on with: the saved one, and the few changes that it can take."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from rlgrad.config import Config, flatten, parse_config, unflatten
from rlgrad.errors import InputError, suggest
from rlgrad.hardware import available_devices, cpu_has_bf16
from rlgrad.runs.console import warn
from rlgrad.runs.reading import read_config

# The other keys shape what a checkpoint holds, or what its contents mean.
_CHANGEABLE = (
    "train.total_*",
    "train.stop_*",
    "train.torch_threads",
    "optimizer.lr",
    "optimizer.schedule",
    "optimizer.max_grad_norm",
    "env.processes",
    "env.render",
    "device.*",
    "eval.*",
    "log.*",
    "checkpoint.*",
    "diagnostics.*",
)


def resumed_config(
    folder: Path, in_checkpoint: Mapping[str, Any] | None, overrides: Mapping[str, Any]
) -> tuple[Config, Config]:
    """The saved config and the new one. An edit of `config.yaml` counts as an override."""
    file = folder / "config.yaml"
    try:
        in_file = read_config(folder) if file.exists() else {}
    except InputError as error:
        raise InputError(f"{error} Mend it, or delete it to use the checkpoint's copy.") from None
    saved = parse_config(in_checkpoint or in_file)
    values = saved.flat()
    edits = flatten(in_file)
    _check(edits, values, f"Undo that edit of {file}")
    _check(overrides, values, "Leave it out")
    values |= edits | dict(overrides)
    if "device.name" not in overrides:
        values["device.name"] = _present_device(values["device.name"])
    if values["device.name"] != saved.device.name and "device.precision" not in overrides:
        values["device.precision"] = "auto"
    is_bf16_on_cpu = values["device.name"] == "cpu" and values["device.precision"] == "bf16"
    if is_bf16_on_cpu and not cpu_has_bf16():
        warn("This CPU emulates bf16 slowly. device.precision=fp32 would be faster.")
    return saved, parse_config(unflatten(values))


def _check(changes: Mapping[str, Any], saved: Mapping[str, Any], fix: str) -> None:
    for key, value in changes.items():
        if key not in saved:
            raise InputError(f"The run has no key '{key}'. {suggest(key, saved)} {fix} or mend it.")
        if value != saved[key] and not any(fnmatchcase(key, pattern) for pattern in _CHANGEABLE):
            raise InputError(
                f"{key}={value}: a resumed run keeps its {key}={saved[key]}. {fix}, or start a "
                f"new run.\nThese can change: {', '.join(_CHANGEABLE)}."
            )


def _present_device(name: str) -> str:
    if name not in ("cuda", "mps") or name in available_devices():
        return name
    warn(f"The run was on {name}, which this machine lacks. Going on with device=auto.")
    return "auto"
