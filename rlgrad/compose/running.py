"""Having Hydra compose a command's config, or run the command, and checking what comes out."""

import os
import re
import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from rlgrad.compose.arguments import Command
from rlgrad.compose.horizon import BY_BUDGET, HORIZONS, with_fitting_horizon
from rlgrad.compose.overrides import key_of
from rlgrad.compose.own_parts import drop_leftovers, with_python_env
from rlgrad.compose.private import own_hydra
from rlgrad.compose.source import serving
from rlgrad.compose.yaml_files import find
from rlgrad.config.files import CONF
from rlgrad.config.keys import declared_key, flatten, unflatten
from rlgrad.config.parsing import parse_config
from rlgrad.config.schema import Config
from rlgrad.errors import InputError
from rlgrad.training.typed import as_meant


def composed(command: Command, origins: bool = False) -> DictConfig:
    with (
        own_hydra(lambda name: find(name, command.folder) is not None),
        serving(command, origins),
        hydra.initialize_config_dir(str(CONF), version_base="1.3"),
    ):
        return hydra.compose("config", command.choices if origins else command.arguments)


def origins(command: Command) -> dict[str, str]:
    """For each key, the file or the argument that had the last word on it."""
    in_files = flatten(plain(composed(command, origins=True)))
    given = (argument for argument in command.arguments if argument not in command.choices)
    return in_files | {declared_key(key_of(o)): o.lstrip("+") for o in given}


def plain(config: DictConfig, resolve: bool = False) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=resolve)
    return dict(values)


def to_config(config: DictConfig, overrides: Sequence[str], env: Any = None) -> Config:
    values = plain(config, resolve=True)
    if flatten(values).get("algo.horizon") != BY_BUDGET:
        return _checked(values, overrides, env)
    values["algo"]["horizon"] = HORIZONS[0]  # until the budget has been read and checked
    return with_fitting_horizon(_checked(values, overrides, env))


def _checked(values: dict[str, Any], overrides: Sequence[str], env: Any) -> Config:
    try:
        drop_leftovers(values, set(map(key_of, overrides)))
        flat = flatten(values)
        values |= unflatten(as_meant(flat, flat | ({"env._target_": env} if env else {})))
        if env is not None:
            return with_python_env(values, env)
        if key := next((key for key, value in flatten(values).items() if value == "???"), None):
            raise InputError(f"{key} has no default. Add {key}=VALUE.")
        return parse_config(values)
    except InputError as error:
        raise _blame_experiment(error, overrides) or error from None


def _blame_experiment(error: InputError, overrides: Sequence[str]) -> InputError | None:
    """For an experiment's keys that do not fit a group which the command line has swapped."""
    given = {key: value for key, _, value in (override.partition("=") for override in overrides)}
    faulty = re.findall(r"^(?:Unknown key ')?(\w+)\.(\w+)", str(error), re.MULTILINE)
    keys = [f"{group}.{key}" for group, key in faulty if group in given]
    if "experiment" not in given or not keys or any(key in name for key in keys for name in given):
        return None
    group = keys[0].partition(".")[0]
    return InputError(
        f"experiment={given['experiment']} sets {', '.join(keys)}, which {group}={given[group]} "
        f"cannot take. Leave out {group}={given[group]}, or drop each key like this: '~{keys[0]}'."
    )


def launch(command: Command, task: Callable[[DictConfig], None]) -> None:
    """For the command line alone, since Hydra reads its arguments from the process."""
    sys.argv[1:] = command.arguments
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors instead of printing them
    # This keeps apart the folders of runs that start in the same second.
    OmegaConf.register_new_resolver(
        "unique", lambda: secrets.token_hex(3), use_cache=True, replace=True
    )
    with serving(command):
        hydra.main(str(CONF), "config", version_base="1.3")(task)()


def current_job() -> tuple[Path, list[str]]:
    """The folder of the job that Hydra is running, as short as it can be, and its overrides."""
    job = HydraConfig.get()
    folder = Path(job.runtime.output_dir)
    with suppress(ValueError):
        folder = folder.relative_to(Path.cwd())
    return folder, [*job.overrides.task, *job.overrides.hydra]
