"""Having Hydra compose a sweep: its own settings, and the config of each job."""

import random
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf, read_write
from pydantic import BaseModel, PositiveInt

from rlgrad.config.keys import CONF, flatten
from rlgrad.config.parsing import COMPONENTS, validate
from rlgrad.config.schema import Config
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, suggest
from rlgrad.frontend.arguments import Command, parse, read_command
from rlgrad.frontend.compose import left_to_fit, origins, plain, to_config
from rlgrad.frontend.errors import plain_errors
from rlgrad.frontend.source import serving
from rlgrad.frontend.sweep_values import SEARCH

SLURM_SETTINGS = "hydra/engine=submitit_slurm"
LOCAL_LAUNCHERS = ("basic", "joblib", "local")
SUBMITIT_LAUNCHERS = ("submitit_local", "submitit_slurm")
# For each choice that needs an extra: its module, and the name of the extra.
_EXTRAS = {
    "hydra/launcher=submitit_local": ("hydra_plugins.hydra_submitit_launcher", "slurm"),
    "hydra/launcher=submitit_slurm": ("hydra_plugins.hydra_submitit_launcher", "slurm"),
    SEARCH: ("optuna", "optuna"),
}


def check_installed(choices: Sequence[str]) -> None:
    """Raise `InputError` if a launcher or a sweeper among these overrides lacks its extra."""
    for choice in filter(_EXTRAS.__contains__, choices):
        module, extra = _EXTRAS[choice]
        if not _is_installed(module):
            raise InputError(
                f'{choice} needs an extra. In rlgrad\'s clone: pip install ".[{extra}]"'
            )
    if SEARCH in choices and _is_installed("hydra_plugins.hydra_optuna_sweeper"):
        raise InputError(
            f"Hydra's own plug-in also claims {SEARCH}. Run: pip uninstall hydra-optuna-sweeper"
        )


def with_launcher_settings(arguments: Sequence[str]) -> list[str]:
    """Return the arguments with rlgrad's settings for Slurm, or for a pool with no plug-in."""
    arguments = list(arguments)
    joblib = "hydra/launcher=joblib"
    if joblib in arguments and not _is_installed("hydra_plugins.hydra_joblib_launcher"):
        arguments[arguments.index(joblib)] = "hydra/launcher=local"
    if "hydra/launcher=submitit_slurm" in arguments:  # Hydra needs the overrides side by side
        arguments.insert(arguments.index("hydra/launcher=submitit_slurm"), SLURM_SETTINGS)
    may_add = "hydra.launcher.n_jobs", "hydra.launcher.batch_size"
    return [f"++{a}" if a.partition("=")[0] in may_add else a for a in arguments]


