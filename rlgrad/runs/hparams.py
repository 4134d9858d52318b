"""A run's row in TensorBoard's HParams tab.

The tab opens on five columns, draws a run only if it has all of those, and can neither sort nor
filter a column that holds both numbers and text. The choices here follow from that.
"""

import re
from pathlib import Path

from rlgrad.config.keys import SCHEMA_FIELDS, default_of
from rlgrad.config.types import Settings, Summary
from rlgrad.runs.identity import code_label
from rlgrad.runs.names import (
    environment_name,
    scalar,
    short,
    show,
    with_inner_keys,
    with_typed_names,
)
from rlgrad.runs.plan import Job, Plan, find_job

Cell = float | str
_STAND_INS = ("auto", "${")  # for a number that is chosen later, or read from a variable


def hparams_row(
    folder: Path, name: str, settings: Settings, summary: Summary
) -> tuple[str, dict[str, Cell]]:
    """Return the name of a run's row, and its cells. Runs with one name are averaged.

    A run of its own has this `name`, and every setting. A job of a sweep has the swept keys, and
    shares its row with the other seeds that ran the same code.
    """
    sweep, plan, job = find_job(folder) or (None, None, None)
    choices = job.choices if job else summary.get("choices") or {}
    flat = with_inner_keys(with_typed_names(settings, choices))
    cells = {short(key): _cell(key, flat) for key in flat} | {"env": environment_name(settings)}
    if sweep and plan and job:
        typed = dict(text.lstrip("+").partition("=")[::2] for text in job.overrides)
        keys = [short(key.lstrip("+")) for key in [*plan.swept, "algo", "env"] if key != "seed"]
        cells = {key: (typed | cells).get(key) for key in keys}
        name = f"{_setting_name(plan, job)} in {sweep.name}"
        if summary.get("code"):
            name += f", code={code_label(summary['code'])}"
    return name, {key: _filterable(cell) for key, cell in cells.items() if cell is not None}


def _setting_name(plan: Plan, job: Job) -> str:
    """Return the name of the first job with the same settings, which lasts as a sweep grows."""
    seedless = job.settings | {"seed": None}
    first = next(each for each in plan.jobs if each.settings | {"seed": None} == seedless)
    return ",".join(part for part in first.name.split(",") if not part.startswith("seed=")) or "all"


def _cell(key: str, settings: Settings) -> Cell | None:
    """Return a value in a type that no other run's value can change, or None to leave it out."""
    value = scalar(settings, key)
    if _is_off_by_default(key, settings):  # null is a usual choice here, and must be a value
        return f"{value:12}" if type(value) is int else show(value)  # so that 9 sorts before 10
    if isinstance(value, bool):
        return show(value)
    is_stand_in = isinstance(value, str) and value.startswith(_STAND_INS)
    return None if is_stand_in and _may_be_a_number(key) else value


def _may_be_a_number(key: str) -> bool:
    if key in SCHEMA_FIELDS:
        return bool(re.search(r"\b(int|float)\b", str(SCHEMA_FIELDS[key].annotation)))
    return not key.endswith("._target_")


def _is_off_by_default(key: str, settings: Settings) -> bool:
    if key in SCHEMA_FIELDS:
        return SCHEMA_FIELDS[key].default is None
    is_bundled = str(settings.get("algo._target_")).startswith("rlgrad.")
    return key.startswith("algo.") and is_bundled and default_of(key, settings) is None


def _filterable(cell: Cell) -> Cell:
    """Return it without double quotes, which the tab escapes in its list and then never finds."""
    return cell.replace('"', "'") if isinstance(cell, str) else cell
