"""The evaluation's environment: that of training, with what `eval.env` changes."""

from collections.abc import Mapping
from typing import Any

from rlgrad.config.schema import Config, EvalEnvConfig


def for_evaluation(config: Config) -> Config:
    """Its `env` is the one to evaluate in, and its `eval.env` is empty."""
    replaced = {key: value for key, value in config.eval.env if value is not None}
    replaced["kwargs"] = config.env.kwargs | config.eval.env.kwargs
    return config.changed(
        env=config.env.changed(**replaced), eval=config.eval.changed(env=EvalEnvConfig())
    )


def evaluation_changes(settings: Mapping[str, Any]) -> dict[str, Any]:
    """From a config by dotted key: the `env` keys that the evaluation has other values for."""
    own = {f"env.{key}": settings.get(f"eval.env.{key}") for key in EvalEnvConfig.model_fields}
    values = {key: value for key, value in own.items() if value is not None}
    values["env.kwargs"] = dict(settings.get("env.kwargs") or {})
    for name, value in (settings.get("eval.env.kwargs") or {}).items():
        if f"env.{name}" in settings and name not in values["env.kwargs"]:  # as Atari's rules are
            values[f"env.{name}"] = value
        else:
            values["env.kwargs"][name] = value
    return {key: value for key, value in values.items() if value != settings.get(key, {})}
