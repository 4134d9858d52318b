"""Installs rlgrad into .venv, without torch's CUDA libraries on a Linux machine that has no GPU.

Example: python3 install.py test

Apart from that choice, it is the same as `pip install -e ".[EXTRAS]"`.
"""

from __future__ import annotations  # an old Python must get as far as the message

import argparse
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def has_nvidia_gpu() -> bool:
    """Return whether NVIDIA's driver lists a GPU."""
    return bool(shutil.which("nvidia-smi")) and not run(["nvidia-smi", "-L"]).returncode


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    """Run a command, and capture its output."""
    return subprocess.run(command, capture_output=True, text=True)


def cpu_build(pip: list[str], index: list[str]) -> str | None:
    """Return the newest CPU build of torch there that rlgrad can use, such as 2.13.0+cpu."""
    (lowest,) = re.findall(r'"torch>=([\d.]+)"', (ROOT / "pyproject.toml").read_text("utf-8"))
    listed = run([*pip, "index", "versions", "torch", "--retries=0", "--timeout=10", *index]).stdout
    found = re.findall(r"([\d.]+)\+cpu", listed.partition("INSTALLED")[0])
    return next((f"{number}+cpu" for number in found if parts(number) >= parts(lowest)), None)


def parts(version: str) -> list[int]:
    """Return a version's numbers."""
    return [int(part) for part in version.split(".")]


def install_cpu_torch(pip: list[str]) -> None:
    """Install that build from the user's own package index, or else from PyTorch's."""
    for index in ([], [f"--index-url={CPU_INDEX}"]):
        if build := cpu_build(pip, index):
            subprocess.run([*pip, "install", "--no-deps", f"torch=={build}", *index], check=True)
            return
    print("No CPU build of torch can be reached, so this takes the usual one, of several GB.")


def main() -> None:
    """Make a virtual environment, and install rlgrad into it."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("extras", nargs="*", help="such as test, box2d or wandb")
    parser.add_argument("--into", type=Path, default=ROOT / ".venv", help="default: .venv")
    parser.add_argument("--cuda", action="store_true", help="for a GPU that this machine lacks")
    args = parser.parse_args()
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit(
            "rlgrad needs Python 3.11 to 3.13. Run this with one, as in: python3.12 install.py"
        )
    python = args.into / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(args.into, with_pip=True, symlinks=os.name != "nt")
    pip = [str(python), "-m", "pip", "--disable-pip-version-check"]
    lacks_torch = run([*pip, "show", "torch"]).returncode
    if sys.platform == "linux" and lacks_torch and not (args.cuda or has_nvidia_gpu()):
        install_cpu_torch(pip)
    extras = f"[{','.join(args.extras)}]" if args.extras else ""
    subprocess.run([*pip, "install", "--editable", f"{ROOT}{extras}"], check=True)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # pip has said why
