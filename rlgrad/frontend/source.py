"""What Hydra composes from: YAML files, the presets in them, and a plug-in that serves both."""

import io
import os
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

import yaml
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlgrad.config.keys import (
    CONF,
    GROUPS,
    SCHEMA_FIELDS,
    atari_fields,
    choices,
    defaults,
    flatten,
    unflatten,
)
from rlgrad.config.references import without_digests
from rlgrad.config.schema import BUDGET_KEYS
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, for_command_or_python, temporarily_set

_SUFFIXES = (".yaml", ".yml")
_MAX_LEVELS = 30  # of nested values, and of files that include each other
_MAX_VALUES = 100_000  # with each alias written out


class File(NamedTuple):
    path: Path
    package: str  # where its keys go: "_global_" is the top, and "" the section of its group
    values: Settings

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
    presets = bundled_presets() if group == "preset" else ()
    return [*choices(group), *presets, *(file.stem for file in files if file.suffix in _SUFFIXES)]


def read(name: str, own_folder: Path | None) -> File | None:
    """Hydra's own reader misses `.yml`, fails on UTF-16, and ignores a header after a BOM."""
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
    """A file, and then those that its `defaults` include, nearest first.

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
    """Of two files for one choice, Hydra would use one and say nothing."""
    if not folder.is_dir():
        given = for_command_or_python(f"--config-dir {folder}", f"config_dir={folder}")
        raise InputError(f"{given}: there is no such folder.")
    groups = (*GROUPS, "preset", "search", "hydra")
    for file in (f for g in groups for f in (folder / g).rglob("*") if f.suffix in _SUFFIXES):
        used = find(file.relative_to(folder).as_posix(), folder)
        if used and used.read_bytes() != file.read_bytes():
            owner = "a file of rlgrad's" if used.is_relative_to(CONF) else used
            raise InputError(f"{file} would be ignored: {owner} has that name. Rename it.")


# With any of these, the user has said when the run should end.
OWN_BUDGET_KEYS = (*BUDGET_KEYS, "train.stop_when_solved")
Layer = tuple[str, Settings]  # where some values come from, and the values
Section = tuple[Layer, dict[str, list[str]]]  # with the choices that it is for


@cache
def bundled_presets() -> dict[str, list[Section]]:
    """By name. `ppo_pong` is every section of `ppo.yaml` whose heading names env=pong."""
    presets: dict[str, list[Section]] = {"auto": [], "none": []}
    for algo in choices("presets"):
        file = read(f"presets/{algo}", None)
        for heading, values in file.values.items() if file else ():
            pairs = (condition.split("=") for condition in heading.split())
            conditions = {group: names.split(",") for group, names in pairs}
            layer = f"conf/presets/{algo}.yaml, {heading}", values
            for env in conditions.pop("env"):
                presets.setdefault(f"{algo}_{env}", []).append((layer, conditions))
    return presets


def tuned_values(chosen: Mapping[str, str], folder: Path | None, has_budget: bool) -> list[Layer]:
    """For one choice of each group. They leave alone what the user's files among those set."""
    lines = {group: _ancestors(group, name, folder) for group, name in chosen.items()}
    includes = []  # the user's own presets, as entries of a defaults list
    if chosen["preset"] == "auto":  # the nearest algorithm and environment with a preset decide
        names = (f"{algo}_{env}" for algo in lines["algo"] for env in lines["env"])
        found = (n for n in names if n in bundled_presets() or find(f"preset/{n}", folder))
        preset = next(found, "none")
        includes.append(f"preset/{preset}")
        lines["preset"] = _ancestors("preset", preset, folder)
    base = next((name for name in lines["preset"] if name in bundled_presets()), "none")
    includes.append(f"preset/{base}/{chosen['network']}")
    own_keys = {
        key
        for group, line in lines.items()
        for file in line.values()
        if file and not file.is_bundled
        for key in flatten(file.values if file.package == "_global_" else {group: file.values})
    }
    # A file of the user's stands for the first bundled one that it builds on.
    facts = {g: next((n for n in line if n in choices(g)), None) for g, line in lines.items()}
    facts["budget"] = "set" if has_budget or own_keys & {*OWN_BUDGET_KEYS, "hydra.mode"} else "open"
    layers = [
        (origin, unflatten({k: v for k, v in flatten(values).items() if k not in own_keys}))
        for (origin, values), conditions in bundled_presets()[base]
        if all(facts[group] in names for group, names in conditions.items())
    ]
    entries = [f"/{name}@_global_" for name in includes if find(name, folder)]
    return [*layers, ("", {"defaults": ["_self_", *entries]})]


