"""The speed and the memory of each feature on one core, beside SB3, SBX and an older rlgrad."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from feature_trials import ROWS
from footprint import peak_bytes

_SCRIPTS = Path(__file__).resolve().parent
_NAMES = {"sb3": "SB3", "sbx": "SBX"}


class Entry(NamedTuple):
    """One column of the table."""

    name: str
    library: str
    path: Path | None  # where Python finds it first


class Turn(NamedTuple):
    """What one process measured."""

    value: float
    peak_bytes: int


def take_turn(row: str, entry: Entry) -> Turn | None:
    """Run one trial in a fresh process. If that fails, say why and return None."""
    paths = [str(path) for path in (entry.path, _SCRIPTS) if path]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [sys.executable, _SCRIPTS / "feature_trials.py", row, entry.library, folder],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "XDG_STATE_HOME": folder},
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        peak = peak_bytes(lambda: process.poll() is not None)
        output.seek(0)
        last_line = output.read().strip().rpartition("\n")[2]
    if process.returncode:
        print(f"{entry.name} failed at {row}: {last_line}", file=sys.stderr)
        return None
    return Turn(float(last_line), peak)


def cell(turns: Sequence[Turn | None], ours: Sequence[Turn | None], is_speed: bool) -> str:
    """Return an entry's median and memory, and how many times as fast this rlgrad was."""
    pairs = [(own, turn) for own, turn in zip(ours, turns, strict=True) if own and turn]
    if len(pairs) < len(turns):
        return "failed"
    median = statistics.median(turn.value for _, turn in pairs)
    text = f"{median:,.0f}/s" if is_speed else f"{median:.1f} s"
    text += f", {max(turn.peak_bytes for _, turn in pairs) / 1e9:.2f} GB"
    if turns is ours:
        return text
    ratios = [(own.value / turn.value) ** (1 if is_speed else -1) for own, turn in pairs]
    return f"{text}; {statistics.median(ratios):.2f}x"


def print_table(
    rows: Sequence[str],
    rounds: int,
    libraries: Sequence[str],
    peers: Path | None,
    older: Path | None,
) -> None:
    """Time these rows, with the entries taking turns in each round."""
    entries = [Entry("rlgrad", "rlgrad", _SCRIPTS.parent)]
    if older:
        entries.append(Entry("The older rlgrad", "rlgrad", older.resolve()))
    entries += [Entry(_NAMES[name], name, peers and peers.resolve()) for name in libraries]
    print("\nOn one core. Each ratio says how many times as fast this rlgrad is.\n")
    print(f"| | {' | '.join(entry.name for entry in entries)} |")
    print("| --- " * (1 + len(entries)) + "|", flush=True)
    for name in rows:
        row = ROWS[name]
        turns: dict[Entry, list[Turn | None]] = {
            entry: [] for entry in entries if entry.library in row.libraries
        }
        for _ in range(rounds):
            for entry, taken in turns.items():
                taken.append(take_turn(name, entry))
        cells = {entry: cell(own, turns[entries[0]], row.is_speed) for entry, own in turns.items()}
        print(f"| {row.title} | {' | '.join(cells.get(e, '') for e in entries)} |", flush=True)
