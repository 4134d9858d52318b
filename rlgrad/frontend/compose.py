"""Having Hydra compose a command's config, or run the command, and checking what comes out."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.resolvers import oc

from rlgrad.config.components import Component, accepts, import_named
from rlgrad.config.keys import CONF, SCHEMA_FIELDS, bundled_values, declared_key, flatten, unflatten
from rlgrad.config.parsing import COMPONENTS, import_target, parse_config, redacting, validate
from rlgrad.config.references import read_variable, stored_form, typed_variables
from rlgrad.config.schema import FITTED, FROM_PYTHON, Config
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, unwritable_folder
from rlgrad.frontend.arguments import Command, key_of, typed_numbers
from rlgrad.frontend.coercion import coerce_values
from rlgrad.frontend.source import atari_fields, serving
from rlgrad.frontend.yaml_files import find
from rlgrad.system.redaction import Secrets
from rlgrad.system.text import write

_VARIABLE = re.compile(r"(?<!\\)\$\{\s*oc\.env\s*:")
_PLACEHOLDER = re.compile(r"RLGRAD_VARIABLE_([0-9a-f]+)_")


def composed(command: Command, origins: bool = False) -> DictConfig:
    """Have Hydra compose a command's config. With `origins`, each value names its source."""
    with (
        _own_hydra(lambda name: find(name, command.folder) is not None),
        serving(command.folder, command.facts, origins),
        hydra.initialize_config_dir(str(CONF), version_base="1.3"),
    ):
        return hydra.compose("config", command.choices if origins else command.arguments)


def origins(command: Command) -> dict[str, str]:
    """Return, for each key, the file or the argument that had the last word on it."""
    in_files = flatten(plain(composed(command, origins=True)))
    given = (argument for argument in command.arguments if argument not in command.choices)
    return in_files | {declared_key(key_of(o)): o.lstrip("+") for o in given}


def plain(config: DictConfig, resolve: bool = False) -> Settings:
    """Return a composed config as dicts and lists."""
    values: Any = OmegaConf.to_container(config, resolve=resolve)
    return dict(values)


def to_config(composed: DictConfig, overrides: Sequence[str], env: Any = None) -> Config:
    """Check what Hydra has composed of these overrides. `env` is an environment from Python."""
    masked = _masked(composed)
    secrets = Secrets()
    for name in typed_variables(masked):
        secrets.add(read_variable(name), f"${{oc.env:{name}}}")
    with redacting(secrets):
        return _to_config(composed, masked, overrides, env)


def _to_config(
    composed: DictConfig, masked: Settings, overrides: Sequence[str], env: Any
) -> Config:
    values = _coerced(composed, overrides, env)
    masked["seed"] = None  # it is stored, since no run can be resumed or repeated without it
    fitted = left_to_fit(values)
    for key in fitted:  # until the budget has been read and checked
        values["algo"][key] = masked["algo"][key] = 1
    values = stored_form(values, masked)
    try:
        config = _checked(values) if env is None else _with_python_env(values, env)
    except InputError as error:
        chosen = set(map(key_of, overrides))
        if "experiment" in chosen and chosen.intersection(COMPONENTS):
            error.add_note("If the experiment sets a key that your choice lacks, add '~GROUP.KEY'.")
        raise
    return config.fitted(fitted)


def left_to_fit(values: Settings) -> list[str]:
    """Return the algorithm's options whose values are left to rlgrad."""
    flat = flatten(values)
    return [key for key, word in FITTED.items() if flat.get(f"algo.{key}") == word]


def _masked(composed: DictConfig) -> Settings:
    """Return the values, with `${oc.env:NAME}` left wherever that variable's value would be."""
    _register_resolvers()
    unresolved = _substituted(plain(composed), _VARIABLE, "${rlgrad.placeholder:")
    values = plain(OmegaConf.create(unresolved), resolve=True)
    masked: Settings = _substituted(
        values, _PLACEHOLDER, lambda found: f"${{oc.env:{bytes.fromhex(found[1]).decode()}}}"
    )
    return masked


def _placeholder(name: str, *default: Any) -> Any:
    """Return a word for a variable that is set, which no other resolver can take for code."""
    if name not in os.environ:
        return oc.env(name, *default)
    return f"RLGRAD_VARIABLE_{name.encode().hex()}_"


def _substituted(value: Any, pattern: re.Pattern[str], replacement: Any) -> Any:
    if isinstance(value, dict):
        return {key: _substituted(item, pattern, replacement) for key, item in value.items()}
    if isinstance(value, list):
        return [_substituted(item, pattern, replacement) for item in value]
    return pattern.sub(replacement, value) if isinstance(value, str) else value


def _register_resolvers() -> None:
    """Add rlgrad's resolvers to OmegaConf, once. No resolver of anyone else's is replaced."""
    if not OmegaConf.has_resolver("rlgrad.placeholder"):
        OmegaConf.register_new_resolver("rlgrad.placeholder", _placeholder)
    if not OmegaConf.has_resolver("unique"):
        # This keeps apart the folders of runs that start in the same second.
        OmegaConf.register_new_resolver("unique", lambda: token_hex(3), use_cache=True)