def _is_installed(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def is_option(override: str) -> bool:
    """Tell whether an override sets a key that some choices of its group may lack."""
    section, dot, _ = override.partition("=")[0].partition(".")
    return section in COMPONENTS and bool(dot)


class SearchSettings(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """The keys under `hydra.sweeper`, which `conf/hydra/sweeper/optuna.yaml` explains."""

    direction: Literal["maximize", "minimize"]
    n_trials: PositiveInt
    n_jobs: PositiveInt | None
    storage: str | None
    study_name: str | None
    sampler: Settings
    pruner: str | None
    pruners: dict[str, Settings]

    def make_sampler(self, trial: int) -> Any:
        """Return one trial's sampler. Its own seed keeps a search from repeating its proposals."""
        settings = dict(self.sampler)
        if settings.get("seed") is not None:
            settings["seed"] = random.Random(f"{settings['seed']} {trial}").getrandbits(32)
        return _instantiate(settings, "sampler")

    def make_pruner(self) -> Any:
        """Return the Optuna pruner that `pruner` names."""
        if self.pruner not in self.pruners:
            hint = suggest(self.pruner, self.pruners)
            raise InputError(f"hydra.sweeper.pruner: there is no '{self.pruner}'. {hint}")
        return _instantiate(self.pruners[self.pruner], f"pruners.{self.pruner}")


def _instantiate(settings: Settings, key: str) -> Any:
    try:
        return instantiate(settings)
    except InstantiationException as error:
        raise InputError(f"hydra.sweeper.{key}: {error.__cause__ or error}") from None


class SweepSettings(NamedTuple):
    """What a command and its files say under `hydra`."""

    folder: Path
    params: list[str]  # the overrides under `hydra.sweeper.params`
    names_jobs: bool  # the user has set `hydra.sweep.subdir`
    launcher: str
    launcher_options: Settings
    max_jobs: int | None  # at once, by `hydra.sweeper.max_batch_size`
    variables: dict[str, str]  # for each job's environment
    search: SearchSettings | None


class Composer:
    """Composes the configs of one command. Only `config` imports the user's code."""

    def __init__(self, command: Command, config_name: str = "config") -> None:
        self._command = command
        self._loaders: dict[frozenset[str], ConfigLoader] = {}
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._configs: dict[tuple[str, ...], tuple[Config, list[str]]] = {}
        self._derived: dict[tuple[str, ...], Settings] = {}
        self._origins: dict[tuple[str, ...], dict[str, str]] = {}
        # This keeps apart the folders of sweeps that start in the same second.
        OmegaConf.register_new_resolver(
            "unique", lambda: secrets.token_hex(3), use_cache=True, replace=True
        )
        # The default choice of a swept group may lack an option. Each job checks its own.
        lenient = [f"++{a}" if is_option(a) else a for a in command.arguments]
        with self._plain_errors(command.arguments):
            loader = self._loader(command.arguments)
            self._sweep = loader.load_configuration(config_name, lenient, RunMode.MULTIRUN)

    def is_multirun(self) -> bool:
        """Tell whether a file has set `hydra.mode` to that."""
        return bool(self._sweep.hydra.mode == RunMode.MULTIRUN)

    def settings(self) -> SweepSettings:
        """Return the sweep's own settings. Raises `InputError` if they cannot be used."""
        node = self._sweep.hydra
        launcher = node.runtime.choices["hydra/launcher"]
        sweeper = node.runtime.choices["hydra/sweeper"]
        with self._plain_errors(self._command.arguments), _as_current(self._sweep):
            params = plain(node.sweeper).get("params") or {}
            search = None
            if "n_trials" in node.sweeper:
                keys = _keys(node.sweeper, but="params")
                values = {key: _plain_value(node.sweeper[key]) for key in keys}
                search = validate(SearchSettings, values, "hydra.sweeper")
            elif sweeper != "basic":
                raise InputError(f"rlgrad cannot use hydra/sweeper={sweeper}. Use basic or optuna.")
            limit = node.sweeper.get("max_batch_size")
            return SweepSettings(
                folder=Path(node.sweep.dir),
                params=[f"{key}={value}" for key, value in params.items()],
                names_jobs=bool(plain(node.sweep)["subdir"]),
                launcher=launcher,
                launcher_options=plain(node.launcher, resolve=True),
                max_jobs=limit if isinstance(limit, int) and limit > 0 else None,
                variables=plain(node.job.env_set, resolve=True),
                search=search,
            )

    def keys(self, overrides: Sequence[str]) -> set[str]:
        """Return the keys that a job with the choices among these overrides has."""
        return set(_values(self._compose(self._choices(overrides))))

    def choices(self, overrides: Sequence[str]) -> dict[str, str]:
        """Return the file that each group has in a job with these overrides."""
        composed = self._composed.get(_without_seed(overrides))
        return chosen_files(composed or self._compose(self._choices(overrides)))

    def origins(self, overrides: Sequence[str]) -> dict[str, str]:
        """Return the file that has the last word on each key, before other overrides apply."""
        chosen = self._choices(overrides)
        if chosen not in self._origins:
            with self._plain_errors(chosen):
                self._origins[chosen] = origins(Command([*chosen, "-m"], self._command.folder))
        return self._origins[chosen]

    def folder_name(self, overrides: Sequence[str], number: int) -> str:
        """Return a job's `hydra.sweep.subdir`."""
        job = self._compose(tuple(overrides))
        with self._plain_errors(overrides), _as_current(job, number):
            return str(job.hydra.sweep.subdir)

    def check(self, overrides: Sequence[str]) -> None:
        """Raise `InputError` if Hydra cannot apply these overrides, which spoils the sweep."""
        self._compose(_without_seed(overrides))

    def config(self, overrides: Sequence[str], number: int, run: Path) -> tuple[Config, list[str]]:
        """Return a job's checked config, and the options in it that were fitted to the batch."""
        setting = _without_seed(overrides)
        seeds = [parse(override).value() for override in overrides if override not in setting]
        derived = str(list(self._derived_values(setting).values()))
        is_plain_seed = len(seeds) == 1 and type(seeds[0]) is int and seeds[0] >= 0
        if not is_plain_seed or "seed" in derived or "${hydra:" in derived:
            job = self._compose(tuple(overrides))
            with _as_current(job, number, run):
                return _checked(job, overrides)
        if setting not in self._configs:  # composing is slow, so the seeds share it
            self._configs[setting] = _checked(self._compose(setting), setting)
        config, fitted = self._configs[setting]
        return config.changed(seed=seeds[0]), fitted

    def derived_keys(self, overrides: Sequence[str]) -> set[str]:
        """Return the keys whose values follow from other keys or from the environment."""
        return set(self._derived_values(_without_seed(overrides)))

    def _derived_values(self, setting: tuple[str, ...]) -> Settings:
        if setting not in self._derived:
            values = _values(self._compose(setting))
            self._derived[setting] = {k: v for k, v in values.items() if "${" in str(v)}
        return self._derived[setting]

    def _choices(self, overrides: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._command._replace(arguments=self._spelled_out(overrides)).choices)

    def _spelled_out(self, overrides: Sequence[str]) -> list[str]:
        """A list of environments may mix files with ids, which only each job can spell out."""
        own = [f"--config-dir={self._command.folder}"] if self._command.folder else []
        spelled = []
        for text in overrides:
            is_env = text.startswith("env=") and "'" not in text  # only a file's name is quoted
            spelled += read_command([*own, text]).arguments if is_env else [text]
        return spelled

    def _loader(self, overrides: Sequence[str]) -> ConfigLoader:
        """A job's presets follow from its own overrides, whatever the other jobs set."""
        facts = Command([*overrides, "-m"], self._command.folder).facts
        if facts not in self._loaders:
            with (
                serving(self._command.folder, facts),
                hydra.initialize_config_dir(str(CONF), "rlgrad", version_base="1.3"),
            ):
                self._loaders[facts] = GlobalHydra.instance().config_loader()
        return self._loaders[facts]

    def _compose(self, overrides: tuple[str, ...]) -> DictConfig:
        if overrides not in self._composed:
            with self._plain_errors(overrides):
                self._composed[overrides] = self._loader(overrides).load_sweep_config(
                    self._sweep, self._spelled_out(overrides)
                )
        return self._composed[overrides]

    def _plain_errors(self, overrides: Sequence[str]) -> Any:
        return plain_errors(Command([*overrides, "-m"], self._command.folder))


def chosen_files(config: DictConfig | None = None) -> dict[str, str]:
    """Return each group's choice in a composed config, or else in the job that Hydra is running."""
    choices = (HydraConfig.get() if config is None else config.hydra).runtime.choices
    return {
        str(group): str(name)
        for group, name in sorted(choices.items())
        if name is not None and not str(group).startswith(("hydra", "tuned", "search"))
    }


def _without_seed(overrides: Sequence[str]) -> tuple[str, ...]:
    return tuple(override for override in overrides if not override.startswith("seed="))


def _keys(config: DictConfig, but: str) -> list[str]:
    return [str(key) for key in config if key != but]


def _values(job: DictConfig) -> Settings:
    return {
        key: value for key, value in flatten(plain(job)).items() if not key.startswith("hydra.")
    }


def _checked(job: DictConfig, overrides: Sequence[str]) -> tuple[Config, list[str]]:
    values = OmegaConf.masked_copy(job, _keys(job, but="hydra"))
    OmegaConf.copy_cache(job, values)  # which holds the time that the sweep began
    with plain_errors():
        return to_config(values, overrides), left_to_fit(plain(values))


def _plain_value(value: Any) -> Any:
    return plain(value, resolve=True) if isinstance(value, DictConfig) else value


@contextmanager
def _as_current(job: DictConfig, number: int = 0, run: Path | None = None) -> Iterator[None]:
    """Let `${hydra:...}` and `${hydra.job.num}` see this job."""
    current = HydraConfig.instance()
    before = current.cfg
    with read_write(job.hydra):
        job.hydra.job.num = number
        job.hydra.job.id = str(number)
        if run:
            job.hydra.runtime.output_dir = str(run.absolute())
    current.set_config(job)
    try:
        yield
    finally:
        current.cfg = before
