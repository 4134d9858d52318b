"""Reading a command line: single overrides, short forms, and what Hydra would get wrong."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rlgrad.config.keys import GROUPS, SCHEMA_FIELDS
from rlgrad.config.references import with_digests, without_digests
from rlgrad.config.schema import OPEN_KEYS
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, suggest
from rlgrad.frontend.coercion import Typed
from rlgrad.frontend.presets import all_choices, facts_of
from rlgrad.frontend.yaml_files import check_folder, stem

CHOICE_KEYS = (*GROUPS, "preset")
_FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
_WINDOWS_PATH = re.compile(r"([A-Za-z]:|\\|\.\.?)\\[^,]*")  # Hydra would take some \ for escapes

_INTERPOLATION = re.compile(
    r"(?P<escaped>\\\$\{)"
    r"|\$\{oc\.env:(?P<name>[^{},]+)(,(?P<default>[^{}]*))?\}(@[0-9a-f]{8})?"
    r"|\$\{(?!oc\.decode:\$\{oc\.env:)"
)


class Command(NamedTuple):
    """A command line, with its short forms spelled out."""

    arguments: list[str]  # for Hydra
    folder: Path | None  # of the user's own files, from --config-dir

    @property
    def is_sweep(self) -> bool:
        """Whether it asks for a sweep."""
        return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(self.arguments))

    @property
    def choices(self) -> list[str]:
        """The arguments that pick a file."""
        groups = (*CHOICE_KEYS, *(os.listdir(self.folder) if self.folder else ()))
        return [argument for argument in self.arguments if key_of(argument) in groups]

    @property
    def facts(self) -> frozenset[str]:
        """What presets depend on beside the choices. A sweep's jobs need one budget for all."""
        given = (o for o in self.arguments if o != "train.stop_when_solved=confirmed")
        return facts_of(map(key_of, given)) | ({"budget"} if self.is_sweep else set())


def read_command(arguments: Sequence[str]) -> Command:
    """Check a command's arguments, and put them in the form that Hydra needs."""
    folder = None
    others = []
    remaining = iter(rejoined(arguments))
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if flag in ("--config-path", "-cp"):
            raise InputError(f"rlgrad has no {flag}. Add your own files with --config-dir DIR.")
        if flag in ("--config-dir", "-cd"):
            folder = Path(value if equals else next(remaining, "")).expanduser()
            check_folder(folder)
        else:
            others.append(without_digests(argument))
    parts = (part for argument in others for part in _spelled_out(argument, folder))
    return Command([_prepared(part, folder) for part in parts], folder)


def _spelled_out(argument: str, own_folder: Path | None) -> list[str]:
    """Expand `env=ID` to `env=gym env.id=ID`, and `env=GAME` to `env=atari env.game=GAME`."""
    key, _, value = argument.partition("=")
    names = value.split(",")
    files = set(map(_as_file_name, all_choices("env", own_folder)))
    if key != "env" or not value or all(_as_file_name(name) in files for name in names):
        return [argument]
    if all(re.search(r"-v\d+$|^[\w.]+:[\w./-]+$", name) for name in names):
        return ["env=gym", f"env.id={value}"]

    from ale_py import roms  # here, so that --help does not wait for it

    games = {game.replace("_", ""): game for game in roms.get_all_rom_ids()}
    found = [games.get(_as_file_name(name).replace("_", ""), "") for name in names]
    if all(found):
        if own := [name for name in names if _as_file_name(name) in files]:
            raise InputError(
                f"env={own[0]} has settings of its own, so it cannot share a sweep with other "
                f"games. For the same settings on all, use env=atari env.game={','.join(found)}."
            )
        return ["env=atari", f"env.game={','.join(found)}"]
    return [argument]


def _as_file_name(name: str) -> str:
    return stem(name.lower()).replace("-", "_")


def _prepared(argument: str, own_folder: Path | None) -> str:
    key, equals, value = argument.partition("=")
    if key in CHOICE_KEYS and equals:  # without one, it is the value of a flag, as in `-p algo`
        known = all_choices(key, own_folder)
        return f"{key}={','.join(_choice(key, name, known) for name in value.split(','))}"
    if key.lstrip("+") == "network.hidden" and value.startswith("{"):
        raise InputError(
            "network.hidden is one list. To give the critic a size of its own, write "
            "network.hidden=[64] network.critic_hidden=[256,256]."
        )
    if key in _FOLDER_KEYS and not value:
        raise InputError(f"{key} is empty. Give a folder, such as {key}=runs/first.")
    is_path = key in _FOLDER_KEYS or (
        key in ("init_from", "imitate.data") and value and Path(value).exists()
    )
    is_path = is_path or bool(_WINDOWS_PATH.fullmatch(value))
    if is_path or (equals and not key.startswith("-") and _is_plain_text(value)):
        value = _once_quoted(os.path.expanduser(value) if is_path else value)
    prefix = "++" if equals and f"{key}.".startswith(OPEN_KEYS) and key != "eval.env" else ""
    return f"{prefix}{key}{equals}{value}"


