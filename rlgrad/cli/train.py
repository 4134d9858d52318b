"""`rlgrad-train`"""

import json
import secrets
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import rlgrad
from rlgrad.cli.common import exit_codes
from rlgrad.cli.completion import complete
from rlgrad.config.keys import GROUPS, choices, flatten
from rlgrad.errors import InputError
from rlgrad.frontend.arguments import key_of, quoted, read_command
from rlgrad.frontend.compose import current_job, launch, origins, to_config
from rlgrad.frontend.errors import plain_errors
from rlgrad.frontend.sweep_values import SEARCH
from rlgrad.frontend.sweeping import check_installed, chosen_files, with_launcher_settings
from rlgrad.runs.reading import folder_name, is_sweep_folder
from rlgrad.sweep.commands import resume_sweep, show_configs, start_sweep
from rlgrad.sweep.job import spend_budgets
from rlgrad.sweep.repeating import read_repetition
from rlgrad.sweep.request import asks_for_a_sweep, without_password
from rlgrad.sweep.sweep import Options
from rlgrad.system.text import printable, say, table, warn
from rlgrad.training.preload import preload_training

_INTRODUCTION = """\
Train a policy-gradient agent.

Usage: rlgrad-train [GROUP=CHOICE ...] [KEY=VALUE ...] [--check] [--explain] [-m]
       rlgrad-train resume=RUN|SWEEP [KEY=VALUE ...] [--trust] [-m]
       rlgrad-train repeat=RUN [KEY=VALUE ...] [--trust] [-m]

Examples:
  rlgrad-train algo=ppo env=pong
  rlgrad-train env=cartpole seed=3 train.total_steps=2e5 optimizer.lr=5e-4
  rlgrad-train env=breakout network=nature_cnn
  rlgrad-train env=Acrobot-v1 train.total_steps=300k hydra.run.dir=runs/acrobot
  rlgrad-train env=gym env.id=my_module:Maze-v0 env.kwargs.size=9 network=gru
  rlgrad-train algo=reinforce env=cartpole diagnostics.gradient_noise=true
  rlgrad-train experiment=trajectory_reinforce
  rlgrad-train -m algo=ppo,reinforce env=cartpole seed=0,1,2 hydra.sweep.dir=runs/grid
  rlgrad-train -m resume=runs/grid seed=3,4
  rlgrad-train -m algo=ppo env=cartpole seed=0,1 hydra/sweeper=optuna
  rlgrad-train resume=runs/acrobot train.total_steps=2e6
  rlgrad-train repeat=runs/acrobot seed=1 'note=Is it luck?' tags=[rerun]
"""
_OPTIONS = """\
Options:
  --check          Try the environment and the config for a few seconds, and write no run.
  --explain        Show every key, its value and where that came from, and do not train.
                   For a sweep: list its jobs and their states.
  --trust          With resume= or repeat=: needed only for someone else's run that names code.
  --self-test      Try a short run on each device, and print a table for a bug report.
  --cfg job        Show the same values as YAML.
  --config-dir DIR Also choose from your own files, such as DIR/experiment/NAME.yaml.
  -m, --multirun   Run once for each combination of comma-separated values, on all cores.
  --hydra-help     Show Hydra's own options.

Runs go under runs/ (or hydra.run.dir=PATH). See them with: tensorboard --logdir runs
Ctrl-C saves a run. rlgrad-eval scores, records or shows its agent, and rlgrad-export writes ONNX.
rlgrad-report compares runs. resume=SWEEP goes on with a sweep, or extends it to a larger budget."""


def main() -> None:
    """Run `rlgrad-train` with the process's arguments."""
    arguments = sys.argv[1:]
    keys = set(map(key_of, arguments))
    command = ["rlgrad-train", *map(without_password, arguments)]
    had_torch = "torch" in sys.modules
    options = Options(command, "--explain" in arguments, "--trust" in arguments, had_torch)
    others = [argument for argument in arguments if argument not in ("--explain", "--trust")]
    with exit_codes():
        if {"-h", "--help"} & set(arguments):
            say(help_text())
        elif keys & {"-sc", "--shell-completion"} and "query" in keys:
            complete(_value_of("query", arguments))
        elif "--self-test" in arguments:
            _self_test(arguments)
        elif "resume" in keys:
            _resume(others, options)
        elif "repeat" in keys:
            _repeat(others, options)
        elif options.trust:
            raise InputError("--trust goes with resume=RUN or repeat=RUN. Leave it out.")
        elif "--check" in arguments:
            _check(_alone("--check", arguments))
        else:
            _start(others, options)


def _start(arguments: list[str], options: Options) -> None:
    _check_config_name(arguments)
    only_shows = bool({"-c", "--cfg", "-i", "--info"} & set(map(key_of, arguments)))
    if not asks_for_a_sweep(arguments):
        if options.is_preview:
            _explain(_alone("--explain", arguments))
        else:
            _launch(arguments, options, only_shows)
    elif only_shows:
        show_configs(arguments)
    else:
        start_sweep(arguments, options)


def _self_test(arguments: list[str]) -> None:
    if others := [argument for argument in arguments if argument != "--self-test"]:
        raise InputError(f"--self-test has settings of its own. Leave out {others[0]}.")

    from rlgrad.cli.self_test import self_test  # here, so that --help does not wait for torch

    self_test()


def _resume(arguments: list[str], options: Options) -> None:
    folder = _value_of("resume", arguments)
    overrides = [argument for argument in arguments if key_of(argument) != "resume"]
    if is_sweep_folder(Path(folder).expanduser()):
        resume_sweep(Path(folder).expanduser(), overrides, options)
    elif options.is_preview:
        raise InputError(f"--explain does not go with one run's resume=. See {folder}/config.yaml.")
    else:
        preload_training()
        rlgrad.resume(folder, *overrides, trust=options.trust)