def _ancestors(group: str, name: str, folder: Path | None) -> dict[str, File | None]:
    """A choice, and then those of its own group that it builds on."""
    files = lineage(f"{group}/{name}", folder).items()
    return {path.partition("/")[2]: file for path, file in files if path.startswith(f"{group}/")}


_address: ContextVar[str | None] = ContextVar("source_address", default=None)


def serving(folder: Path | None, has_budget: bool, origins: bool = False) -> Any:
    """Around Hydra's start. With `origins`, each value is replaced by where it comes from."""
    Plugins.instance().register(RlgradSource)
    Plugins.instance().register(_SearchPath)
    # A sweep's workers build the source again from its address, so that holds all it knows.
    folder = folder and folder.absolute()
    settings = {"folder": folder, "has_budget": has_budget, "origins": origins}
    return temporarily_set(
        _address, "rlgrad://" + urlencode({k: v for k, v in settings.items() if v})
    )


class _SearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if address := _address.get():  # any other use of Hydra in this process is left alone
            search_path.prepend("rlgrad", address, SearchPathQuery(provider="main"))


class RlgradSource(ConfigSource):
    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        self._settings = dict(parse_qsl(self.path))
        self._folder = Path(self._settings["folder"]) if "folder" in self._settings else None

    def load_config(self, config_path: str) -> ConfigResult:
        lineage(stem(config_path), self._folder)  # which refuses a circle
        package, layers = self._layers(stem(config_path))
        if "origins" in self._settings and not config_path.startswith("hydra/"):
            layers = [(origin, _named(values, origin, package)) for origin, values in layers]
        config = OmegaConf.merge({}, *(values for _, values in layers))
        return ConfigResult(self.provider, self.full_path(), config, {"package": package or None})

    def _layers(self, name: str) -> tuple[str, list[Layer]]:
        if name.startswith("tuned/"):  # as `conf/config.yaml` spells it
            chosen = dict(pair.split("=", 1) for pair in name.removeprefix("tuned/").split("|"))
            return "_global_", tuned_values(chosen, self._folder, "has_budget" in self._settings)
        if (file := read(name, self._folder)) is None:
            return "_global_", []  # a bundled preset, whose values come through `tuned`
        origin = f"conf/{name}.yaml" if file.is_bundled else str(file.path)
        layers = [(origin, file.values)]
        if name == "config":
            declared = defaults(SCHEMA_FIELDS)
            layers.insert(0, ("rlgrad/config/schema.py", unflatten(declared)))
        if name == "env/atari":
            declared = defaults(atari_fields())
            layers.insert(0, ("rlgrad/envs/atari/game.py", unflatten(declared)["env"]))
        return file.package, layers

    def is_config(self, config_path: str) -> bool:
        group, _, name = stem(config_path).partition("/")
        is_made_up = group == "tuned" or (group == "preset" and name in bundled_presets())
        return is_made_up or find(config_path, self._folder) is not None

    def is_group(self, config_path: str) -> bool:
        is_own = self._folder is not None and (self._folder / config_path).is_dir()
        return is_own or config_path in ("preset", "tuned")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return [] if results_filter == ObjectType.GROUP else all_choices(config_path, self._folder)

    def available(self) -> bool:
        return True

    @staticmethod
    def scheme() -> str:
        return "rlgrad"


def _named(values: Settings, origin: str, package: str) -> Settings:
    for_hydra = {key: values[key] for key in ("defaults", "hydra") if key in values}
    keys = flatten(values) if package == "_global_" else values
    return unflatten(dict.fromkeys(keys, origin)) | for_hydra
