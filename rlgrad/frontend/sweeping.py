"""What rlgrad's sweeper needs from Hydra: the sweep's settings, its overrides and its launcher."""

import itertools
import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from hydra.core.plugins import Plugins
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel, PositiveInt

from rlgrad.config.keys import choices, flatten
from rlgrad.config.parsing import validate
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, suggest
from rlgrad.frontend.arguments import is_swept, key_of, parse
from rlgrad.frontend.compose import left_to_fit, plain, to_config
from rlgrad.frontend.errors import plain_errors

SEARCH = "hydra/sweeper=optuna"
# For each choice of an engine: its module, and the extra that installs it.
_ENGINES = {
    "hydra/launcher=joblib": ("hydra_plugins.hydra_joblib_launcher", "joblib"),
    "hydra/launcher=submitit_local": ("hydra_plugins.hydra_submitit_launcher", "slurm"),
    "hydra/launcher=submitit_slurm": ("hydra_plugins.hydra_submitit_launcher", "slurm"),
    SEARCH: ("optuna", "optuna"),
}
# The keys from which `Config.fitted` chooses the batch.
_BATCH_INPUTS = {
    "env.num_envs",
    "train.total_steps",
    "train.total_episodes",
    "algo.episodes_per_update",
}


def prepare_engines(arguments: list[str]) -> list[str]:
    """Check the launcher and the sweeper that a command chooses, and add rlgrad's settings."""
    engines = [argument for argument in arguments if argument in _ENGINES]
    for engine in engines:
        module, extra = _ENGINES[engine]
        if not _is_installed(module):
            raise InputError(
                f'{engine} needs an extra. In rlgrad\'s clone: pip install ".[{extra}]"'
            )
        name = engine.partition("=")[2]
        if name in choices("hydra/engine"):  # Hydra takes overrides only in one unbroken stretch
            arguments.insert(arguments.index(engine), f"+hydra/engine=[{name}]")
    if SEARCH in engines and _is_installed("hydra_plugins.hydra_optuna_sweeper"):
        raise InputError(
            f"Hydra's own plug-in also claims {SEARCH}. Run: pip uninstall hydra-optuna-sweeper"
        )
    return engines


