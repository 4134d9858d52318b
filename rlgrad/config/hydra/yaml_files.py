"""Finding and reading YAML files, the bundled ones and the user's, however they were saved."""

import io
import os
import posixpath
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlgrad.config.keys import CONF, GROUPS, choices
from rlgrad.errors import InputError, either

_SUFFIXES = (".yaml", ".yml")
_MOST_LEVELS = 30  # of nested values, and of files that include each other
_MOST_VALUES = 100_000  # with each alias written out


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
    except (OSError, yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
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
    _check_size(text)
    values: Any = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    with suppress(KeyError, TypeError, AttributeError):
        for section in values["hydra"].values():  # Hydra would make a folder named ~
            if isinstance(section, dict) and "dir" in section:
                section["dir"] = os.path.expanduser(section["dir"])
    return values


def _check_size(text: str) -> None:
    level, count = [yaml.compose(text, yaml.SafeLoader)], 0
    for _ in range(_MOST_LEVELS):
        level = [inner for node in level for inner in _children(node)]
        if (count := count + len(level)) > _MOST_VALUES:
            raise yaml.YAMLError(f"it holds over {_MOST_VALUES:,} values")
    if level:
        raise RecursionError


def _children(node: yaml.Node | None) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def check_includes(name: str, own_folder: Path | None, chain: tuple[Path, ...] = ()) -> None:
    """Hydra follows a circle of `defaults` until Python's stack is full."""
    if (file := read(name, own_folder)) is None or file.is_bundled:
        return
    if file.path in chain or len(chain) > _MOST_LEVELS:
        fault = "includes itself" if file.path in chain else "is included too deeply"
        raise InputError(f"{file.path} {fault}, by the defaults of {chain[-1]}. Remove that entry.")
    entries = file.values.get("defaults")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict):  # such as {optional /algo@_here_: ppo}
            pairs = ((str(key).partition("@")[0], value) for key, value in entry.items())
            entry = "".join(f"{k.split()[-1]}/{v}" for k, v in pairs if "override " not in k)
        included = posixpath.join("/", posixpath.dirname(name), str(entry).partition("@")[0])
        check_includes(included.lstrip("/"), own_folder, (*chain, file.path))


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"it contains itself, or nests over {_MOST_LEVELS} levels deep"
    if isinstance(error, yaml.reader.ReaderError):
        return "it is in no encoding that YAML allows. Save it as UTF-8"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        hint = ". Indent with spaces" if "'\\t'" in str(error.problem) else ""
        return f"line {error.problem_mark.line + 1}: {error.problem}{hint}"
    return str(getattr(error, "strerror", None) or error).partition("\n")[0]


def check_folder(folder: Path) -> None:
    """Of two files for one choice, Hydra would use one and say nothing."""
    if not folder.is_dir():
        given = either(f"--config-dir {folder}", f"config_dir={folder}")
        raise InputError(f"{given}: there is no such folder.")
    groups = (*GROUPS, "preset", "search", "hydra")
    for file in (f for g in groups for f in (folder / g).rglob("*") if f.suffix in _SUFFIXES):
        used = find(file.relative_to(folder).as_posix(), folder)
        if used and used.read_bytes() != file.read_bytes():
            owner = "a file of rlgrad's" if used.is_relative_to(CONF) else used
            raise InputError(f"{file} would be ignored: {owner} has that name. Rename it.")
