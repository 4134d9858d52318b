"""Windows by simulation, shared machines, and processes that are killed."""

import errno
import io
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import joblib
import psutil
import pytest
import torch
import yaml

from rlgrad import TrainingError, make_config, resume, train
from rlgrad.cli import self_test
from rlgrad.cli.train import main
from rlgrad.runs import atomic as files
from rlgrad.system import processes
from rlgrad.system.processes import StopRequest, allocated_cores, usable_cores
from rlgrad.system.text import for_shell
from tests.helpers import (
    COMMAND,
    SHORT_PONG,
    checkpoint,
    open_trainer,
    plain_envs,
    rewrite_checkpoint,
)
from tests.toy_envs import Counter

ROOT = Path(__file__).parents[2]
SHORT = ("env.num_envs=2", "algo.horizon=8", "train.total_steps=48", "eval.episodes=0")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def large_host(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)


@on_linux
@pytest.mark.parametrize(("quota", "cores"), [("200000 100000", 2), ("50000 100000", 1)])
def test_a_containers_quota_is_obeyed(quota, cores, large_host):
    with (
        mock.patch("os.path.exists", lambda path: path == "/sys/fs/cgroup/cpu.max"),
        mock.patch("builtins.open", mock.mock_open(read_data=quota)),
    ):
        assert usable_cores() == cores


@pytest.mark.parametrize(
    ("variables", "allocated", "usable"),
    [
        ({"OMP_NUM_THREADS": "4,2"}, 64, 4),
        ({"OMP_NUM_THREADS": "", "SLURM_CPUS_ON_NODE": "8"}, 8, 8),
        ({"OMP_NUM_THREADS": "0", "SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "3"}, 3, 3),
    ],
)
def test_openmp_and_slurm_limit_the_cores(variables, allocated, usable, large_host, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    with mock.patch.dict(os.environ, variables):
        assert (allocated_cores(), usable_cores()) == (allocated, usable)


def test_one_core_means_one_thread_and_one_process(large_host, monkeypatch, tmp_path):
    train(make_config(*SHORT, "train.torch_threads=8"), tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with mock.patch("rlgrad.envs.host.subproc.Worker", side_effect=AssertionError):
        with open_trainer(make_config(*SHORT_PONG)) as trainer:
            assert trainer.config.train.torch_threads == torch.get_num_threads() == 1
        resume(tmp_path, "train.total_steps=64")
    assert checkpoint(tmp_path)["config"]["train"]["torch_threads"] == 1


def test_submitits_own_choice_of_signal_saves_a_run(monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SUBMITIT_PREEMPT_SIGNAL", "USR1")
    with StopRequest() as stop:
        assert callable(signal.getsignal(signal.SIGUSR1))
        signal.raise_signal(signal.SIGUSR1)
        assert stop


@on_linux
@pytest.mark.parametrize(
    ("more", "hanging"),
    [
        (["env.processes=2", "+env.in_c=true"], 2),
        (["-m", "seed=0,1", "+env.in_c=true"], 1),
    ],
    ids=["a hung worker", "a sweep's hung job"],
)
def test_no_process_outlives_a_kill(more, hanging, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    env = ("env=gym", "env._target_=tests.system.hung.Hung", f"+env.notes={notes}")
    folders = (f"hydra.{kind}.dir={tmp_path / 'runs'}" for kind in ("run", "sweep"))
    run = psutil.Popen([*COMMAND, *more, *env, *folders], cwd=ROOT, stdout=subprocess.DEVNULL)
    started = []
    try:
        while len(os.listdir(notes)) < hanging or not started:
            assert run.poll() is None
            time.sleep(0.02)
            started = run.children(recursive=True)
        run.kill()
        run.wait()
        left = psutil.wait_procs(started, timeout=10)[1]
        assert [child for child in left if child.status() != psutil.STATUS_ZOMBIE] == []
    finally:
        for process in filter(psutil.Process.is_running, [run, *started]):
            process.kill()


def test_on_windows_a_helper_is_out_of_the_reach_of_ctrl_c(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with mock.patch("subprocess.Popen") as start:
        processes.start_helper("pass")
    assert start.call_args.kwargs["creationflags"] == 512


def test_a_worker_survives_ctrl_c_and_its_closed_pipe_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    envs = plain_envs(Counter, [0, 1], processes=2)
    assert not os.listdir(tmp_path)
    (worker,) = envs._workers
    worker._process.send_signal(signal.SIGINT)
    assert envs.step(torch.tensor([0, 0])).reward.tolist() == [1, 1]
    worker._process.kill()
    closed = OSError(errno.EINVAL, "as Windows reports a closed pipe")
    worker._requests.close()
    worker._requests = mock.Mock(**{"write.side_effect": closed, "close.side_effect": closed})
    with pytest.raises(TrainingError, match="its worker process died"):
        envs.step(torch.tensor([0, 0]))
    envs.close()


def test_a_run_is_saved_while_others_hold_its_files_open_briefly(monkeypatch, tmp_path):
    def replace(source, target, real=os.replace, refused=[]):  # noqa: B006
        refused.append(target)
        if Path(target).exists() and refused.count(target) <= 2:
            raise PermissionError(errno.EACCES, "as Windows refuses an open file")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    assert train(make_config(*SHORT, "checkpoint.every_steps=16"), tmp_path)["steps"] == 48
    assert [checkpoint(tmp_path, name)["steps"] for name in ("previous", "last")] == [32, 48]
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("name", ["last.pt", "previous.pt", "summary.json"])
def test_a_file_that_stays_open_is_never_written_in_place(name, monkeypatch, tmp_path):
    def replace(source, target, real=os.replace):
        if Path(target).name == name:
            raise PermissionError(errno.EACCES, "as Windows refuses an open file")
        real(source, target)

    train(make_config(*SHORT, "checkpoint.every_steps=16"), tmp_path)
    (held,) = tmp_path.rglob(name)
    before = held.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        patch.setattr(files, "_SECONDS_FOR_READERS", 0)
        with pytest.raises(TrainingError, match=f"Close any program that has {name} open"):
            resume(tmp_path, "train.total_steps=96")
    assert held.read_bytes() == before
    assert checkpoint(tmp_path, "previous")["steps"] == 32
    assert not list(tmp_path.rglob("*.partial"))
    assert resume(tmp_path, "train.total_steps=96")["steps"] == 96


def test_a_cp1252_console_ends_no_run(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "cp1252"))
    train(make_config(*SHORT), tmp_path / "é実験")
    assert b"\xe9\\u5b9f" in shown.getvalue()


@pytest.mark.parametrize("path", ["C:\\runs\\", "\\\\server\\my data\\", ".\\(a)\\", "C:\\it's\\"])
def test_a_windows_path_stays_as_it_was_typed(path, call):
    output = call(
        f"hydra.run.dir={path}", f"env.reset_options.file={path}", "--cfg=all", main=main
    )[1]
    config = yaml.safe_load(output)
    assert config["hydra"]["run"]["dir"] == config["env"]["reset_options"]["file"] == path


def test_a_printed_command_suits_the_shell(monkeypatch):
    words = "C:\\runs\\a", "seed=0,1", "my runs\\"
    monkeypatch.setattr(sys, "platform", "win32")
    assert for_shell(*words) == 'C:\\runs\\a "seed=0,1" "my runs\\\\"'


def test_an_emulator_state_in_another_format_only_restarts_the_episodes(tmp_path, capsys):
    def spoil(state):
        for env in state["ranks"][0]["collector"]["envs"]:
            env["env"]["emulator"] = b"another format"

    train(make_config(*SHORT_PONG, "env.processes=1", "train.total_steps=32"), tmp_path)
    rewrite_checkpoint(tmp_path, spoil)
    assert resume(tmp_path, "train.total_steps=64")["steps"] == 64
    assert "2 of 2 environments could not be restored" in capsys.readouterr().err


def test_the_self_test_passes_and_can_fail(call, monkeypatch):
    tasks = {"good": "network=gru", "bad": "network=nature_cnn"}
    monkeypatch.setattr(self_test, "_TASKS", tasks)
    code, output, _ = call("--self-test", main=main)
    assert code == 1
    assert "| cpu | good | ok | ok | exact | ok | ok |" in output
    assert "| cpu | bad | FAILED | - | - | - | - |" in output
    assert f"torch {torch.__version__.partition('+')[0]}" in output