def _repeat(arguments: list[str], options: Options) -> None:
    run = Path(_value_of("repeat", arguments)).expanduser()
    overrides = [argument for argument in arguments if key_of(argument) != "repeat"]
    if is_sweep_folder(run):
        raise InputError(f"{run} is a sweep. Give repeat= one of its runs.")
    if {"-m", "--multirun"} & set(overrides):
        start_sweep([f"repeat={quoted(str(run.absolute()))}", *overrides], options)
        return
    changes = [override for override in overrides if key_of(override) != "hydra.run.dir"]
    preload_training()
    config, budgets, chosen, warning = read_repetition(run, changes, options.trust)
    if warning:
        warn(warning)
    if options.is_preview:
        values = flatten(config).items()
        say(table([(key, json.dumps(value, ensure_ascii=False)) for key, value in values], left=2))
        return
    if changes == overrides:
        name = "_".join(chosen.get(group, "repeat") for group in ("algo", "env"))
        when = time.strftime("%Y-%m-%d_%H-%M-%S")
        folder = Path("runs", folder_name(f"{name}_{when}_{secrets.token_hex(3)}"))
    else:
        folder = Path(_value_of("hydra.run.dir", overrides)).expanduser()
    origin = {"command": options.command, "choices": chosen}
    rlgrad.train(config, folder, origin=origin)  # which refuses a folder that holds a run
    spend_budgets(config, folder, budgets[1:], origin, trust=options.trust)


def _value_of(key: str, arguments: Sequence[str]) -> str:
    value, *others = (o.partition("=")[2] for o in arguments if key_of(o) == key)
    if others or not value:
        raise InputError(f"{key}= takes one run folder, such as {key}=runs/first.")
    if value[0] == value[-1] and value[0] in "'\"":  # the inner quotes that Hydra has taught
        return value[1:-1]
    return value


def _check_config_name(arguments: list[str]) -> None:
    """Hydra would find rlgrad's own `config.yaml` first, and train the default experiment."""
    if {"-cn", "--config-name"} & set(map(key_of, arguments)):
        command = read_command([a for a in arguments if "(" not in a])
        names = {argument.rpartition("=")[2].removesuffix(".yaml") for argument in arguments}
        if command.folder and "config" in names and (command.folder / "config.yaml").exists():
            raise InputError(
                f"{command.folder / 'config.yaml'} cannot be the primary config. To make a run "
                f"again, use repeat={command.folder}. Settings of your own go in "
                "experiment/NAME.yaml."
            )


def _explain(arguments: list[str]) -> None:
    rows = [("Key", "Value", "From")]
    config = rlgrad.make_config(*arguments)
    values = flatten(config)
    sources = origins(read_command(arguments))
    for key, value in values.items():
        if key in sources:
            rows.append((key, json.dumps(value, ensure_ascii=False), sources[key]))
    say(table(rows, left=3))

    from rlgrad.training.check import replay_lines  # here, so that --help does not wait for torch

    try:
        _say_lines(replay_lines(config))
    except InputError as error:  # the config may be meant for another machine
        _say_lines([("Replay", f"not tried. {error}")])


def _check(arguments: list[str]) -> None:
    config = rlgrad.make_config(*arguments)

    from rlgrad.training.check import check  # here, so that --help does not wait for torch

    _say_lines(check(config))
    say("Nothing was written. Leave out --check to train.")


def _say_lines(lines: Iterable[tuple[str, str]]) -> None:
    for label, text in lines:
        say(f"{label + ':':<17}{printable(text)}")


def _alone(flag: str, arguments: list[str]) -> list[str]:
    """The arguments besides a flag that takes none of Hydra's."""
    others = [argument for argument in arguments if argument != flag]
    for argument in read_command(others).arguments:
        if argument.startswith("-"):
            raise InputError(f"{flag} is for one run's config. Leave out {argument}.")
    return others


def _launch(arguments: list[str], options: Options, only_shows: bool) -> None:
    command = read_command(with_launcher_settings(arguments))
    check_installed(command.arguments)
    engines = [a for a in arguments if a == SEARCH or a.startswith("hydra/launcher=")]
    if engines and not only_shows:
        warn(f"{engines[0]} has no effect without -m. This is one run, on this machine.")
    with plain_errors(command):
        launch(command, partial(_run, options))


def _run(options: Options, composed: Any) -> None:
    folder, overrides = current_job()
    try:
        # Errors are handled here too, or Hydra would print a line of its own above the message.
        with exit_codes(), plain_errors():
            preload_training()
            config = to_config(composed, overrides)
            origin = {"command": options.command, "choices": chosen_files()}
            rlgrad.train(config, folder, origin=origin)
    finally:
        if "hydra.run.dir" not in map(key_of, overrides):
            with suppress(OSError):
                folder.rmdir()  # it is still empty only if the input was refused


def help_text() -> str:
    """Return what `--help` prints."""
    sections = [_INTRODUCTION]
    for group in GROUPS:
        width = max(map(len, choices(group)))
        rows = "".join(
            f"  {name:<{width}}  {_about(path)}\n" for name, path in choices(group).items()
        )
        sections.append(f"{group}=\n{rows}")
    return "\n".join([*sections, _OPTIONS])


def _about(path: Path) -> str:
    """The first line of the file's opening comment."""
    text = path.read_text(encoding="utf-8").removeprefix("# @package _global_\n")
    return text.partition("\n")[0].removeprefix("# ")
