"""Which code a stored run may make rlgrad import and call.

Anything but rlgrad's own parts needs `--trust`, unless this user has trained with that very call
before. As a run's files could be anyone's, the record of those calls lies in the user's home.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from gymnasium import wrappers

from rlgrad import envs, nets
from rlgrad.config.components import Component, nested_targets
from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config
from rlgrad.errors import InputError, for_command_or_python
from rlgrad.runs.trust_records import record_path

SECTIONS = ("env", "network", "algo", "optimizer", "train.callbacks", "policy")
_chosen: set[Path] = set()  # by this process, in case the home folder cannot be written


def _classes_in(module: Any, base: type) -> set[str]:
    members = vars(module).items()
    return {
        f"{module.__name__}.{k}" for k, v in members if isinstance(v, type) and issubclass(v, base)
    }


# Whole names, since a prefix would let `rlgrad.envs.host.worker.subprocess.run` through.
_HARMLESS = {
    "env": {f"rlgrad.envs.{name}" for name in envs.__all__},
    "network": {f"rlgrad.nets.{name}" for name in nets.__all__}
    | _classes_in(torch.nn, torch.nn.Module),
    "algo": {f"rlgrad.algos.{name}" for name in ("A2C", "GradientScaling", "PPO", "Reinforce")},
    "optimizer": _classes_in(torch.optim, torch.optim.Optimizer),
}
# Not those that write files, open windows or import other libraries.
_HARMLESS_WRAPPERS = {
    f"gymnasium.wrappers.{name}"
    for name in wrappers.__all__
    if name[0].isupper() and not name.startswith(("Record", "Human", "Jax", "Numpy", "Array"))
}


def check_trusted(config: Config, file: Path, sections: Collection[str] = SECTIONS) -> None:
    """Raise `InputError` if those sections of a stored config name someone else's code."""
    names = [
        name
        for section in sections
        for name in _foreign_code(config, section)
        if not ((record := _record_of(config, section)) in _chosen or record.exists())
    ]
    if names:
        raise InputError(
            f"{file} would run code from outside rlgrad: {', '.join(map(repr, names))}. "
            f"If you trust the run, add {for_command_or_python('--trust', 'trust=True')}."
        )


def remember(config: Config) -> None:
    """Note that this user has chosen to run the code that the config names."""
    for section in SECTIONS:
        if _foreign_code(config, section):
            record = _record_of(config, section)
            _chosen.add(record)
            with suppress(OSError):  # the run then needs --trust later, which costs it nothing
                record.parent.mkdir(parents=True, exist_ok=True)
                record.touch()


def _foreign_code(config: Config, section: str) -> list[str]:
    if section == "train.callbacks":
        return [f"{section}={callback.target}" for callback in config.train.callbacks]
    if section == "policy":
        named = {"policy": config.policy, "imitate.policy": config.imitate.policy}
        return [f"{key}={name}" for key, name in named.items() if name not in (None, "random")]
    target = getattr(config, section).target
    names = [] if target in _HARMLESS[section] else [f"{section}._target_={target}"]
    for env in (config.env, for_evaluation(config).env) if section == "env" else ():
        if ":" in str(env.arguments.get("id")):  # Gymnasium imports what precedes the colon
            names.append(f"env.id={env.arguments['id']}")
        names += [
            f"env.wrappers={w.target}" for w in env.wrappers if w.target not in _HARMLESS_WRAPPERS
        ]
        arguments = [env.arguments, env.reset_options, *(w.options for w in env.wrappers)]
        names += [f"_target_={name}" for name in nested_targets(arguments)]
    return list(dict.fromkeys(names))


def _record_of(config: Config, section: str) -> Path:
    """An empty file, named by a hash of that section's targets and their arguments."""

    def call(component: Component, *keys: str) -> dict[str, Any]:
        values = component.model_dump(mode="json")
        return {key: values[key] for key in ("_target_", *component.options, *keys)}

    if section == "train.callbacks":
        calls = list(map(call, config.train.callbacks))
    elif section == "policy":
        calls = [{"names": _foreign_code(config, section)}]
    elif section == "env":
        calls = [call(config.env, "kwargs", "wrappers", "reset_options")]
        calls.append(config.eval.env.model_dump(mode="json"))
    else:
        calls = [call(getattr(config, section))]
    return record_path(json.dumps([section, calls], sort_keys=True).encode())
