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
from rlgrad.config.schema import Config, EvalEnvConfig
from rlgrad.config.types import AGENT, LEARNING, PLAY, SCORE, Role, Settings, with_dotted_keys
from rlgrad.errors import InputError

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
_CONSTRAINTS = "constraints"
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
    """Turn {"train": {"total_steps": 9}} into {"train.total_steps": 9}. Deeper values stay whole.

    A value from the environment appears as its reference. `resolved` is for code that computes with
    the values, and neither stores nor shows them.
    """
    if isinstance(config, Config):
        config = config.model_dump(mode="json", context=RESOLVED if resolved else None)
    flat: Settings = {}
    for key, value in config.items():
        if is_section(key) and isinstance(value, Mapping):
            items = with_dotted_keys(value) if key == _CONSTRAINTS else value
            flat |= flatten({f"{key}.{name}": item for name, item in items.items()})
        else:
            flat[key] = value
    return flat


def is_section(key: object) -> bool:
    """Return whether a key, if it holds a dict, is a section whose items are keys of their own."""
    return key == "eval.env" or "." not in str(key)


def unflatten(flat: Settings) -> Settings:
    """Nest values by dotted key in their sections again: the way back from `flatten`."""
    values: Settings = {}
    for key, value in flat.items():
        *sections, name = key.split(".", _depth(key))
        node = values
        for section in sections:
            node[section] = dict(node.get(section, {}))
            node = node[section]
        node[name] = value
    return values


def _depth(key: str) -> int:
    return 2 if key.startswith("eval.env.") else 1


def declared_key(key: str) -> str:
    """Return the key of `flatten` that holds this one: env.kwargs for env.kwargs.size."""
    if key.startswith(f"{_CONSTRAINTS}."):  # a limit is named as in `info`, with any dots
        return key
    return ".".join(key.split(".")[: _depth(key) + 1])


def by_declared_key(overrides: Settings, saved: Settings) -> Settings:
    """Return the new value of each key of `saved` that these overrides change, or that they add.

    They are read as Hydra reads them in training: dots lead into dicts and lists, and a dict is
    merged with the saved one.
    """
    changed: Settings = {}
    for key, value in flatten(overrides).items():
        outer = declared_key(key)
        path = key.split(".")[outer.count(".") + 1 :]
        before = changed.get(outer, saved.get(outer))
        if outer == "env.log_info" and path:  # it keeps the dots in its names
            path = [".".join(path)]
        changed[outer] = _with_value(before, path, value, key)
    return changed


def _with_value(container: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return _merged(container, value)
    name, *inner = path
    if isinstance(container, list):
        if not (name.isdecimal() and int(name) < len(container)):
            raise InputError(
                f"{key}: the list has no item '{name}'. It has {len(container)}, counted from 0."
            )
        items = list(container)
        items[int(name)] = _with_value(items[int(name)], inner, value, key)
        return items
    entries = container if isinstance(container, dict) else {}
    return entries | {name: _with_value(entries.get(name), inner, value, key)}


def _merged(old: Any, new: Any) -> Any:
    """Merge dicts at every depth. The arguments of one `_target_` are not handed to another."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if "_target_" in new and new["_target_"] != old.get("_target_"):
        return new
    return old | {name: _merged(old.get(name), value) for name, value in new.items()}


def fields_of(schema: type[BaseModel], prefix: str = "") -> Fields:
    """Return a schema's fields by dotted key, with those of its sections."""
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
    """Return the default of each field that has one, as plain data."""
    return {k: to_jsonable_python(f.default) for k, f in fields.items() if not f.is_required()}


def schema_field(key: str) -> FieldInfo | None:
    """Return the schema's field for a key, or None for an option of a `_target_`."""
    return SCHEMA_FIELDS.get(_CONSTRAINTS if key.startswith(f"{_CONSTRAINTS}.") else key)


def role_of(key: str, fields: Fields | None = None) -> Role:
    """Return what a key changes. `fields` adds the options of a `_target_` that was imported."""
    key = declared_key(key)
    field = schema_field(key) or (fields or {}).get(key)
    for annotation in field.metadata if field else ():
        if isinstance(annotation, Role):
            return annotation
    return _ATARI_ROLES.get(key) or _SECTION_ROLES.get(key.partition(".")[0], LEARNING)


def default_of(key: str, settings: Settings) -> Any:
    """Return a key's value before presets and overrides, in a run with these settings.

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
    """Return the old and the new value of each key that differs. An absent one is None."""
    before = flatten(old)
    after = flatten(new)
    return {
        key: (before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key) and not (ignored and role_of(key) & ignored)
    }


def for_evaluation(config: Config) -> Config:
    """Return the config whose `env` is the one to evaluate in, and whose `eval.env` is empty."""
    replaced = {key: value for key, value in config.eval.env if value is not None}
    replaced["kwargs"] = _merged(config.env.kwargs, config.eval.env.kwargs)
    stored = config.eval.env.model_dump()
    stored["kwargs"] = _merged(config.env.model_dump()["kwargs"], stored["kwargs"])
    env = config.env.changed(**replaced).with_references(stored)
    return config.changed(env=env, eval=config.eval.changed(env=EvalEnvConfig()))


def evaluation_changes(settings: Settings) -> Settings:
    """Return the `env` keys that the evaluation has other values for, from settings by key."""
    own = {f"env.{key}": settings.get(f"eval.env.{key}") for key in EvalEnvConfig.model_fields}
    values = {key: value for key, value in own.items() if value is not None}
    values["env.kwargs"] = dict(settings.get("env.kwargs") or {})
    for name, value in (settings.get("eval.env.kwargs") or {}).items():
        if f"env.{name}" in settings and name not in values["env.kwargs"]:  # as Atari's rules are
            values[f"env.{name}"] = value
        else:
            values["env.kwargs"] = _merged(values["env.kwargs"], {name: value})
    return {key: value for key, value in values.items() if value != settings.get(key, {})}


def choices(group: str) -> dict[str, Path]:
    """Return the bundled files of a group, by name."""
    return {path.stem: path for path in sorted((CONF / group).glob("*.yaml"))}


@cache
def bundled_values(group: str) -> list[Settings]:
    """Return what each bundled file of a group holds."""
    return [yaml.safe_load(path.read_bytes()) or {} for path in choices(group).values()]
