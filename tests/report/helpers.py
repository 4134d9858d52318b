"""Run folders with known scores, and readers of a report's outputs."""

import csv
import json
import re
from functools import cache
from itertools import product
from pathlib import Path

import yaml

from rlgrad import make_config
from rlgrad.config.keys import flatten
from rlgrad.runs.migrate import FORMAT
from rlgrad.runs.plan import Job, editing_plan


@cache
def config_values(*overrides):
    return make_config("eval.greedy=false", *overrides).model_dump(mode="json")


def write_runs(folder, scores, *overrides, first_seed=0, changes=None, evaluation=None, **summary):
    """One for each score. Its curve rises evenly to that score over 1,000 steps and 10 seconds."""
    for seed, score in enumerate(scores, start=first_seed):
        run = Path(folder, f"seed={seed}")
        run.mkdir(parents=True)
        config = config_values(*overrides) | {"seed": seed} | (changes or {})
        (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        rows = [
            row
            for i in range(1, 101)
            for row in (
                {"step": 10 * i, "episode/return": score * i / 100},
                {"step": 10 * i, "loss/total": -score, "time/seconds": i / 10},
            )
        ]
        (run / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        solved = {"steps": 100 * (seed + 1), "seconds": seed + 1} if score >= 10 else None
        result = {"format": FORMAT, "status": "finished", "steps": 1000}
        result["eval"] = {"mean": score, **(evaluation or {})}
        (run / "summary.json").write_text(json.dumps(result | {"solved": solved} | summary))


def names(result):
    return [group["name"] for group in result["groups"]]


def verdict(result):
    (text,) = result["verdicts"].values()
    return text


def unpadded(name):
    return re.sub(" +", " ", Path(name).read_text(encoding="utf-8"))


def read_csv(name):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8").splitlines(keepends=True)))


def without(section, *keys):
    return {key: value for key, value in section.items() if key not in keys}


def write_plan(folder, seeds, **swept):
    """A sweep over these keys' values. Returns the overrides of each job, by its folder."""
    grid = {key.replace("_", "."): values for key, values in swept.items()} | {"seed": seeds}
    jobs = {}
    Path(folder).mkdir(parents=True, exist_ok=True)
    with editing_plan(Path(folder)) as plan:
        plan.swept = list(grid)
        for values in product(*grid.values()):
            overrides = [f"{key}={value}" for key, value in zip(grid, values, strict=True)]
            settings = flatten(config_values(*overrides[:-1])) | {"seed": values[-1]}
            plan.jobs.append(Job(name=",".join(overrides), settings=settings, overrides=overrides))
            jobs[Path(folder, plan.jobs[-1].name)] = overrides
    return jobs


def finish_job(path, overrides, score, **summary):
    """Writes the run of one job of `write_plan`."""
    seed = int(overrides[-1].removeprefix("seed="))
    write_runs(path.parent, [score], *overrides[:-1], first_seed=seed, **summary)
    (path.parent / f"seed={seed}").rename(path)
