"""Kill one run many times, resume it each time, and compare it with a run left alone.

Example: python scripts/kill_and_resume.py runs/kills env=pong train.total_steps=2e5 --kills 50

The kills are SIGKILL. They take turns: at a random moment of training, as soon as a checkpoint
is being written, and at a random moment of starting up. Both runs save after every update.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

COMMAND = [sys.executable, "-c", "from rlgrad.cli.train import main; main()"]
MOMENTS = ("training", "saving", "starting")


def kill_once(
    arguments: list[str], run: Path, moment: str, delay: float, start_up_seconds: float
) -> bool:
    """Whether the kill left a checkpoint half written."""
    began = time.time()
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout
        if moment == "starting":
            time.sleep(random.uniform(0, start_up_seconds))
        else:
            process.stdout.readline()
            time.sleep(random.uniform(0, delay))
        while moment == "saving" and process.poll() is None and not is_saving(run, began):
            pass
        process.kill()
    if process.returncode >= 0:
        sys.exit(
            f"The run ended by itself with code {process.returncode}. If that is 0, "
            "give it more steps or ask for fewer kills."
        )
    return is_saving(run, began)


def is_saving(run: Path, since: float) -> bool:
    with suppress(FileNotFoundError):
        return any(path.stat().st_mtime > since for path in run.glob("checkpoints/*.partial"))
    return False


def outcome(run: Path) -> dict[str, Any]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    result: dict[str, Any] = {
        "metric rows": [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows]
    }
    for name in ("last.pt", "best.pt"):
        weights = torch.load(run / "checkpoints" / name, weights_only=True)["agent"]
        result[f"weights in {name}"] = {k: v.numpy().tobytes() for k, v in weights.items()}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="gets the runs 'alone' and 'killed'")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="of the delays")
    args = parser.parse_args()
    random.seed(args.seed)
    alone, killed = args.folder / "alone", args.folder / "killed"
    overrides = ["checkpoint.every_steps=1", *args.overrides]

    began = time.monotonic()
    command = [*COMMAND, *overrides, f"hydra.run.dir={alone}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        start_up_seconds = time.monotonic() - began
        process.communicate()
    if process.returncode:
        sys.exit(process.returncode)
    # The delays add up to about half of the training, so that the run outlasts the kills.
    delay = 1.5 * json.loads((alone / "summary.json").read_text())["seconds"] / (args.kills + 6)

    arguments, torn = [*overrides, f"hydra.run.dir={killed}"], 0
    moments = list(islice(cycle(MOMENTS), args.kills))
    for moment in moments:
        torn += kill_once(arguments, killed, moment, delay, start_up_seconds)
        arguments = [f"resume={killed}"]
    subprocess.run([*COMMAND, *arguments], check=True)

    aims = ", ".join(f"{count} while {moment}" for moment, count in Counter(moments).items())
    print(f"Killed {args.kills} times, aiming {aims}. {torn} kills cut a save short.")
    expected, found = outcome(alone), outcome(killed)
    for name in expected:
        print(f"The {name} {'are the same' if found[name] == expected[name] else 'DIFFER'}.")
    sys.exit(found != expected)


if __name__ == "__main__":
    main()
