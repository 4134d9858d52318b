"""What the parsers of `rlgrad-eval`, `rlgrad-export` and `rlgrad-report` share."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter

from rlgrad.cli.files import path


def command_parser(command: str, description: str, examples: str) -> ArgumentParser:
    epilog = f"examples:\n{examples}"
    return ArgumentParser(command, None, description, epilog, [], RawDescriptionHelpFormatter)


def agent_parser(command: str, description: str, examples: str) -> ArgumentParser:
    parser = command_parser(command, description, examples)
    add = parser.add_argument
    add("run", type=path, metavar="RUN", help="a run folder or a checkpoint file")
    add("--checkpoint", choices=("last", "best"), help="of a run folder (default: last)")
    add("--trust", action="store_true", help="let the run import and call the code that it names")
    return parser
