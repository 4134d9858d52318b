"""A sweep that Hydra has begun, in the terms that rlgrad's own launcher needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf

from rlgrad.config.hydra.compose import plain
from rlgrad.config.keys import flatten


class Sweep:
    def __init__(self, config: DictConfig, loader: Any) -> None:
        self._config, self._loader = config, loader
        self.folder = Path(config.hydra.sweep.dir)
        self.is_search = "optuna" in config.hydra.sweeper._target_
        settings = plain(config.hydra)  # with each ${...} as it was written
        in_file = [f"{k}={value}" for k, value in (settings["sweeper"].get("params") or {}).items()]
        self.overrides: list[str] = [*in_file, *settings["overrides"]["task"]]
        self.is_quiet = str(OmegaConf.select(config, "log.quiet")).lower() in ("true", "yes", "on")
        self.parallel_jobs: int | None = config.hydra.launcher.get("n_jobs")

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        config = self._loader.load_sweep_config(self._config, list(overrides))
        return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])

    def keys(self, overrides: Sequence[str]) -> set[str]:
        return set(flatten(plain(self.compose(overrides))))


def trial_result(score: float) -> JobReturn:
    return JobReturn(status=JobStatus.COMPLETED, _return_value=score)
