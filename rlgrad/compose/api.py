"""`make_config` and `resume`: the part of the Python API that takes overrides."""

import os
from pathlib import Path
from typing import Any

from rlgrad.compose.arguments import CHOICE_KEYS, read_command
from rlgrad.compose.from_python import Settings, as_overrides
from rlgrad.compose.messages import plain_errors
from rlgrad.compose.overrides import key_of, parse_overrides
from rlgrad.compose.running import composed, to_config
from rlgrad.config.schema import Config
from rlgrad.errors import InputError, either


def make_config(
    *settings: Settings, env: Any = None, config_dir: str | os.PathLike[str] | None = None
) -> Config:
    """The config that `rlgrad-train` makes of the same arguments, or of a dict of them.

    Example: `make_config("env=pong", {"seed": 3})`. Raises `InputError` for a mistake.
    `env` is a Gymnasium environment, or a class or function that makes one, in place of an id.
    """
    overrides = as_overrides(settings, for_hydra=True)
    if env is not None and not any(override.startswith("env=") for override in overrides):
        overrides.insert(0, "env=gym")
    command = read_command([*overrides, *[f"--config-dir={config_dir}"] * bool(config_dir)])
    with plain_errors(command):
        return to_config(composed(command), command.arguments, env)


def resume(
    run: str | os.PathLike[str], *settings: Settings, env: Any = None, callbacks: Any = ()
) -> dict[str, Any]:
    """Go on with a run in its own folder, and return what `summary.json` then holds.

    Example: `resume("runs/pong", "train.total_steps=2e6")`. Raises `InputError`, before anything
    is written, for a change that the run cannot take. `env` and `callbacks` are for a run
    that was given them from Python.
    """
    overrides = as_overrides(settings, for_hydra=False)
    for override in overrides:
        key = key_of(override)
        if key != "device" and (key in CHOICE_KEYS or key.startswith(("-", "hydra"))):
            raise InputError(
                f"{override} does not go with {either('resume=', 'resume')}: one run goes on, in "
                "its own folder and with its saved config. Leave it out."
            )
    changes = parse_overrides(overrides)
    if "device" in changes:
        changes["device.name"] = changes.pop("device")

    from rlgrad.training.resume import resume_run  # here, so that --help does not wait for torch

    return resume_run(Path(run).expanduser(), changes, env, callbacks)