def _is_installed(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def count_values(override: str) -> int:
    """Count the values without listing them, which takes minutes for a long range."""
    parsed = parse(override)
    sweep: Any = parsed.value()
    if parsed.is_range_sweep():
        return max(0, math.ceil((sweep.stop - sweep.start) / (sweep.step or 1)))
    return len(sweep.list) if parsed.is_choice_sweep() else 1


def list_seeds(override: str) -> list[str]:
    parsed = parse(override)
    if not (parsed.is_choice_sweep() or parsed.is_range_sweep()):
        raise InputError(f"{override} should list the seeds, such as seed=0,1,2.")
    return [f"seed={seed}" for seed in parsed.sweep_string_iterator()]


class SearchSettings(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """`conf/hydra/sweeper/optuna.yaml` explains each key."""

    direction: Literal["maximize", "minimize"]
    n_trials: PositiveInt
    n_jobs: PositiveInt
    storage: str | None
    study_name: str | None
    sampler: Settings
    pruner: str | None
    pruners: dict[str, Settings]

    def make_sampler(self, trial: int) -> Any:
        """With a seed for each trial, a search that goes on does not repeat its first proposals."""
        settings = dict(self.sampler)
        if settings.get("seed") is not None:
            settings["seed"] = random.Random(f"{settings['seed']} {trial}").getrandbits(32)
        return _made(settings, "sampler")

    def make_pruner(self) -> Any:
        if self.pruner not in self.pruners:
            hint = suggest(self.pruner, self.pruners)
            raise InputError(f"hydra.sweeper.pruner: there is no '{self.pruner}'. {hint}")
        return _made(self.pruners[self.pruner], f"pruners.{self.pruner}")


def _made(settings: Settings, key: str) -> Any:
    try:
        return instantiate(settings)
    except InstantiationException as error:
        raise InputError(f"hydra.sweeper.{key}: {error.__cause__ or error}") from None


class Sweep:
    """A sweep that Hydra has composed. Its overrides keep each `${...}` as it was written."""

    def __init__(self, config: DictConfig, context: Any) -> None:
        self._config = config
        self._context = context
        self.folder = Path(config.hydra.sweep.dir)
        self.is_quiet = str(OmegaConf.select(config, "log.quiet")).lower() in ("true", "yes", "on")
        self.parallel_jobs: int | None = config.hydra.launcher.get("n_jobs")
        self.is_search = "n_trials" in config.hydra.sweeper

        settings = plain(config.hydra)
        params = settings["sweeper"].get("params") or {}
        given = [f"{key}={value}" for key, value in params.items()] + settings["overrides"]["task"]
        self.overrides: dict[str, str] = {key_of(override): override for override in given}
        self.swept = {key: text for key, text in self.overrides.items() if is_swept(text)}

    def search_settings(self) -> SearchSettings:
        values = plain(self._config.hydra.sweeper, resolve=True)
        del values["params"]
        return validate(SearchSettings, values, "hydra.sweeper")

    def grid(self) -> list[tuple[str, ...]]:
        """Every combination of the swept values, as overrides."""
        axes = []
        for override in self._parsed():
            if not override.is_discrete_sweep():
                raise InputError(
                    f"{override.input_line} needs hydra/sweeper=optuna. Add that, or list values."
                )
            key = override.get_key_element()
            axes.append([f"{key}={value}" for value in override.sweep_string_iterator()])
        return list(itertools.product(*axes))

    def search_space(self) -> dict[str, Any]:
        """An Optuna distribution for each swept key, which keeps its leading `+`."""
        return {override.get_key_element(): _distribution(override) for override in self._parsed()}

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        config = self._context.config_loader.load_sweep_config(self._config, list(overrides))
        return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])

    def keys(self, overrides: Sequence[str]) -> set[str]:
        return set(flatten(plain(self.compose(overrides))))

    def with_one_batch(self, jobs: Sequence[Sequence[str]]) -> list[list[str]]:
        """Each job's overrides, such that a preset's batch does not follow the swept values.

        A grid takes the smallest that any of its jobs would get, and a search that of a short run.
        """
        completed = [list(overrides) for overrides in jobs]
        if not self.swept.keys() & _BATCH_INPUTS:
            return completed
        sizes: dict[str, list[int]] = {"horizon": [], "minibatch_size": []}
        following = []
        for overrides in completed:
            config = self.compose(overrides)
            with suppress(InputError), plain_errors():  # a faulty config fails its own job
                keys = left_to_fit(plain(config))
                options = to_config(config, overrides).algo.options if keys else {}
                for key in keys:
                    sizes[key].append(options[key])
                    following.append((overrides, key))
        if self.is_search:
            sizes = {"horizon": [128], "minibatch_size": [256]}
        for overrides, key in following:
            if f"algo.{key}" not in self.overrides:
                overrides.append(f"algo.{key}={min(sizes[key])}")
        return completed

    def launcher(self, task: Any) -> Any:
        for name in ("hydra", "hydra_plugins"):  # they would list the jobs a second time
            logging.getLogger(name).setLevel(logging.WARNING)
        return Plugins.instance().instantiate_launcher(self._context, task, self._config)

    def launch(self, launcher: Any, jobs: Sequence[Sequence[str]], first_index: int) -> list[Any]:
        """What the task has returned for each job."""
        size = self._config.hydra.sweeper.get("max_batch_size") or -1
        if size < 0:
            size = max(1, len(jobs))
        results = []
        for start in range(0, len(jobs), size):
            results += launcher.launch(jobs[start : start + size], first_index + start)
        return [result.return_value for result in results]

    def record(self) -> None:
        """Write `multirun.yaml`, from which a report learns the command."""
        self.folder.mkdir(parents=True, exist_ok=True)
        OmegaConf.save(self._config, self.folder / "multirun.yaml")

    def _parsed(self) -> list[Override]:
        parser = OverridesParser.create(self._context.config_loader)
        return parser.parse_overrides(list(self.swept.values()))


def _distribution(override: Override) -> Any:
    from optuna import distributions  # here, since it is an extra

    sweep: Any = override.value()
    if override.is_interval_sweep():
        bounds = [sweep.start, sweep.end]
        options = {"log": "log" in sweep.tags}
    elif override.is_range_sweep() and not sweep.shuffle:
        bounds = [sweep.start, sweep.stop]
        options = {"step": sweep.step}
    else:
        values: Any = list(override.sweep_iterator(Transformer.encode))
        return distributions.CategoricalDistribution(values)
    is_integer = all(isinstance(number, int) for number in [*bounds, *options.values()])
    kind: Any = distributions.IntDistribution if is_integer else distributions.FloatDistribution
    try:
        return kind(*bounds, **options)
    except ValueError as error:
        raise InputError(f"{override.input_line} cannot be searched: {error}") from None


def job_index() -> int:
    """The index, within its sweep, of the job that Hydra is running."""
    return int(HydraConfig.get().job.num)


@contextmanager
def sweeper_replaced(run: Callable[[Sweep], None]) -> Iterator[None]:
    """Hydra builds sweepers only from its `hydra_plugins` package, so this stands in for that."""

    def build(*, config: DictConfig, hydra_context: Any, **_: Any) -> Any:
        choice = config.hydra.runtime.choices["hydra/sweeper"]
        sweep = Sweep(config, hydra_context)
        if choice != "basic" and not sweep.is_search:
            raise InputError(f"rlgrad cannot use hydra/sweeper={choice}. Use basic or optuna.")
        return SimpleNamespace(sweep=lambda arguments: run(sweep))

    attributes = vars(Plugins.instance())
    attributes["instantiate_sweeper"] = build
    try:
        yield
    finally:
        del attributes["instantiate_sweeper"]
