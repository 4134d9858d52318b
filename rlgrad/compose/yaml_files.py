"""Finding and reading YAML files, the bundled ones and the user's, however they were saved."""

import io
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf

from rlgrad.config.files import CONF, GROUPS, choices
from rlgrad.errors import InputError

_SUFFIXES = (".yaml", ".yml")


class File(NamedTuple):
    path: Path
    package: str  # where its keys go: "_global_" is the top, and "" the section of its group
    values: dict[str, Any]

    @property
    def is_bundled(self) -> bool:
        return self.path.is_relative_to(CONF)


def stem(name: str) -> str:
    return re.sub(r"\.ya?ml$", "", name)


def find(name: str, own_folder: Path | None) -> Path | None:
    """`name` is such as `algo/ppo`."""
    folders = [CONF, own_folder] if own_folder else [CONF]
    paths = (folder / f"{stem(name)}{suffix}" for folder in folders for suffix in _SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def all_choices(group: str, own_folder: Path | None) -> list[str]:
    files = (own_folder / group).glob("*") if own_folder else ()
    return [*choices(group), *(file.stem for file in files if file.suffix in _SUFFIXES)]


def read(name: str, own_folder: Path | None) -> File | None:
    """Hydra's own reader misses `.yml`, fails on UTF-16, and ignores a header after a BOM."""
    if (path := find(name, own_folder)) is None:
        return None
    text = ""
    try:
        content = path.read_bytes()
        text = content.decode(yaml.reader.Reader(content).encoding or "utf-8").lstrip("\ufeff")
        values = _parsed(text)
    except (OSError, yaml.YAMLError) as error:
        hint = " Replace its no-break spaces with plain ones." * ("\xa0" in text)
        raise InputError(f"{path} is no readable YAML: {_cause(error)}.{hint}") from None
    if not text.strip():
        raise InputError(f"{path} is empty. Was it saved?")
    if not isinstance(values, dict) or text.strip() in values:
        raise InputError(f"{path} should hold lines of KEY: VALUE.")
    header = re.match(r"(?:\s*#.*\n)*?\s*#\s*@package +(\S+)", text)
    is_whole = name.partition("/")[0] in ("config", "experiment", "preset")
    return File(path, header[1] if header else "_global_" if is_whole else "", values)


@cache
def _parsed(text: str) -> Any:
    return OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))


def _cause(error: Exception) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        return "it is in no encoding that YAML allows. Save it as UTF-8"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        hint = ". Indent with spaces" if "'\\t'" in str(error.problem) else ""
        return f"line {error.problem_mark.line + 1}: {error.problem}{hint}"
    return str(getattr(error, "strerror", None) or error)


def check_folder(folder: Path) -> None:
    """Of two files for one choice, Hydra would use one and say nothing."""
    if not folder.is_dir():
        raise InputError(f"--config-dir {folder}: there is no such folder.")
    groups = (*GROUPS, "preset", "search", "hydra")
    for file in (f for g in groups for f in (folder / g).rglob("*") if f.suffix in _SUFFIXES):
        used = find(file.relative_to(folder).as_posix(), folder)
        if used and used.read_bytes() != file.read_bytes():
            owner = "a file of rlgrad's" if used.is_relative_to(CONF) else used
            raise InputError(f"{file} would be ignored: {owner} has that name. Rename it.")
