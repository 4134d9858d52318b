"""Run the tests on each version of Python that rlgrad claims, and with its lowest dependencies.

Example: python scripts/test_versions.py 3.12 lowest

It needs uv, which finds or fetches each Python. A path to a Python works in place of a number.
Arguments after -- go to pytest.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def passes(choice: str, folder: str, pytest_arguments: list[str]) -> bool:
    python, resolution = ("3.11", "lowest-direct") if choice == "lowest" else (choice, "highest")
    programs = Path(folder, "Scripts" if os.name == "nt" else "bin")
    install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", f"--python={folder}"]
    commands = [
        ["uv", "venv", "--quiet", f"--python={python}", folder],
        [*install, f"--resolution={resolution}", "--editable", "."],
        [*install, "--editable", ".[test]"],  # which keeps what is there
        [str(programs / "rlgrad-train"), "--self-test"],
        [str(programs / "pytest"), "--quiet", *pytest_arguments],
    ]
    return not any(subprocess.run(command, cwd=ROOT).returncode for command in commands)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("choices", nargs="*", default=["3.11", "3.12", "3.13", "lowest"])
    arguments = sys.argv[1:]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    results = {}
    for choice in parser.parse_args(arguments[:end]).choices:
        with tempfile.TemporaryDirectory() as folder:
            results[choice] = passes(choice, folder, arguments[end + 1 :])
    for choice, has_passed in results.items():
        print(f"{choice}: {'passed' if has_passed else 'FAILED'}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
