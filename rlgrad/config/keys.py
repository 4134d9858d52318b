"""Configs by dotted key: the role and the default of each, and where two configs differ."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from rlgrad.config.components import RESOLVED
from rlgrad.config.schema import OPEN_KEYS, Config, EvalEnvConfig
from rlgrad.config.types import AGENT, LEARNING, PLAY, SCORE, Role, Settings

Fields = Mapping[str, FieldInfo]
# An option of a `_target_` has its section's role, unless its annotation names another.
_SECTION_ROLES = {"env": SCORE, "network": LEARNING | AGENT}
# What an Atari agent sees and can do is its own affair, and does not change what a score means.
_ATARI_VIEW = (
    "actions",
    "binarize",
    "channel",
    "crop_rows",
    "erase_shades",
    "frame_difference",
    "frame_size",
    "max_pool",
    "resize",
)
_ATARI_ROLES = {"env.return_ends_at": LEARNING} | {f"env.{n}": LEARNING | PLAY for n in _ATARI_VIEW}
_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries `conf/` inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("algo", "env", "network", "optimizer", "device", "experiment")
# The key for each name that Stable-Baselines3 or CleanRL has for it.
FOREIGN_NAMES = {
    name: key
    for key, names in {
        "algo.horizon": "n_steps num_steps",
        "algo.epochs": "n_epochs update_epochs",
        "algo.minibatch_size": "batch_size num_minibatches",
        "algo.clip": "clip_range clip_coef",
        "algo.value_weight": "vf_coef",
        "algo.entropy_weight": "ent_coef",
        "algo.max_kl": "target_kl",
        "algo.standardize_advantages": "normalize_advantage norm_adv",
        "optimizer.lr": "learning_rate",
        "optimizer.schedule": "anneal_lr",
        "network.hidden": "net_arch",
        "env.num_envs": "n_envs",
        "env.frame_stack": "n_stack",
        "network.activation": "activation_fn",
        "network.action_std": "log_std_init",
        "env.normalize_observations": "norm_obs",
        "env.normalize_rewards": "norm_reward",
        "env.id": "env_id",
        "train.total_steps": "total_timesteps n_timesteps",
    }.items()
    for name in names.split()
}


def flatten(config: Config | Settings, resolved: bool = False) -> Settings:
    """{"train": {"total_steps": 9}} -> {"train.total_steps": 9}. Deeper values stay whole.

    A value from the environment appears as its reference. `resolved` is for code that computes with
    the values, and neither stores nor shows them.
    """
    if isinstance(config, Config):
        config = config.model_dump(mode="json", context=RESOLVED if resolved else None)
    flat: Settings = {}
    for key, value in config.items():
        if is_section(key) and isinstance(value, Mapping):
            flat |= flatten({f"{key}.{name}": item for name, item in value.items()})
        else:
            flat[key] = value
    return flat


def is_section(key: object) -> bool:
    return key == "eval.env" or "." not in str(key)


def unflatten(flat: Settings) -> Settings:
    values: Settings = {}
    for key, value in flat.items():
        *sections, name = key.split(".", declared_key(key).count("."))
        node = values
        for section in sections:
            node[section] = dict(node.get(section, {}))
            node = node[section]
        node[name] = value
    return values


def declared_key(key: str) -> str:
    """env.kwargs.size -> env.kwargs"""
    return ".".join(key.split(".")[: 3 if key.startswith("eval.env.") else 2])


def by_declared_key(overrides: Settings, saved: Settings) -> Settings:
    """An override of an open key, or of a key inside one, is merged with its saved value."""
    merged: Settings = {}
    for key, value in overrides.items():
        if key.startswith(OPEN_KEYS):
            outer = declared_key(key)
            value = value if key == outer else {key.removeprefix(f"{outer}."): value}
            before = merged.get(outer, saved.get(outer))
            key = outer
            value = before | value if type(before) is type(value) is dict else value
        merged[key] = value
    return merged


def fields_of(schema: type[BaseModel], prefix: str = "") -> Fields:
    fields: dict[str, FieldInfo] = {}
    for name, field in schema.model_fields.items():
        kind: Any = field.annotation
        if hasattr(kind, "model_fields"):
            fields |= fields_of(kind, f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields


SCHEMA_FIELDS = fields_of(Config)


def defaults(fields: Fields) -> Settings:
    return {k: to_jsonable_python(f.default) for k, f in fields.items() if not f.is_required()}


def role_of(key: str, fields: Fields | None = None) -> Role:
    """Return what a key changes. `fields` adds the options of a `_target_` that was imported."""
    key = declared_key(key)
    field = SCHEMA_FIELDS.get(key) or (fields or {}).get(key)
    for annotation in field.metadata if field else ():
        if isinstance(annotation, Role):
            return annotation
    return _ATARI_ROLES.get(key) or _SECTION_ROLES.get(key.partition(".")[0], LEARNING)


def default_of(key: str, settings: Settings) -> Any:
    """A key's value before presets and overrides, in a run with these settings by dotted key.

    An option's default is in the bundled file that has the same `_target_`, if there is one.
    """
    if key in SCHEMA_FIELDS:
        return defaults(SCHEMA_FIELDS).get(key)
    group, _, name = key.partition(".")
    target = settings.get(f"{group}._target_")
    files = (values for values in bundled_values(group) if values.get("_target_") == target)
    return next(files, {}).get(name)


def differences(
    old: Config, new: Config, ignored: Role | None = None
) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each key that differs, with None for one that is absent."""
    before = flatten(old)
    after = flatten(new)
    return {
        key: (before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key) and not (ignored and role_of(key) & ignored)
    }


def for_evaluation(config: Config) -> Config:
    """Its `env` is the one to evaluate in, and its `eval.env` is empty."""
    replaced = {key: value for key, value in config.eval.env if value is not None}
    replaced["kwargs"] = config.env.kwargs | config.eval.env.kwargs
    stored = config.eval.env.model_dump()
    stored["kwargs"] = config.env.model_dump()["kwargs"] | stored["kwargs"]
    env = config.env.changed(**replaced).with_references(stored)
    return config.changed(env=env, eval=config.eval.changed(env=EvalEnvConfig()))


def evaluation_changes(settings: Settings) -> Settings:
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


def choices(group: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONF / group).glob("*.yaml"))}


@cache
def bundled_values(group: str) -> list[Settings]:
    return [yaml.safe_load(path.read_bytes()) or {} for path in choices(group).values()]
