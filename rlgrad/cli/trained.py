"""How `rlgrad-eval` and `rlgrad-export` name an agent."""

import argparse

from rlgrad.cli.files import path


def agent_parser(command: str, description: str, examples: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        command,
        description=description,
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("run", type=path, metavar="RUN", help="a run folder or a checkpoint file")
    parser.add_argument(
        "--checkpoint", choices=("last", "best"), help="of a run folder (default: last)"
    )
    parser.add_argument(
        "--trust",
        action="store_true",
        help="let the run import and call the code that its config names",
    )
    return parser
