"""`rlgrad-train`"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import rlgrad
from rlgrad.cli.common import exit_codes
from rlgrad.config.keys import GROUPS, choices, flatten
from rlgrad.errors import InputError
from rlgrad.frontend.arguments import key_of, read_command
from rlgrad.frontend.compose import current_job, launch, origins, to_config
from rlgrad.frontend.errors import plain_errors
from rlgrad.sweep.arguments import read_request
from rlgrad.sweep.launcher import supervised
from rlgrad.system.processes import preload_training
from rlgrad.system.text import printable, say, table

_INTRODUCTION = """\
Train a policy-gradient agent.

Usage: rlgrad-train [GROUP=CHOICE ...] [KEY=VALUE ...] [--check] [--explain] [-m]
       rlgrad-train resume=RUN [KEY=VALUE ...] [--trust]

Examples:
  rlgrad-train algo=ppo env=pong
  rlgrad-train env=cartpole seed=3 train.total_steps=2e5 optimizer.lr=5e-4
  rlgrad-train env=breakout network=nature_cnn
  rlgrad-train env=Acrobot-v1 train.total_steps=300k hydra.run.dir=runs/acrobot
  rlgrad-train env=gym env.id=my_module:Maze-v0 env.kwargs.size=9 network=gru
  rlgrad-train algo=reinforce env=cartpole diagnostics.gradient_noise=true
  rlgrad-train experiment=trajectory_reinforce
  rlgrad-train -m algo=ppo,reinforce env=cartpole seed=0,1,2 hydra/launcher=joblib
  rlgrad-train -m algo=ppo env=cartpole seed=0,1 hydra/sweeper=optuna
  rlgrad-train resume=runs/acrobot train.total_steps=2e6
"""
_OPTIONS = """\
Options:
  --check          Try the environment and the config for a few seconds, and write no run.
  --explain        Show every key, its value and where that came from, and do not train.
  --trust          With resume=: needed only for someone else's run that names code.
  --self-test      Try a short run on each device, and print a table for a bug report.
  --cfg job        Show the same values as YAML.
  --config-dir DIR Also choose from your own files, such as DIR/experiment/NAME.yaml.
  -m, --multirun   Run once for each combination of comma-separated values.
  --hydra-help     Show Hydra's own options.

Runs go under runs/ (or hydra.run.dir=PATH). See them with: tensorboard --logdir runs
Ctrl-C saves a run. rlgrad-eval scores, records or shows its agent, and rlgrad-export writes ONNX.
rlgrad-report compares runs. A sweep goes on where it stopped if given its hydra.sweep.dir=PATH."""


def main() -> None:
    arguments = sys.argv[1:]
    with exit_codes():
        if {"-h", "--help"} & set(arguments):
            say(help_text())
        elif "--self-test" in arguments:
            _self_test(arguments)
        elif "resume" in map(key_of, arguments):
            _resume(arguments)
        elif "--trust" in arguments:
            raise InputError("--trust goes with resume=RUN. Leave it out.")
        elif "--explain" in arguments:
            _explain(_alone("--explain", arguments))
        elif "--check" in arguments:
            _check(_alone("--check", arguments))
        else:
            _launch(arguments)


def _self_test(arguments: list[str]) -> None:
    if others := [argument for argument in arguments if argument != "--self-test"]:
        raise InputError(f"--self-test has settings of its own. Leave out {others[0]}.")

    from rlgrad.cli.self_test import self_test  # here, so that --help does not wait for torch

    self_test()


def _resume(arguments: list[str]) -> None:
    run, *others = (o.partition("=")[2] for o in arguments if key_of(o) == "resume")
    if others or not run:
        raise InputError("resume= takes one run folder, such as resume=runs/first.")
    if run[0] == run[-1] and run[0] in "'\"":  # the inner quotes that Hydra has taught its users
        run = run[1:-1]
    overrides = [
        argument for argument in arguments if key_of(argument) not in ("resume", "--trust")
    ]
    rlgrad.resume(run, *overrides, trust="--trust" in arguments)


def _explain(arguments: list[str]) -> None:
    rows = [("Key", "Value", "From")]
    values = flatten(rlgrad.make_config(*arguments))
    sources = origins(read_command(arguments))
    for key, value in values.items():
        if key in sources:
            rows.append((key, json.dumps(value, ensure_ascii=False), sources[key]))
    say(table(rows, left=3))


def _check(arguments: list[str]) -> None:
    config = rlgrad.make_config(*arguments)

    from rlgrad.training.check import check  # here, so that --help does not wait for torch

    for label, text in check(config):
        say(f"{label + ':':<17}{printable(text)}")
    say("Nothing was written. Leave out --check to train.")


def _alone(flag: str, arguments: list[str]) -> list[str]:
    """The arguments besides a flag that takes none of Hydra's."""
    others = [argument for argument in arguments if argument != flag]
    for argument in read_command(others).arguments:
        if argument.startswith("-"):
            raise InputError(f"{flag} is for one run's config. Leave out {argument}.")
    return others


def _launch(arguments: list[str]) -> None:
    command = read_command(arguments)
    request = read_request(command)
    with plain_errors(command), supervised(request):
        launch(command._replace(arguments=request.arguments), _job)


def _job(composed: Any) -> None:
    folder, overrides = current_job()
    try:
        # Errors are handled here too, or Hydra would print a line of its own above the message.
        with exit_codes(), plain_errors():
            config = to_config(composed, overrides)
            preload_training()
            rlgrad.train(config, folder)
    finally:
        if "hydra.run.dir" not in map(key_of, overrides):
            with suppress(OSError):
                folder.rmdir()  # it is still empty only if the input was refused


def help_text() -> str:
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
