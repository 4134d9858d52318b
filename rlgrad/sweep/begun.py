"""A sweep goes on with the defaults that it was begun with, whatever they have become."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlgrad.config.hydra.arguments import CHOICE_KEYS, Command
from rlgrad.config.hydra.compose import origins
from rlgrad.config.hydra.overrides import is_swept, key_of
from rlgrad.config.keys import declared_key, differences, flatten, implied, role_of
from rlgrad.config.schema import Config
from rlgrad.config.types import MACHINE
from rlgrad.errors import InputError
from rlgrad.runs.migrate import stored_config
from rlgrad.runs.reading import read_config, read_sweep_arguments
from rlgrad.system.text import say

_RECORDS = ("train.ranks", "train.python_callbacks", "train.stop_below")
_NO_SETTINGS = ("-", "hydra", "seed", "search", "device", *_RECORDS)


class Begun:
    """Make it before Hydra replaces its record of the earlier command."""

    def __init__(self, folder: Path, command: Command) -> None:
        earlier, self._command = read_sweep_arguments(folder), command
        # With another command, a difference may be the user's, and must be refused.
        is_same = earlier is not None and _shape(earlier) == _shape(command.arguments)
        self._runs = sorted(path.parent for path in folder.glob("*/config.yaml")) * is_same
        self._told: set[str] = set()

    def reference(self, name: str) -> Path | None:
        """The job's own run, or else one with the same choices."""
        alike = [run for run in self._runs if _choices(run.name) == _choices(name)]
        return next((run for run in alike if run.name == name), next(iter(alike), None))

    def overrides(self, run: Path, config: Config, given: Sequence[str]) -> list[str]:
        """That give `config` the values of `run`, wherever it has one of rlgrad's defaults."""
        with suppress(InputError):  # a damaged run fails its own job
            saved = stored_config(read_config(run), ())
            typed = tuple(declared_key(key_of(override)) for override in given)
            changes = differences(saved, config, ignored=MACHINE)
            keys = [key for key in changes if key not in typed and not key.startswith(_NO_SETTINGS)]
            if keys and self._command.folder:
                choices = [override for override in given if key_of(override) in CHOICE_KEYS]
                sources = origins(Command(["-m", *choices], self._command.folder))
                own = str(self._command.folder.absolute())
                keys = [key for key in keys if not sources.get(key, "").startswith(own)]
            values = implied() | flatten(saved)
            texts = {key: json.dumps(values.get(key), separators=(",", ":")) for key in keys}
            kept = [f"{key}={text}" for key, text in texts.items()]
            if news := [override for override in kept if override not in self._told]:
                say(f"The defaults have changed. This sweep keeps {' '.join(news)}.")
            self._told.update(kept)
            return [f"++{override}" for override in kept]
        return []


def _shape(arguments: Sequence[str]) -> set[str]:
    """The settings that are fixed, and the keys that are swept."""
    settings = (a.lstrip("+") for a in arguments if "=" in a or a.startswith("~"))
    return {
        key_of(setting) if is_swept(setting) else setting
        for setting in settings
        if not key_of(setting).startswith(_NO_SETTINGS) and MACHINE not in role_of(key_of(setting))
    }


def _choices(name: str) -> list[str]:
    return [part for part in name.split(",") if key_of(part) in CHOICE_KEYS]
