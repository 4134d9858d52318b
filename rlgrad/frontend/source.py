"""The plug-in that serves Hydra the schema's defaults, the YAML files and the presets."""

from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from rlgrad.config.components import options_schema
from rlgrad.config.keys import (
    SCHEMA_FIELDS,
    Fields,
    defaults,
    fields_of,
    flatten,
    unflatten,
)
from rlgrad.config.types import Settings
from rlgrad.errors import temporarily_set
from rlgrad.frontend.presets import Layer, all_choices, bundled_presets, tuned_values
from rlgrad.frontend.yaml_files import find, lineage, read, stem

_address: ContextVar[str | None] = ContextVar("source_address", default=None)


def serving(folder: Path | None, facts: frozenset[str], origins: bool = False) -> Any:
    """Return a context in which Hydra composes from rlgrad's source.

    With `origins`, each value is replaced by where it comes from.
    """
    Plugins.instance().register(RlgradSource)
    Plugins.instance().register(_SearchPath)
    # A sweep's workers build the source again from its address, so that holds all it knows.
    folder = folder and folder.absolute()
    settings = {"folder": folder, "facts": " ".join(sorted(facts)), "origins": origins}
    return temporarily_set(
        _address, "rlgrad://" + urlencode({k: v for k, v in settings.items() if v})
    )


class _SearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if address := _address.get():  # any other use of Hydra in this process is left alone
            search_path.prepend("rlgrad", address, SearchPathQuery(provider="main"))


class RlgradSource(ConfigSource):
    """Hydra's way to the bundled files, the user's files and the presets."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        self._settings = dict(parse_qsl(self.path))
        self._folder = Path(self._settings["folder"]) if "folder" in self._settings else None

    def load_config(self, config_path: str) -> ConfigResult:
        """Return a file's values, over any defaults that the code declares."""
        lineage(stem(config_path), self._folder)  # which refuses a circle
        package, layers = self._layers(stem(config_path))
        if "origins" in self._settings and not config_path.startswith("hydra/"):
            layers = [(origin, _named(values, origin, package)) for origin, values in layers]
        config = OmegaConf.merge({}, *(values for _, values in layers))
        return ConfigResult(self.provider, self.full_path(), config, {"package": package or None})

    def _layers(self, name: str) -> tuple[str, list[Layer]]:
        if name.startswith("tuned/"):  # as `conf/config.yaml` spells it
            chosen = dict(pair.split("=", 1) for pair in name.removeprefix("tuned/").split("|"))
            facts = frozenset(self._settings.get("facts", "").split())
            return "_global_", tuned_values(chosen, self._folder, facts)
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
        """Return whether a name is that of a file or a preset."""
        group, _, name = stem(config_path).partition("/")
        is_made_up = group == "tuned" or (group == "preset" and name in bundled_presets())
        return is_made_up or find(config_path, self._folder) is not None

    def is_group(self, config_path: str) -> bool:
        """Return whether a name is a group that Hydra would not find in `conf/`."""
        is_own = self._folder is not None and (self._folder / config_path).is_dir()
        return is_own or config_path in ("preset", "tuned")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        """Return a group's choices."""
        return [] if results_filter == ObjectType.GROUP else all_choices(config_path, self._folder)

    def available(self) -> bool:
        """Return True, since the bundled files are always there."""
        return True

    @staticmethod
    def scheme() -> str:
        """Return the scheme of this source's address."""
        return "rlgrad"


def _named(values: Settings, origin: str, package: str) -> Settings:
    for_hydra = {key: values[key] for key in ("defaults", "hydra") if key in values}
    keys = flatten(values) if package == "_global_" else values
    return unflatten(dict.fromkeys(keys, origin)) | for_hydra


@cache
def atari_fields() -> Fields:
    """Return the options in `Atari`'s signature, which works without a config too."""
    from rlgrad.envs.atari import Atari  # here, so that --help does not wait for Gymnasium

    fields = fields_of(options_schema(Atari, 0), "env.")
    return {key: field for key, field in fields.items() if key != "env.render_mode"}
