"""The two scores of each environment that normalise to 0 and to 1."""

import csv
import math
import re
from pathlib import Path

from rlgrad.errors import InputError

_ATARI = Path(__file__).with_name("atari.csv")
_FORMAT = "Give lines of ENVIRONMENT,RANDOM,REFERENCE under a header, such as CartPole-v1,22,500."
Baselines = dict[str, tuple[float, float]]


def read_baselines(own: Path | None) -> Baselines:
    return _read(_ATARI) | (_read(own) if own else {})


def baseline_of(names: list[str], baselines: Baselines) -> tuple[float, float] | None:
    """For the first of an environment's names that has one. ALE/Pong-v5 is pong."""
    plain = [re.sub(r"^ALE/|(NoFrameskip)?-v\d+$", "", name) for name in names]
    return next(filter(None, (baselines.get(_folded(name)) for name in [*names, *plain])), None)


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", name.lower())


def _read(file: Path) -> Baselines:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "save it as CSV in UTF-8"
        raise InputError(f"--baselines {file} cannot be read: {cause}.") from None
    delimiter = max(",;\t", key=lambda mark: sum(line.count(mark) >= 2 for line in lines))
    baselines: Baselines = {}
    for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        name, *scores = [cell.strip() for cell in row if cell.strip()] or ["#"]
        is_heading = not baselines and not any(re.match(r"[-+.\u2212]?\d", cell) for cell in scores)
        if is_heading and len(scores) == 2 and scores[1].lower().startswith("random"):
            raise InputError(f"{file}, line {number}: the random score must come first. {_FORMAT}")
        if name.startswith("#") or is_heading:
            continue
        try:
            low, high = (float(score.replace("\u2212", "-")) for score in scores)
        except ValueError:
            low = high = math.nan
        if not (math.isfinite(low) and math.isfinite(high)) or low == high:
            raise InputError(
                f"{file}, line {number}: {name} should have two different numbers, written as in "
                f"1234.5, but has {scores}. {_FORMAT}"
            )
        if baselines.setdefault(_folded(name), (low, high)) != (low, high):
            raise InputError(f"{file}, line {number}: {name} is there twice. Keep one.")
    if not baselines:
        raise InputError(f"{file} holds no scores. {_FORMAT}")
    return baselines
