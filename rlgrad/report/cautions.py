"""Notes and warnings on what could make a comparison unfair."""

from collections.abc import Iterator
from typing import Any

from rlgrad.config.keys import evaluation_changes
from rlgrad.report.edits import CODE, edited
from rlgrad.report.groups import (
    Group,
    all_runs,
    differing_settings,
    split,
)
from rlgrad.report.settings import is_number
from rlgrad.system.text import as_overrides


def tuning_warnings(groups: list[Group], keys: list[str]) -> Iterator[str]:
    """Yield warnings of a best value at the edge of its range, and of unequal efforts."""
    scored = [group for group in groups if group.scores and not group.settings["policy"]]
    for group in scored:
        best = group.tried[0]
        tied = differing_settings(g for g in group.tried if sum(g.scores) == sum(best.scores))
        for key in keys:
            value = best.settings.get(key)
            numbers: Any = set(
                filter(is_number, (other.settings.get(key) for other in group.tried))
            )
            # Nothing lies beyond zero, and a value that makes runs fail is too extreme already.
            if len(numbers) < 2 or key in tied or not value or best.failed:
                continue
            if edge := {min(numbers): "lowest", max(numbers): "highest"}.get(value):
                yield (
                    f"The best value for {group.name} may lie beyond the range: "
                    f"{key}={value} is the {edge} that was tried."
                )
    efforts = {
        "tuning, in settings tried": {group.name: len(group.tried) for group in scored},
        "budgets, in steps": {group.name: group.settings["train.total_steps"] for group in scored},
    }
    for what, amounts in efforts.items():
        if len(set(amounts.values())) > 1:
            listed = (f"{k} {v:,}" if is_number(v) else f"{k} {v}" for k, v in amounts.items())
            yield f"The groups had unequal {what}: {', '.join(listed)}."


def edits(title: str, groups: list[Group]) -> Iterator[str]:
    """Yield a warning if the user's code or data was edited between or during the runs."""
    runs = all_runs(groups)
    parts = sorted({part for part, _ in edited(run.versions for run in runs)})
    if not parts:
        return
    examples = {run.settings[CODE]: run.path for run in runs if CODE in run.settings}
    listed = "; ".join(f"{CODE}={label} is that of {path}" for label, path in examples.items())
    names = [title if part.startswith("env") else part for part in parts]
    text = (
        f"The code or data of {' and '.join(dict.fromkeys(names))} was edited between or during "
        f"these runs, so each version is a group of its own: {listed}."
    )
    if title in names:
        text += " Their scores may not be comparable."
    yield text


def own_evaluations(groups: list[Group]) -> Iterator[str]:
    """Yield a note for the groups that were evaluated in another environment."""
    for alike in split(groups, lambda group: evaluation_changes(group.runs[0].settings)):
        if changes := evaluation_changes(alike[0].runs[0].settings):
            yield (
                f"The evaluation environment of {'; '.join(group.name for group in alike)} differs "
                f"from that of training: it has {as_overrides(changes)}. "
                "The curves show the scores of training."
            )
