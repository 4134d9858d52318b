"""However a sweep is grown, extended, stopped and killed, it ends with the same runs."""

import itertools
import os
import random
import signal
import sys
from collections import Counter
from unittest import mock

import pytest

from rlgrad import make_config, resume, train
from rlgrad.cli.train import main
from rlgrad.runs.plan import job_states, read_plan
from rlgrad.training.trainer import Trainer
from tests.helpers import assert_same_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks the test's process")

FIXED = (
    *("env.num_envs=2", "algo.horizon=8", "algo.epochs=1", "network.hidden=[4]"),
    *("eval.episodes=1", "checkpoint.every_steps=16", "optimizer.schedule=linear"),
    *("algo.gamma=0.9", "log.quiet=true", "device.replay=false"),
)
AXES = {"seed": [0, 1], "optimizer.lr": [0.01, 0.02], "algo.gamma": [0.9, 0.5]}


def run_in_a_fork(arguments, log, fault):
    """Runs the command, and notes each update in `log`. Returns its exit code.

    A fault is a signal, and the number of updates and renamed files after which it comes.
    """
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    events = itertools.count()
    advance, replace = Trainer.advance, os.replace

    def count_event():
        if fault and next(events) == fault[1]:
            os.kill(os.getpid(), fault[0])

    def noted_advance(trainer):
        config = trainer.config
        with log.open("a") as file:
            print(config.seed, config.optimizer.lr, config.algo.gamma, trainer.steps, file=file)
        count_event()
        return advance(trainer)

    def counted_replace(*paths):
        replace(*paths)
        count_event()

    code = 70
    try:
        with (
            mock.patch.object(Trainer, "advance", noted_advance),
            mock.patch.multiple(os, replace=counted_replace, fsync=lambda _: None),
            mock.patch.object(sys, "argv", ["-", *arguments]),
        ):
            main()
        code = 0
    except SystemExit as stop:
        code = stop.code
    finally:
        os._exit(code)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_any_history_ends_like_the_final_grid_left_alone(seed, tmp_path):
    rng = random.Random(seed)
    folder, log = tmp_path / "sweep", tmp_path / "updates"
    grid = {key: values[:1] for key, values in AXES.items()}
    budgets = [32]
    train(make_config(*FIXED, "train.total_steps=16"), tmp_path / "imports")
    kills = 0

    def give(*arguments, may_fail=True):
        nonlocal kills
        fault = (rng.choice([signal.SIGTERM, signal.SIGKILL]), rng.randrange(20))
        code = run_in_a_fork(arguments, log, fault if may_fail else None)
        assert code in (0, 143, -signal.SIGTERM, -signal.SIGKILL)
        kills += code == -signal.SIGKILL
        return code

    give(
        "-m",
        *FIXED,
        "seed=0",
        "optimizer.lr=0.01",
        "train.total_steps=32",
        f"hydra.sweep.dir={folder}",
    )
    moves = [*rng.sample(list(AXES), 2), "extend", "extend", "go on", "go on"]
    for move in rng.sample(moves, len(moves)):
        if move == "extend":
            budgets.append(budgets[-1] + 32)
            give(f"resume={folder}", f"train.total_steps={budgets[-1]}")
        elif move == "go on":
            give(f"resume={folder}")
        else:
            grid[move] = AXES[move]
            values = rng.choice([grid[move], grid[move][1:]])
            give("-m", f"resume={folder}", f"{move}={','.join(map(str, values))}")
    assert give(f"resume={folder}", may_fail=False) == 0

    plan = read_plan(folder)
    assert set(job_states(folder, plan).values()) == {"finished"}
    found = {tuple(job.settings[key] for key in grid): job.name for job in plan.jobs}
    assert (sorted(found), len(plan.jobs)) == (sorted(itertools.product(*grid.values())), 4)
    for index, (values, name) in enumerate(found.items()):
        alone = tmp_path / f"alone{index}"
        settings = dict(zip(grid, values, strict=True)) | {"train.total_steps": budgets[0]}
        train(make_config(*FIXED, settings), alone)
        for budget in budgets[1:]:
            resume(alone, f"train.total_steps={budget}")
        assert_same_run(folder / name, alone)
    updates = Counter(log.read_text().splitlines())
    assert len(updates) == 4 * budgets[-1] // 16
    assert updates.total() - len(updates) <= kills  # each may lose the update since a checkpoint