def _once_quoted(value: str) -> str:
    return value if value.startswith(("'", '"')) else quoted(value)


def _is_plain_text(value: str) -> bool:
    """Such as a path with accents, which Hydra's grammar cannot read without quotes."""
    with suppress(InputError):
        parse(f"key={value}")
        return False
    return not re.search(r"""[][{}'",]|^\w+\(""", value)


def _choice(group: str, name: str, known: list[str]) -> str:
    """`Gradient-Scaling` means `gradient_scaling`."""
    if name not in known:
        name = next(
            (choice for choice in known if _as_file_name(choice) == _as_file_name(name)), name
        )
    # Hydra crashes on a choice that it reads as a number, a truth value or null.
    no_string = not name[:1].isalpha() or name.lower() in ("null", "true", "false")
    if name not in known and (no_string or group == "preset"):
        raise InputError(f"There is no {group} '{name}'. {suggest(name, known)}")
    return _once_quoted(name) if name in known and (no_string or _is_plain_text(name)) else name


def key_of(override: str) -> str:
    """Return an override's key, without any `+` or `~`."""
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    """Return a text in the quotes of Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def rejoined(arguments: Sequence[str]) -> list[str]:
    """Join the arguments that a shell has split within brackets, as in `hidden=[32, 32]`."""
    joined: list[str] = []
    for argument in arguments:
        value = joined[-1].partition("=")[2] if joined else ""
        is_open = sum(map(value.count, "[{(")) > sum(map(value.count, "]})"))
        if is_open and "=" not in argument and re.match(r"[\[{]|\w+\(", value):
            joined[-1] += f" {argument}"
        else:
            joined.append(argument)
    return joined


def parse(override: str) -> Override:
    """Read one override. Raises `InputError` if Hydra's grammar cannot."""
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except RecursionError:
        raise InputError(f"{key_of(override)} nests too deeply. Flatten its value.") from None
    except HydraException:
        raise InputError(
            f"Cannot read '{override}'. Write KEY=VALUE, such as env=pong, and put a value "
            "with special characters in inner quotes: \"KEY='VALUE'\"."
        ) from None


def is_swept(override: str) -> bool:
    """Return whether an override gives its key several values."""
    return parse(override).is_sweep_override()


def parse_overrides(arguments: Sequence[str]) -> Settings:
    """Read overrides for a saved config, by dotted key. Pass the result to `coerce_values`.

    Such a config never passes through Hydra, which would run its `${...}`. Each
    `${oc.env:NAME}` becomes a reference.
    """
    values = {}
    for argument in rejoined(arguments):
        override = parse(argument)
        if override.is_delete() or override.is_sweep_override():
            raise InputError(f"'{argument}' should give the key one value: KEY=VALUE.")
        values[override.key_or_group] = _with_references(override.value(), key_of(argument))
    return values | typed_numbers(rejoined(arguments))


def parse_changes(arguments: Sequence[str], refusal: str) -> Settings:
    """Read overrides for a run that starts from a saved config, where `device=` names the device.

    An argument that only Hydra could follow is refused, with `refusal` as the reason.
    """
    for argument in arguments:
        key = key_of(argument)
        if key != "device" and (key in CHOICE_KEYS or key.startswith(("-", "hydra"))):
            raise InputError(f"{argument} does not go with {refusal}")
    values = parse_overrides(arguments)
    if "device" in values:
        values["device.name"] = values.pop("device")
    return values


def _with_references(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _with_references(item, key) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_references(item, key) for item in value]
    if not isinstance(value, str):
        return value

    def replacement(found: re.Match[str]) -> str:
        if found["escaped"]:
            return "${"
        if not found["name"]:
            raise InputError(
                f"{key}: a saved run takes no other ${{...}} than ${{oc.env:NAME}}. Give the value "
                "itself, or write \\${ for that text."
            )
        if found["default"] is not None and found["name"] not in os.environ:
            return found["default"].strip()
        return with_digests(f"${{oc.env:{found['name']}}}")

    return _INTERPOLATION.sub(replacement, value)


def typed_numbers(overrides: Sequence[str]) -> dict[str, Typed]:
    """Return the keys that may hold text, and that are given a number or a truth value."""
    typed = {}
    for key, override in {key_of(override): override for override in overrides}.items():
        value = parse(override).value()
        may_be_text = key not in SCHEMA_FIELDS or SCHEMA_FIELDS[key].annotation in (str, str | None)
        if may_be_text and override[0] != "~" and isinstance(value, int | float):
            typed[key] = Typed(value, override.partition("=")[2].strip())
    return typed
