"""Hydra's errors in plain words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from rlgrad.config.hydra.arguments import Command
from rlgrad.config.hydra.compose import composed, plain, unknown_key
from rlgrad.config.hydra.overrides import is_swept, parse
from rlgrad.config.hydra.yaml_files import all_choices
from rlgrad.config.keys import choices, flatten
from rlgrad.errors import InputError, config_listing, either, suggest


@contextmanager
def plain_errors(command: Command | None = None) -> Iterator[None]:
    """Without a command, it is for a config that has been composed already."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explain(error, command or Command([], None))) from None


def _explain(error: Exception, command: Command) -> str:
    if isinstance(error.__cause__, InputError):
        return str(error.__cause__)
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no default. Add {error.full_key}=VALUE."
    if isinstance(error, MissingConfigException) and error.options is not None:
        group, _, name = str(error.missing_cfg_file).partition("/")
        known = all_choices(group, command.folder) or error.options
        hint = (group == "env" and _suggest_env(name)) or suggest(name, known)
        return f"There is no {group} '{name}'. {hint}"
    if isinstance(error, OverrideParseException):
        parse(error.override)  # which raises our own message
    swept = [o for o in command.arguments if "=" in o and o[0] != "-" and is_swept(o)]
    if swept and not command.is_sweep:
        fix = either("Add -m to sweep them", "Make one config for each")
        return f"'{swept[0]}' has several values. {fix}, or write a list: [a,b]."
    if key := unknown_key(error):
        return f"Unknown key '{key}'. {_suggest_key(key, command)}"
    if isinstance(error, OmegaConfBaseException) and error.full_key:
        return f"{error.full_key}: {str(error).splitlines()[0]}"
    return "\n".join(line for line in str(error).splitlines()[:2] if line)


def _suggest_env(name: str) -> str | None:
    """For a game or a Gymnasium id given in place of a group's choice."""
    from ale_py import roms  # here, so that --help does not wait for it

    if name.lower() in set(roms.get_all_rom_ids()).difference(choices("env")):
        return f"Use env=atari env.game={name.lower()}."
    return f"Use env=gym env.id={name}." if re.search(r"-v\d+$", name) else None


def _suggest_key(key: str, command: Command) -> str:
    """The keys depend on the chosen groups, so compose those alone and look."""
    chosen = [o for o in command.choices if not is_swept(o)]
    values = plain(composed(command._replace(arguments=chosen)))
    keys = [*values, *flatten(values), "resume"]
    if same_name := [k for k in keys if k.rpartition(".")[2] == key.rpartition(".")[2]]:
        return f"Did you mean '{same_name[0]}'?"
    return f"{suggest(key, keys)} {config_listing()} lists the keys."
