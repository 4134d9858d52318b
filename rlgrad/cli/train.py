"""`rlgrad-train`"""

import json
import sys
import traceback
from contextlib import suppress
from typing import Any

import rlgrad
from rlgrad.cli.exits import exit_codes
from rlgrad.cli.help import help_text
from rlgrad.cli.preload import preload_training
from rlgrad.cli.sweep.arguments import read_request
from rlgrad.cli.sweep.launcher import supervised
from rlgrad.compose.arguments import Command, read_command
from rlgrad.compose.messages import plain_errors
from rlgrad.compose.overrides import key_of
from rlgrad.compose.running import current_job, launch, origins, to_config
from rlgrad.config.keys import flatten
from rlgrad.errors import InputError, unwritable_folder
from rlgrad.system.output import say
from rlgrad.system.text import printable, table


def main() -> None:
    arguments = sys.argv[1:]
    with exit_codes():
        if {"-h", "--help"} & set(arguments):
            print(help_text())
        elif "--self-test" in arguments:
            _self_test(arguments)
        elif "resume" in map(key_of, arguments):
            _resume(arguments)
        elif "--explain" in arguments:
            _explain([argument for argument in arguments if argument != "--explain"])
        elif "--check" in arguments:
            _check([argument for argument in arguments if argument != "--check"])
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
    rlgrad.resume(run, *(argument for argument in arguments if key_of(argument) != "resume"))


def _explain(arguments: list[str]) -> None:
    command = read_command(arguments)
    _refuse_flags(command, "--explain shows the config of one run")
    values, sources = flatten(rlgrad.make_config(*arguments)), origins(command)
    rows = [
        (k, json.dumps(v, ensure_ascii=False), sources[k])
        for k, v in values.items()
        if k in sources
    ]
    say(table([("Key", "Value", "From"), *rows], left=3))


def _check(arguments: list[str]) -> None:
    _refuse_flags(read_command(arguments), "--check tries one run")
    config = rlgrad.make_config(*arguments)

    from rlgrad.training.check import check  # here, so that --help does not wait for torch

    for label, text in check(config):
        say(f"{label + ':':<17}{printable(text)}")
    say("Nothing was written. Leave out --check to train.")


def _refuse_flags(command: Command, reason: str) -> None:
    if flag := next((argument for argument in command.arguments if argument[:1] == "-"), None):
        raise InputError(f"{reason}. Leave out {flag}.")


def _launch(arguments: list[str]) -> None:
    command = read_command(arguments)
    request = read_request(command)
    try:
        with plain_errors(command), supervised(request):
            launch(command._replace(arguments=request.arguments), _job)
    except OSError as error:
        # Hydra makes the folder before the job starts. Any other failure keeps its traceback.
        frames = traceback.extract_tb(error.__traceback__)
        if any(frame.filename == __file__ and frame.name == "_job" for frame in frames):
            raise
        raise unwritable_folder(error.filename, error) from None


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
