import json
from functools import partial
from pathlib import Path

import pytest

from rlgrad.cli.report import main
from tests.report.helpers import (
    write_runs,
)


@pytest.fixture
def command(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(call, main=main)


@pytest.fixture
def report(command):
    return lambda *arguments: json.loads(command(*arguments or ["runs"], "--json")[1])


@pytest.fixture
def two_groups(command):
    write_runs("runs/a", [1, 2, 3, 10], "algo=ppo")
    write_runs("runs/b", [11, 12, 13, 20], "algo=reinforce")


@pytest.fixture
def grid(command):
    """PPO is best at the middle rate, and REINFORCE at the highest."""
    for algo, means in (("ppo", (10, 90, 50)), ("reinforce", (5, 20, 40))):
        for lr, mean in zip(("1e-4", "1e-3", "1e-2"), means, strict=True):
            scores = [mean + seed for seed in range(5)]
            write_runs(f"runs/{algo}{lr}", scores, f"algo={algo}", f"optimizer.lr={lr}")


@pytest.fixture
def diverging(command):
    """In two environments, the high rate scores best where it does not diverge: 4 runs of 10."""
    Path("b.csv").write_text("environment,random,reference\nCartPole-v1,0,100\nAcrobot-v1,0,100\n")
    for env in ("cartpole", "acrobot"):
        low, high = ((f"env={env}", f"optimizer.lr={lr}") for lr in (0.1, 0.2))
        write_runs(f"runs/{env}/low", range(60, 70), *low)
        write_runs(f"runs/{env}/high", [100] * 4, *high)
        write_runs(f"runs/{env}/high", [100] * 6, *high, first_seed=4, status="failed", eval=None)
    return "runs", "--baselines", "b.csv"
