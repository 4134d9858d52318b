"""The time and memory that child processes take. Needs the `benchmark` extra."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil


def peak_bytes(is_done: Callable[[], bool]) -> int:
    """The peak of the resident sizes of all processes that this one has started, summed."""
    peak = 0
    while not is_done():
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process().children(recursive=True)
            peak = max(peak, sum(child.memory_info().rss for child in children))
        time.sleep(0.5)
    return peak


def run_and_watch(command: list[str]) -> tuple[float, int]:
    """The command's seconds and peak bytes. If it fails, so does the script."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak = peak_bytes(lambda: process.poll() is not None)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak
