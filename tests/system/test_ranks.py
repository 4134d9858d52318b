import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from rlgrad import TrainingError, make_config, resume
from rlgrad.rollout.buffer import Rollout
from rlgrad.system.ranks import _connection, cause_recorded
from tests.helpers import (
    assert_same_run,
    checkpoint,
    open_trainer,
    rows,
    same_weights,
    summary,
    update_gradient,
)
from tests.system.two_ranks import ONE_STEP, UNEVEN, UPDATES

pytestmark = pytest.mark.slow

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(3, "three_ranks", folder)
    torchrun(2, "two_ranks", folder)
    return folder


def torchrun(count, module, folder):
    env = {"PYTHONPATH": str(Path(__file__).parents[2]), "GLOO_SOCKET_IFNAME": LOOPBACK}
    command = [
        sys.executable,
        *TORCHRUN,
        f"--nproc-per-node={count}",
        "-m",
        f"tests.system.{module}",
    ]
    subprocess.run(command, cwd=folder, env=os.environ | env, check=True, timeout=200)


def both(folder, kind, name):
    return [torch.load(folder / f"rank_{rank}.pt")[kind][name] for rank in range(2)]


@pytest.mark.parametrize("algo", UPDATES)
def test_the_gradient_is_that_of_one_process_on_the_joined_batch(algo, folder):
    (first, gradient), (second, twin) = both(folder, "updates", algo)
    assert first["valid"].sum() != second["valid"].sum()
    joined = {key: pad_sequence([first[key], second[key]]).flatten(1, 2) for key in first}
    with open_trainer(make_config(*ONE_STEP, *UPDATES[algo])) as trainer:
        expected, _ = update_gradient(trainer, Rollout(**joined))
    assert torch.equal(gradient, twin)
    torch.testing.assert_close(gradient, expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("algo", UNEVEN)
def test_weights_and_normalisers_stay_identical(algo, folder):
    first, second = both(folder, "weights", algo)
    assert same_weights(first, second)
    assert first["return_scale"].all()


def test_a_signal_to_one_rank_stops_both_and_the_run_resumes_exactly(folder):
    assert torch.load(folder / "stopped.pt")["steps"] == 160
    assert_same_run(folder / "whole", folder / "broken")


def test_one_rank_records_the_episodes_of_both(folder):
    steps = [row["step"] for row in rows(folder / "whole", "episode/return")]
    assert steps == sorted(steps)
    assert len(steps) == summary(folder / "whole")["episodes"] == 192 // 3
    assert len(list((folder / "whole").glob("events.*"))) == 1


def test_one_process_can_go_on_with_the_run(folder, tmp_path):
    run = shutil.copytree(folder / "whole", tmp_path / "run")
    assert summary(run)["ranks"] == 2
    assert resume(run, "train.total_steps=224")["steps"] == 224
    assert summary(run)["ranks"] == 1
    older = shutil.copy(
        folder / "whole" / "checkpoints" / "last.pt", run / "checkpoints" / "old.pt"
    )
    assert resume(older, "train.total_steps=208")["steps"] == 208


def test_three_ranks_stop_and_go_on_as_two(folder):
    stopped = torch.load(folder / "three.pt")
    assert (stopped["steps"], len(stopped["ranks"])) == (96, 3)
    last = checkpoint(folder / "three")
    assert (last["steps"], len(last["ranks"])) == (192, 2)
    assert summary(folder / "three")["status"] == "finished"


def test_torchrun_is_told_the_cause_and_not_a_broken_connection(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_ERROR_FILE", str(file := tmp_path / "error.json"))
    with pytest.raises(TrainingError), cause_recorded(), _connection():
        raise RuntimeError("connection reset")
    assert not file.exists()
    with pytest.raises(ZeroDivisionError), cause_recorded():
        raise ZeroDivisionError("the cause")
    assert "the cause" in file.read_text()
