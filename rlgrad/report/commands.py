"""The command that adds seeds to the sweep which some runs came from."""

from collections.abc import Sequence

from rlgrad.report.groups import Group
from rlgrad.runs.reading import read_sweep_arguments
from rlgrad.system.text import for_shell

_REPLACED = ("seed", "hydra.sweep.dir", "hydra.mode", "hydra/engine")


def add_seeds(groups: Sequence[Group], needed: int) -> str:
    runs = [run for group in groups for run in group.runs]
    first = 1 + max(run.settings.get("seed", 0) for run in runs)
    seeds = f"seed=range({first},{first + needed - min(len(g.scores) for g in groups if g.scores)})"
    commands = []
    for folder in dict.fromkeys(run.path.parent for run in runs):
        arguments = read_sweep_arguments(folder)
        if arguments is None or "hydra/sweeper=optuna" in arguments:
            return f"rlgrad-train -m {for_shell(seeds)}, with each group's own arguments"
        kept = [a for a in arguments if a.partition("=")[0].lstrip("+") not in _REPLACED]
        commands.append(for_shell("rlgrad-train", "-m", *kept, seeds, f"hydra.sweep.dir={folder}"))
    return " && ".join(commands)
