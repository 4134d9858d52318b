"""Time `rlgrad-report` on many copies of a sweep's runs, with every output on.

Example: python scripts/report_cost.py runs/grid --runs 250 500 1000

The copies get new seeds and learning rates, so that they form groups of five.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

COMMAND = [sys.executable, "-c", "from rlgrad.cli.report import main; main()"]
SEEDS = 5


def copy_runs(originals: list[Path], count: int, folder: Path) -> None:
    for number in range(count):
        group, seed = divmod(number, SEEDS)
        original, run = originals[group % len(originals)], folder / str(number)
        run.mkdir()
        for name in ("summary.json", "metrics.jsonl"):
            shutil.copy(original / name, run)
        config = yaml.safe_load((original / "config.yaml").read_text()) | {"seed": seed}
        config["optimizer"]["lr"] = 1e-5 * (group + 1)
        (run / "config.yaml").write_text(yaml.safe_dump(config))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--runs", type=int, nargs="+", default=[250, 500, 1000])
    args = parser.parse_args()
    originals = sorted(path.parent for path in args.sweep.glob("*/summary.json"))
    outputs = ["--html=a.html", "--plot=a.pdf", "--csv=a.csv", "--curves=b.csv"]
    outputs += ["--table=a.tex", "--json", "--seeds"]
    for count in args.runs:
        with tempfile.TemporaryDirectory() as folder:
            copy_runs(originals, count, Path(folder))
            start = time.perf_counter()
            process = subprocess.Popen(
                [*COMMAND, ".", *outputs], cwd=folder, stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("The report failed.")
            seconds = time.perf_counter() - start
        print(f"{count:,} runs: {seconds:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