def _coerced(composed: DictConfig, overrides: Sequence[str], env: Any) -> Settings:
    given_env = {"env._target_": env} if env else {}
    targets = flatten(plain(composed, resolve=True)) | given_env
    composed = composed.copy()
    for key, value in coerce_values(typed_numbers(overrides), targets).items():
        if isinstance(value, str):
            OmegaConf.update(composed, key, value)
    values = plain(composed, resolve=True)
    _drop_leftovers(values, set(map(key_of, overrides)))
    return values | unflatten(coerce_values(flatten(values), targets))


def _checked(values: Settings) -> Config:
    for key, value in flatten(values).items():
        if value == "???":
            raise InputError(f"{key} has no default. Add {key}=VALUE.")
    return parse_config(values)


def launch(command: Command, task: Callable[[DictConfig], None]) -> None:
    """Have Hydra run a task, as a program's entry point: it reads `sys.argv`."""
    has_started = False

    def start(config: DictConfig) -> None:
        nonlocal has_started
        has_started = True
        task(config)

    sys.argv[1:] = command.arguments
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors instead of printing them
    _register_resolvers()
    try:
        with serving(command.folder, command.facts):
            hydra.main(str(CONF), "config", version_base="1.3")(start)()
            sys.stdout.flush()
    except OSError as error:
        if has_started or isinstance(error, HydraException):
            raise
        # Before the job, Hydra makes its folder, or prints what --cfg asks for.
        if not isinstance(error, BrokenPipeError):
            raise unwritable_folder(error.filename, error) from None
        write("", sys.stdout)  # which drops what is left to print


def current_job() -> tuple[Path, list[str]]:
    """Return the folder of the job that Hydra is running, and the job's overrides."""
    job: Any = HydraConfig.get()
    folder = Path(job.runtime.output_dir)
    with suppress(ValueError):
        folder = folder.relative_to(Path.cwd())
    overrides = plain(job["overrides"])  # unresolved, or they would hold the secrets' values
    return folder, [*overrides["task"], *overrides["hydra"]]


def _drop_leftovers(values: Settings, given_keys: Collection[str]) -> None:
    """A new `_target_` is not handed the options of the one it replaces, unless it names them."""
    for group in COMPONENTS:
        section = values.get(group)
        bundled = [file.get("_target_") for file in bundled_values(group)]
        if not isinstance(section, dict) or section.get("_target_") in (None, *bundled):
            continue
        target = import_target(group, validate(Component, section, group))
        for key in _bundled_options(group, section):
            is_wanted = accepts(target, key) or f"{group}.{key}" in given_keys
            if section[key] == "???" or not is_wanted:
                del section[key]


def _bundled_options(group: str, section: Settings) -> list[str]:
    """The keys in a section that are options of one of rlgrad's own targets."""
    options = {f"{group}.{name}" for values in bundled_values(group) for name in values}
    options = options.union(atari_fields()).difference(SCHEMA_FIELDS, [f"{group}._target_"])
    return [name for name in section if f"{group}.{name}" in options]


def _with_python_env(values: Settings, env: Any) -> Config:
    """If `env` can be imported by name, the commands can open the run without any help."""
    from rlgrad.envs.factory import as_factory  # here, so that --help does not wait for Gymnasium

    name = getattr(env, "__qualname__", type(env).__qualname__)
    section = values["env"]
    for key in _bundled_options("env", section):
        del section[key]
    section["_target_"] = _importable_name(env)
    if section["_target_"] is not None:
        return parse_config(values)
    section |= {"_target_": FROM_PYTHON, "name": name}
    return parse_config(values).with_env(as_factory(env))


def _importable_name(env: Any) -> str | None:
    with suppress(AttributeError, ImportError, ValueError):
        name = f"{env.__module__}.{env.__qualname__}"
        if env.__module__ != "__main__" and import_named(name) is env:
            return name
    return None


@contextmanager
def _own_hydra(is_ours: Callable[[str], bool]) -> Iterator[None]:
    """Hydra allows one program in a process, so the caller's own is set aside meanwhile.

    So is any schema that it has stored under a name of ours, which Hydra would apply to our file.
    """

    def without_ours(nodes: dict[str, Any], group: str = "") -> dict[str, Any]:
        return {
            name: without_ours(node, f"{group}{name}/") if isinstance(node, dict) else node
            for name, node in nodes.items()
            if isinstance(node, dict) or not is_ours(group + name)
        }

    Plugins.instance()  # which stores the plug-ins' own schemas
    store = ConfigStore.instance()
    their_hydra = GlobalHydra.instance().hydra
    their_job = JobRuntime().get("name")
    their_version = VersionBase.instance().version_base
    GlobalHydra.instance().clear()
    stored = store.repo
    store.repo = without_ours(stored)
    try:
        yield
    finally:
        store.repo = stored
        GlobalHydra.instance().hydra = their_hydra
        JobRuntime().set("name", their_job)
        VersionBase.instance().version_base = their_version
