"""Going on with a run from its checkpoint, and the few changes that its config can take."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from rlgrad.config.keys import by_declared_key, differences, flatten, role_of, unflatten
from rlgrad.config.parsing import parse_config
from rlgrad.config.schema import BUDGET_KEYS, Config
from rlgrad.config.types import (
    RESUME_MAY_CHANGE,
    Settings,
    State,
    Summary,
)
from rlgrad.envs.make import with_given_env
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError, for_command_or_python, suggest
from rlgrad.frontend.api import Overrides, as_overrides
from rlgrad.frontend.arguments import parse_changes
from rlgrad.frontend.coercion import coerce_values
from rlgrad.runs.checkpoints import checkpoint_path, find_resumable, folder_of, spaces_of
from rlgrad.runs.console import describe_result, resume_command
from rlgrad.runs.folder import folder_kind
from rlgrad.runs.reading import read_config, read_summary
from rlgrad.runs.trust import check_trusted
from rlgrad.system.device import available_devices, cpu_has_bf16
from rlgrad.system.processes import usable_cores
from rlgrad.system.ranks import join_ranks
from rlgrad.system.redaction import hiding
from rlgrad.system.text import quiet, say, warn
from rlgrad.system.torch_settings import denormals_flushed
from rlgrad.training.agents import load_first_weights
from rlgrad.training.build import open_trainer
from rlgrad.training.callbacks import Callback, Callbacks
from rlgrad.training.loop import run_to_end
from rlgrad.training.open_run import OpenRun
from rlgrad.training.trainer import Trainer


def resume(
    run: str | os.PathLike[str],
    *settings: Overrides,
    env: Any = None,
    callbacks: Iterable[Callback] = (),
    trust: bool = False,
) -> Summary:
    """Go on with a run in its own folder, and return what `summary.json` then holds.

    Example: `resume("runs/pong", "train.total_steps=2e6")`. Raises `InputError`, before anything
    is written, for a change that the run cannot take. `env` and `callbacks` are for a run
    that was given them from Python. Someone else's run that names code needs `trust`.
    """
    overrides = _read_overrides(as_overrides(settings, for_hydra=False))
    run = Path(run).expanduser()
    # Flushing comes first, as in a new run: torch's threads keep the mode that they start in.
    with (
        hiding(),
        join_ranks() as ranks,
        denormals_flushed(),
        closing(folder_kind(ranks)(folder_of(run))) as folder,
    ):
        file, state = find_resumable(run, partial(spaces_of, trust=trust, env=env))
        if len(set(ranks.all_gather(state and state["steps"]))) > 1:
            raise InputError(f"The ranks see different copies of {file}. Use a shared folder.")
        saved, config = _configs(folder.path, state and state["config"], overrides, trust)
        called = Callbacks(config, callbacks)
        config = with_given_env(config, env)
        spaces = EnvSpaces.from_saved(state["interface"]) if state else None
        with quiet(config.log.quiet), open_trainer(config, ranks, spaces) as trainer:
            opened = OpenRun(trainer, folder, called)
            changes = differences(saved, trainer.config)
            if state:
                _restore(opened, state, file)
            else:
                load_first_weights(trainer.agent, config)
            trainer.stop_rule.reconsider(
                has_new_budget=any(key in changes or key in overrides for key in BUDGET_KEYS),
                has_wider_window=config.train.stop_window > saved.train.stop_window,
            )
            _check_budget(trainer, changes)
            # Gathering makes every rank read the summary before the first one writes it again.
            summary = ranks.all_gather(read_summary(folder.path))[0]
            if trainer.done and not changes and summary.get("status") == "finished":
                say(describe_result(summary, folder.path, config.eval.max_episode_steps))
                lifted = trainer.stop_rule.way_to_extend(trainer.steps)
                say(f"To extend it: {resume_command(folder.path, *lifted)}")
                folder.catch_trackers_up(config.log.to)
                return summary
            for key, (old, new) in changes.items():
                say(f"{key}: {json.dumps(old)} -> {json.dumps(new)}")
            called.warn_of_missing()
            if file.resolve() != checkpoint_path(folder.path, "last").resolve():
                folder.set_last_aside()
            return run_to_end(opened)


def _read_overrides(overrides: list[str]) -> Settings:
    name = for_command_or_python("resume=", "resume")
    refusal = f"{name}: one run goes on, in its own folder and with its saved config. Leave it out."
    return parse_changes(overrides, refusal)


def _configs(
    folder: Path, in_checkpoint: Settings | None, overrides: Settings, trust: bool
) -> tuple[Config, Config]:
    """The saved config and the new one. An edit of `config.yaml` counts as an override."""
    file = folder / "config.yaml"
    try:
        in_file = read_config(folder) if file.exists() else {}
    except InputError as error:
        raise InputError(f"{error} Mend it, or delete it to use the checkpoint's copy.") from None
    saved = parse_config(in_checkpoint or in_file, components=())
    if not trust:
        check_trusted(saved, folder)
    saved = parse_config(in_checkpoint or in_file)
    values = flatten(saved)
    edits = flatten(in_file)
    overrides = by_declared_key(coerce_values(overrides, values), values)
    _check_changes(edits, values, f"Undo that edit of {file}")
    _check_changes(overrides, values, "Leave it out")
    changed = {key for key in edits if edits[key] != values[key]} | overrides.keys()
    if saved.train.stop_is_default and changed & {*BUDGET_KEYS, "train.stop_when_solved"}:
        values |= {"train.stop_when_solved": False, "train.stop_is_default": False}
    values |= {key: edits[key] for key in changed & edits.keys()}
    if not trust:
        check_trusted(parse_config(unflatten(values), components=()), file)
    values |= overrides
    device = values["device.name"]
    if "device.name" not in overrides and device in {"cuda", "mps"} - {*available_devices()}:
        warn(f"The run was on {device}, which this machine lacks. Going on with device=auto.")
        device = values["device.name"] = "auto"
    if device != saved.device.name and "device.precision" not in overrides:
        values["device.precision"] = "auto"
    if (device, values["device.precision"]) == ("cpu", "bf16") and not cpu_has_bf16():
        warn("This CPU emulates bf16 slowly. device.precision=fp32 would be faster.")
    for key in {"train.torch_threads", "env.processes"} - changed:
        if isinstance(values[key], int):  # the run may come from a larger machine
            values[key] = min(values[key], usable_cores())
    return saved, parse_config(unflatten(values))


def _check_changes(changes: Settings, saved: Settings, fix: str) -> None:
    changeable = [key for key in saved if role_of(key) & RESUME_MAY_CHANGE]
    for key, value in changes.items():
        if key not in saved:
            raise InputError(f"The run has no key '{key}'. {suggest(key, saved)} {fix} or mend it.")
        if value != saved[key] and key not in changeable:
            raise InputError(
                f"{key}={value}: a resumed run keeps its {key}={saved[key]}. {fix}, or start a "
                f"new run.\nThese can change: {', '.join(changeable)}."
            )


def _restore(run: OpenRun, state: State, file: Path) -> None:
    trainer = run.trainer
    if not trainer.agent.fits(state["agent"]):
        raise InputError(
            f"The weights in {file} do not fit the network. Undo what has changed in the code of "
            "the network or the environment, or start a new run."
        )
    if restarted := run.checkpointer.restore(state):
        warn(
            f"{restarted} of {trainer.collector.envs.num_envs} environments could not be restored, "
            "so their episodes restart, and all that they keep between episodes is lost. The run "
            "will differ from an unbroken one. Give the class state_dict() and "
            "load_state_dict(state)."
        )


def _check_budget(trainer: Trainer, changes: Mapping[str, tuple[Any, Any]]) -> None:
    for key, spent in zip(BUDGET_KEYS, (trainer.steps, trainer.scores.episodes), strict=True):
        if key not in changes:
            continue
        old, new = changes[key]
        if new is not None and new < spent:
            raise InputError(f"{key}={new}: the run is at {spent:,} already. Give at least that.")
        if trainer.done and old is not None and (new is None or new > old):
            raise InputError(
                f"{key}={'null' if new is None else new} would not extend the run, since another "
                f"limit ends it. Add {' '.join(trainer.stop_rule.way_to_extend(trainer.steps))}."
            )
