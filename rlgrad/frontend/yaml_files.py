"""Finding and reading YAML files: rlgrad's own, and those in the user's config folder."""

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

from rlgrad.config.keys import CONF, GROUPS
from rlgrad.config.references import without_digests
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, for_command_or_python

SUFFIXES = (".yaml", ".yml")
_MAX_LEVELS = 30  # of nested values, and of files that include each other
_MAX_VALUES = 100_000  # with each alias written out


class File(NamedTuple):
    """A YAML file that has been read."""

    path: Path
    package: str  # where its keys go: "_global_" is the top, and "" the section of its group
    values: Settings

    @property
    def is_bundled(self) -> bool:
        """Whether it is one of rlgrad's own."""
        return self.path.is_relative_to(CONF)


def stem(name: str) -> str:
    """Return a file's name without `.yaml` or `.yml`."""
    return re.sub(r"\.ya?ml$", "", name)


def find(name: str, own_folder: Path | None) -> Path | None:
    """Return the file for a name such as `algo/ppo`, or None."""
    folders = [CONF, own_folder] if own_folder else [CONF]
    paths = (folder / f"{stem(name)}{suffix}" for folder in folders for suffix in SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def read(name: str, own_folder: Path | None) -> File | None:
    """Read the file for a name, or return None if there is none.

    Hydra's own reader misses `.yml`, fails on UTF-16, and ignores a header after a BOM.
    """
    path = find(name, own_folder)
    if path is None:
        return None
    try:
        content = path.read_bytes()
        text = content.decode(yaml.reader.Reader(content).encoding or "utf-8").lstrip("\ufeff")
        values = _parsed(text)
    except (OSError, yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise InputError(f"{path} is no readable YAML: {_cause(error)}.") from None
    if not text.strip():
        raise InputError(f"{path} is empty. Was it saved?")
    if not isinstance(values, dict) or text.strip() in values:
        raise InputError(f"{path} should hold lines of KEY: VALUE.")
    if header := re.match(r"(?:\s*#.*\n)*?\s*#\s*@package +(\S+)", text):
        return File(path, header[1], values)
    is_global = name.partition("/")[0] in ("config", "experiment", "preset")
    return File(path, "_global_" if is_global else "", values)


@cache
def _parsed(text: str) -> Any:
    _check_size(text)
    values: Any = OmegaConf.to_container(OmegaConf.load(io.StringIO(without_digests(text))))
    with suppress(KeyError, TypeError, AttributeError):
        for section in values["hydra"].values():  # Hydra would make a folder named ~
            if isinstance(section, dict) and "dir" in section:
                section["dir"] = os.path.expanduser(section["dir"])
    return values


def _check_size(text: str) -> None:
    """OmegaConf writes out each alias, which could take hours."""
    nodes = [yaml.compose(text, yaml.SafeLoader)]
    count = 0
    for _ in range(_MAX_LEVELS):
        parents = nodes
        nodes = []
        for parent in parents:
            if isinstance(parent, yaml.CollectionNode):  # a mapping holds pairs of key and value
                nodes += [item[1] if isinstance(item, tuple) else item for item in parent.value]
        count += len(nodes)
        if count > _MAX_VALUES:
            raise yaml.YAMLError(f"it holds over {_MAX_VALUES:,} values")
    if nodes:
        raise RecursionError


def lineage(
    name: str, own_folder: Path | None, chain: tuple[str, ...] = ()
) -> dict[str, File | None]:
    """Return a file, and then those that its `defaults` include, nearest first.

    It refuses a circle, which Hydra would follow until Python's stack is full.
    """
    file = read(name, own_folder)
    found = {name: file}
    if file is None or name == "config":
        return found
    if name in chain or len(chain) > _MAX_LEVELS:
        raise InputError(
            f"{file.path} includes itself or lies too deep, by the defaults of {chain[-1]}. "
            "Remove that entry."
        )
    entries = file.values.get("defaults")
    for entry in reversed(entries) if isinstance(entries, list) else ():
        if isinstance(entry, dict):  # such as {optional /algo@_here_: ppo}
            pairs = ((str(key).partition("@")[0], value) for key, value in entry.items())
            entry = "".join(f"{k.split()[-1]}/{v}" for k, v in pairs if "override " not in k)
        included = posixpath.join("/", posixpath.dirname(name), stem(str(entry).partition("@")[0]))
        found |= lineage(included.lstrip("/"), own_folder, (*chain, name))
    return found


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"it contains itself, or nests over {_MAX_LEVELS} levels deep"
    if isinstance(error, yaml.reader.ReaderError):
        return "it is in no encoding that YAML allows. Save it as UTF-8"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        line = error.problem_mark.line + 1
        return f"line {line}: {error.problem}. Indent with spaces, not tabs or no-break spaces"
    return str(error).partition("\n")[0]


def check_folder(folder: Path) -> None:
    """Refuse a config folder with two files for one choice, of which Hydra would ignore one."""
    if not folder.is_dir():
        given = for_command_or_python(f"--config-dir {folder}", f"config_dir={folder}")
        raise InputError(f"{given}: there is no such folder.")
    groups = (*GROUPS, "preset", "search", "hydra")
    for file in (f for g in groups for f in (folder / g).rglob("*") if f.suffix in SUFFIXES):
        used = find(file.relative_to(folder).as_posix(), folder)
        if used and used.read_bytes() != file.read_bytes():
            owner = "a file of rlgrad's" if used.is_relative_to(CONF) else used
            raise InputError(f"{file} would be ignored: {owner} has that name. Rename it.")
