"""What a run is known by: its settings, and the user's code and data that they name.

Sweeps, studies, resuming and reports all use this. Nothing here imports torch or the user's code.
"""

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlgrad.config.components import nested_targets
from rlgrad.config.keys import flatten, role_of
from rlgrad.config.schema import FROM_PYTHON, Config
from rlgrad.config.types import INTERNAL, MACHINE, RECORD, Settings
from rlgrad.runs.source_digest import DIGITS, source_digest

# A digest for each part that has code of the user's, such as "algo", and for each key that names
# a file, such as "imitate.data". A run that went on after an edit has several, joined by "+".
Code = dict[str, str]
_PARTS = ("env", "algo", "network", "optimizer")
_RUN_KEYS = ("init_from", "eval.opponent")  # which name a checkpoint, or the run that holds it


def decides_result(key: str) -> bool:
    """Tell whether runs that differ in this key are different runs."""
    return not role_of(key) & (MACHINE | RECORD | INTERNAL)


def deciding_settings(settings: Settings) -> Settings:
    """Return those settings, by dotted key, that tell one run from another."""
    return {key: value for key, value in settings.items() if decides_result(key)}


def edited_parts(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    """Return the parts whose code or data differs. One that either side lacks is not known to."""
    return sorted(part for part in first.keys() & second.keys() if first[part] != second[part])


def code_label(code: Mapping[str, str]) -> str:
    """Return one short digest for all of a run's code and data."""
    return hashlib.sha256(repr(sorted(code.items())).encode()).hexdigest()[:6]


def code_of(config: Config) -> Code:
    """Return the digests of the user's code and data that a config names, as they are now."""
    digests = {part: source_digest(names) for part, names in _named_code(config).items()}
    digests |= {key: _file_digest(file) for key, file in named_files(config).items()}
    return {part: digest for part, digest in digests.items() if digest}


def named_files(config: Config) -> dict[str, Path]:
    """Return each existing file that a config names as an input, by its dotted key."""
    settings = flatten(config, resolved=True)
    files = {}
    for key, value in settings.items():
        if key.startswith((*_PARTS, "eval.env.", "imitate.data", *_RUN_KEYS)):
            for inner_key, text in _texts(key, value):
                path = os.path.expanduser(text)
                if key in _RUN_KEYS and os.path.isdir(path):
                    path = os.path.join(path, "checkpoints", "last.pt")
                if os.path.isfile(path):
                    files[inner_key] = Path(path)
    return files


def _named_code(config: Config) -> dict[str, list[Any]]:
    values = config.model_dump(mode="json")
    values["env"] = [values["env"], values["eval"]["env"]]
    named: dict[str, list[Any]] = {part: list(nested_targets(values[part])) for part in _PARTS}
    named["callbacks"] = list(nested_targets(values["train"]["callbacks"]))
    for part, name in (("policy", config.policy), ("imitate.policy", config.imitate.policy)):
        named[part] = [] if name in (None, "random") else [name]
    if config.env.target == FROM_PYTHON:
        named["env"].append(config.env.locate())
    module, colon, name = str(config.env.options.get("id")).rpartition(":")
    if colon:  # Gymnasium imports that module, which registers the environment
        named["env"].append(f"{module}:")
    elif spec := getattr(sys.modules.get("gymnasium"), "registry", {}).get(name):
        named["env"] += filter(None, [spec.entry_point])
    return named


def _texts(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping | list | tuple):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _texts(f"{key}.{name}", inner)


def _file_digest(file: Path) -> str | None:
    with suppress(OSError):
        status = file.stat()
        return _read_digest(file.resolve(), status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    return None


@lru_cache(maxsize=64)  # the jobs of a sweep name the same recordings, which may be large
def _read_digest(file: Path, *state: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:DIGITS]
