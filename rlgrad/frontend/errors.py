"""Hydra's errors in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from rlgrad.config.keys import FOREIGN_NAMES, flatten
from rlgrad.errors import InputError, config_listing, for_command_or_python, suggest
from rlgrad.frontend.arguments import Command, is_swept, key_of, parse
from rlgrad.frontend.compose import composed, plain
from rlgrad.frontend.presets import all_choices


@contextmanager
def plain_errors(command: Command | None = None) -> Iterator[None]:
    """Turn Hydra's errors into `InputError`. The command lets the message name the mistake."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explain(error, command or Command([], None))) from None


def _explain(error: Exception, command: Command) -> str:
    cause = error.__cause__
    if isinstance(cause, InputError):
        return str(cause)
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no default. Add {error.full_key}=VALUE."
    if isinstance(error, MissingConfigException) and error.options is not None:
        group, _, name = str(error.missing_cfg_file).partition("/")
        known = all_choices(group, command.folder) or error.options
        hint = f" For a Gymnasium id, write env=gym env.id={name}." if group == "env" else ""
        return f"There is no {group} '{name}'. {suggest(name, known)}{hint}"
    for override in command.arguments:
        # `is_swept` raises our own message for an override that cannot be read.
        if "=" in override and override[0] != "-" and is_swept(override) and not command.is_sweep:
            fix = for_command_or_python("Add -m to sweep them", "Make one config for each")
            return f"'{override}' has several values. {fix}, or write a list: [a,b]."
    if isinstance(error, OverrideParseException):
        parse(error.override)
    if isinstance(error, HydraException) and isinstance(
        cause, ConfigAttributeError | ConfigKeyError
    ):
        start = str(cause.full_key)  # up to the first part that is unknown
        given = map(key_of, command.arguments)
        key = next((key for key in given if key.startswith(f"{start}.")), start)
        return f"Unknown key '{key}'. {_suggest_key(key, command)}"
    if isinstance(error, OmegaConfBaseException) and error.full_key:
        return f"{error.full_key}: {str(error).splitlines()[0]}"
    return "\n".join(line for line in str(error).splitlines()[:2] if line)


def _suggest_key(key: str, command: Command) -> str:
    """The keys depend on the chosen groups, so compose those alone and look."""
    chosen = [choice for choice in command.choices if not is_swept(choice)]
    values = plain(composed(command._replace(arguments=chosen)))
    keys = [*values, *flatten(values), "resume"]
    name = key.rpartition(".")[2]
    namesakes = [known for known in keys if known.rpartition(".")[2] == name]
    for known in (FOREIGN_NAMES.get(name), *namesakes):
        if known in keys:
            return f"Did you mean '{known}'?"
    return f"{suggest(key, keys)} {config_listing()} lists the keys."
