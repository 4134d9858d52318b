"""`make_config` and `resume`: the part of the Python API that takes overrides."""

import os
from pathlib import Path
from typing import Any

from rlgrad.compose.arguments import CHOICE_KEYS, read_command
from rlgrad.compose.messages import plain_errors
from rlgrad.compose.overrides import key_of, parse_overrides
from rlgrad.compose.running import composed, to_config
from rlgrad.config.schema import Config
from rlgrad.errors import InputError


def make_config(*overrides: str, env: Any = None) -> Config:
    """The config that `rlgrad-train` makes of the same arguments.

    Example: `make_config("env=pong", "seed=3")`. Raises `InputError` for a mistake.
    `env` is a Gymnasium environment, or a class or function that makes one, in place of an id.
    """
    if env is not None and not any(override.startswith("env=") for override in overrides):
        overrides = ("env=gym", *overrides)
    command = read_command(overrides)
    with plain_errors(command):
        return to_config(composed(command), command.arguments, env)


def resume(run: str | os.PathLike[str], *overrides: str, env: Any = None) -> dict[str, Any]:
    """Go on with a run in its own folder, and return what `summary.json` then holds.

    Example: `resume("runs/pong", "train.total_steps=2e6")`. Raises `InputError`, before anything
    is written, for an override that the run cannot take. `env` is for a run whose
    environment was given to `make_config`.
    """
    for override in overrides:
        key = key_of(override)
        if key != "device" and (key in CHOICE_KEYS or key.startswith(("-", "hydra"))):
            raise InputError(
                f"{override} does not go with resume=: one run goes on, in its own folder and with "
                "its saved config. Leave it out."
            )
    changes = parse_overrides(overrides)
    if "device" in changes:
        changes["device.name"] = changes.pop("device")

    from rlgrad.training.resume import resume_run  # here, so that --help does not wait for torch

    return resume_run(Path(run).expanduser(), changes, env)
