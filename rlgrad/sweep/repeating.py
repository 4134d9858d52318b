"""`repeat=RUN`: the config of a stored run, for a new one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rlgrad.config.keys import by_declared_key, flatten, unflatten
from rlgrad.config.parsing import COMPONENTS, parse_config
from rlgrad.config.schema import BUDGET_KEYS, Config
from rlgrad.config.types import Settings
from rlgrad.errors import InputError, suggest
from rlgrad.frontend.arguments import parse_changes
from rlgrad.frontend.coercion import coerce_values
from rlgrad.runs.identity import code_of, edited_parts
from rlgrad.runs.reading import read_config, read_summary


class Repetition(NamedTuple):
    """What it takes to make a run again."""

    config: Config  # with the first budget
    budgets: list[Settings]  # that the run spent in turn
    choices: dict[str, str]
    warning: str | None


def read_repetition(run: Path, overrides: Sequence[str], trust: bool) -> Repetition:
    """Return a run's config with these overrides. This imports the code that it names."""
    from rlgrad.runs.trust import check_trusted  # here, since it imports torch

    if not (run / "config.yaml").is_file():
        raise InputError(f"repeat={run}: that is no run's folder, since it has no config.yaml.")
    stored = read_config(run)
    if not trust:
        check_trusted(parse_config(stored, components=()), run / "config.yaml")
    settings = flatten(stored)
    changes = changed_settings(settings, overrides)
    summary = read_summary(run)
    budgets = list(summary.get("budgets") or ())
    if changes.keys() & {*BUDGET_KEYS}:
        budgets = []
        if settings["train.stop_is_default"]:  # a preset's stop yields to a budget
            settings |= {"train.stop_when_solved": False, "train.stop_is_default": False}
    first = {key: value for key, value in next(iter(budgets), {}).items() if key in BUDGET_KEYS}
    config = parse_config(unflatten(settings | first | changes))
    warning = None
    edited = edited_parts(summary.get("code") or {}, code_of(config))
    if edited := [part for part in edited if not any(key.startswith(part) for key in changes)]:
        warning = (
            f"The code or data of {', '.join(edited)} has changed since {run} was trained, "
            "so the result may differ."
        )
    choices = {
        group: name
        for group, name in (summary.get("choices") or {}).items()
        if f"{group}._target_" not in changes
    }
    return Repetition(config, budgets, choices, warning)


def changed_settings(settings: Settings, overrides: Sequence[str]) -> Settings:
    """Return what these overrides set in a stored config, by dotted key."""
    refusal = (
        "a stored config, which has each key's value and no files to choose from. Give the keys "
        "themselves, or start a new run."
    )
    values = parse_changes(overrides, refusal)
    if values.get("device.name", settings["device.name"]) != settings["device.name"]:
        values.setdefault("device.precision", "auto")
    values = by_declared_key(coerce_values(values, settings), settings)
    for key in values.keys() - settings.keys():
        if not key.startswith((*(f"{section}." for section in COMPONENTS), "constraints.")):
            raise InputError(f"Unknown key '{key}'. {suggest(key, settings)}")
    return values
