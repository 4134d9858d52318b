"""What a report says of a sweep: where it stands, and how to go on."""

import shlex
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from rlgrad.report.conclusion import LINK, conclusion
from tests.report.helpers import config_values, finish_job, verdict, write_plan, write_runs

RATES = (0.1, 0.2, 0.3, 0.4)


def jobs_of(command):
    """The overrides of each job that the command would run."""
    jobs = []
    for each in command.split(" && "):
        *swept, seeds, _ = shlex.split(each)[2:]
        first, end = map(int, seeds.removeprefix("seed=range(").rstrip(")").split(","))
        pairs = (text.split("=") for text in swept)
        grid = [[f"{key}={value}" for value in values.split(",")] for key, values in pairs]
        jobs += product(*grid, range(first, end))
    return jobs


def test_an_unfinished_sweep_says_where_it_is_and_asks_for_no_seeds(report, command):
    jobs = write_plan("runs", range(3), optimizer_lr=RATES)
    for score, (path, overrides) in enumerate(list(jobs.items())[:6]):
        finish_job(path, overrides, score, status="interrupted" if score == 5 else "finished")
    text = command("runs")[1]
    assert text.startswith("Sweep runs: 5 of 12 jobs have finished, 1 stopped, 6 not started.")
    assert "rlgrad-train resume=runs" in text
    result = report()
    assert (result["more_seeds"], result["sweeps"][0]["waiting"]) == ({}, 6)
    assert verdict(result).endswith("Wait for the 7 unfinished runs.")


@pytest.mark.parametrize("seed", range(4))
def test_more_seeds_go_to_the_leader_and_its_rivals_and_are_few(seed, report):
    rng = np.random.default_rng(seed)
    jobs = write_plan("runs", range(6), algo=("ppo", "a2c"), optimizer_lr=RATES)
    means = dict(
        zip({tuple(each[:2]): 0 for each in jobs.values()}, rng.permutation(8), strict=True)
    )
    for path, overrides in jobs.items():
        place = means[tuple(overrides[:2])]
        noise = int(overrides[-1][-1])
        finish_job(path, overrides, float(noise + 1.01 * place + 100 * (place > 4)))
    result = report()
    (more,) = result["more_seeds"].values()
    planned = jobs_of(more["command"])
    assert {" ".join(job[:2]) for job in planned} == {g["name"] for g in result["groups"][:3]}
    assert len(set(planned)) == len(planned) == more["jobs"] <= 100 < 3 * more["needed"]
    assert min(job[-1] for job in planned) == 6


def test_a_name_has_the_swept_keys_before_their_other_values_have_run(report):
    jobs = write_plan(
        "runs", [0], env=("cartpole", "acrobot"), algo=("ppo", "a2c"), optimizer_lr=RATES
    )
    for index in (0, 9):
        finish_job(*list(jobs.items())[index], 1)
    result = report("runs", "--baseline", "algo=ppo optimizer.lr=0.1")
    methods = [group["method"] for group in result["groups"]]
    assert methods == ["algo=ppo optimizer.lr=0.2", "algo=ppo optimizer.lr=0.1"]
    assert "Acrobot-v1 has no finished run of the baseline." in result["notes"]


def test_the_conclusion_has_the_ranking_the_best_run_and_the_link(command):
    for score, job in enumerate(write_plan("my runs", range(2), optimizer_lr=RATES[:2]).items()):
        finish_job(*job, score)
    text = conclusion(Path("my runs"))
    assert 0 < text.index("optimizer.lr=0.2") < text.index("optimizer.lr=0.1")
    assert f"with 3: {Path('my runs/optimizer.lr=0.2,seed=1')}" in text
    assert text.endswith(LINK)
    Path("empty").mkdir()
    assert conclusion(Path("empty")).startswith("Report:")


def test_a_conclusion_on_many_environments_has_a_row_for_each(command):
    for size in range(7):
        env = config_values()["env"] | {"kwargs": {"size": size}}
        write_runs(f"runs/{size}", [size], changes={"env": env})
    lines = conclusion(Path("runs")).splitlines()
    assert (len(lines), lines[8].split()[1:4]) == (13, ["env.kwargs.size=6", "algo=ppo", "6"])


def test_runs_that_all_failed_get_no_advice_to_add_seeds(report):
    write_runs("runs/a", [1], "algo=ppo", status="failed", eval=None)
    write_runs("runs/b", [1], "algo=a2c", status="failed", eval=None)
    assert (verdict(report()), report()["more_seeds"]) == ("Every run so far has failed.", {})
