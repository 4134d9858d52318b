import os
import signal
import subprocess
import sys
import time
from functools import partial
from unittest import mock

import pytest

from rlgrad import make_config, train
from rlgrad.cli.train import main
from rlgrad.frontend import sweeping
from rlgrad.system import processes
from rlgrad.system.processes import usable_cores
from tests.helpers import COMMAND, after_updates, assert_same_run, contents, summary
from tests.sweep.helpers import SHORT, names, own_file, saved_config, toy


def test_sweeps_that_start_together_get_folders_of_their_own(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch("hydra.core.utils.datetime") as clock:
        clock.now().strftime.return_value = "same_second"
        for _ in range(2):
            assert call("-m", "seed=3,4", *SHORT, main=main)[0] == 0
    runs = sorted(tmp_path.glob("runs/sweep_same_second_*/*/"))
    assert [(run.name, saved_config(run)["seed"]) for run in runs] == [
        ("seed=3", 3),
        ("seed=4", 4),
    ] * 2


def test_failed_jobs_are_named_and_do_not_stop_the_others(sweep, tmp_path):
    code, output, errors = sweep(*toy("Faulty"), "+env.fault=raise,a,b,quit,c,d", *SHORT)
    assert (code, errors) == (1, "Error: 2 of 6 jobs failed, as listed above.\n")
    assert [summary(tmp_path / f"env.fault={n}")["status"] for n in "abcd"] == ["finished"] * 4
    assert "env.fault=raise: ZeroDivisionError: the user's own bug" in output
    assert "it called sys.exit(3)" in output
    assert "toy_envs.py" in (tmp_path / "env.fault=raise" / "error.txt").read_text()


def test_a_repeated_sweep_skips_resumes_and_matches_runs_made_alone(sweep, tmp_path):
    with after_updates(3, partial(os.kill, os.getpid(), signal.SIGTERM)):
        code, output, _ = sweep("seed=0,1,2", *SHORT)
    assert code == 143
    assert (
        f"1 of 3 jobs finished, 1 stopped, 1 waiting.\nTo go on: rlgrad-train resume={tmp_path}"
        in output
    )
    finished = contents(tmp_path / "seed=0")

    code, output, _ = sweep("seed=0,1,2", *SHORT)
    assert (code, contents(tmp_path / "seed=0")) == (0, finished)
    assert "Resuming at step 64" in output
    for seed in range(3):
        train(make_config(*SHORT, f"seed={seed}"), tmp_path / f"alone{seed}")
        assert_same_run(tmp_path / f"seed={seed}", tmp_path / f"alone{seed}")


def test_a_budget_only_grows_and_leaves_a_solved_run_as_it_is(sweep, command, tmp_path):
    stop = ("env.target_score=1,1000", "train.stop_when_solved=true", "train.stop_window=1")
    sweep(*stop, *SHORT)
    assert command(f"resume={tmp_path}", "train.total_steps=0.192k")[0] == 0
    assert [summary(tmp_path / name)["steps"] for name in names(tmp_path)] == [64, 192]
    code, _, errors = command(f"resume={tmp_path}", "train.total_steps=150")
    assert (code, "can only grow" in errors) == (2, True)


@pytest.mark.parametrize("override", ["-m", "hydra/launcher=joblib"])
def test_a_setting_that_has_no_effect_gets_a_warning(override, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, errors = call(override, "hydra.run.dir=a", *SHORT, main=main)
    assert (code, "has no effect" in errors) == (0, True)


def test_a_missing_engine_is_answered_with_its_install_command(sweep, monkeypatch):
    monkeypatch.setattr(sweeping, "find_spec", lambda _: None)
    assert 'pip install ".[optuna]"' in sweep("hydra/sweeper=optuna")[2]


def test_the_joblib_launchers_keys_need_no_plug_in(sweep, monkeypatch):
    monkeypatch.setattr(sweeping, "find_spec", lambda _: None)
    keys = ("hydra.launcher.n_jobs=2", "hydra.launcher.batch_size=1")
    assert sweep("seed=0,1", "hydra/launcher=joblib", *keys, "--explain")[0] == 0


@pytest.mark.parametrize("in_a_file", [False, True])
def test_slurm_gets_one_array_with_rlgrads_settings(in_a_file, sweep, tmp_path, monkeypatch):
    executor = mock.Mock()
    executor().map_array.side_effect = RuntimeError("sbatch: error\nmore")
    monkeypatch.setattr("submitit.AutoExecutor", executor)
    chosen = ["hydra/launcher=submitit_slurm", "hydra.launcher.partition=big"]
    if in_a_file:
        text = "defaults: [override /hydra/launcher: submitit_slurm]\n"
        text += "hydra: {launcher: {partition: big}}"
        chosen = [own_file(tmp_path, "experiment/big", text), "experiment=big"]
    code, _, errors = sweep("seed=0,1,2", *chosen)
    assert (code, errors) == (1, "Error: The launcher stopped the sweep: sbatch: error\n")
    assert executor.call_args == mock.call(
        f"{tmp_path}/.submitit/%j", "slurm", slurm_max_num_timeout=50
    )
    options = executor().update_parameters.call_args.kwargs
    assert (options["slurm_partition"], options["cpus_per_task"]) == ("big", 2)
    assert len(executor().map_array.call_args.args[1]) == 3


@pytest.mark.skipif(usable_cores() < 2 or sys.platform != "linux", reason="needs two Linux cores")
@pytest.mark.slow
def test_a_parallel_sweep_that_is_killed_ends_like_runs_made_alone(tmp_path):
    large = ("network.hidden=[320,320]", "algo.epochs=1", "algo.horizon=32", "env.num_envs=4")
    overrides = (*large, "train.total_steps=2400", "checkpoint.every_steps=300", "eval.episodes=1")
    two_cores = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]
    command = [*two_cores, *COMMAND, "-m", "seed=0,1", *overrides]
    command.append(f"hydra.sweep.dir={tmp_path}")

    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while not (tmp_path / "seed=1" / "checkpoints" / "previous.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
        process.communicate(timeout=60)  # which returns once the workers have gone too
    assert summary(tmp_path / "seed=1")["status"] == "running"

    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "2 at a time" in result.stdout) == (0, True)
    for seed in range(2):
        run, alone = tmp_path / f"seed={seed}", tmp_path / f"alone{seed}"
        assert saved_config(run)["train"]["torch_threads"] == 1  # alone it would take two
        train(make_config(*overrides, f"seed={seed}", "train.torch_threads=1"), alone)
        assert_same_run(run, alone)


@pytest.mark.slow
def test_worker_processes_work_under_the_parallel_launcher(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "allocated_cores", lambda: 4)
    assert sweep("seed=0,1", "hydra/launcher=joblib", "env.processes=2", *SHORT)[0] == 0
    assert [summary(tmp_path / name)["steps"] for name in names(tmp_path)] == [128, 128]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.slow
def test_a_job_that_submitit_requeues_or_that_gets_sigterm_saves_and_goes_on(sweep, tmp_path):
    env = (*toy("SignalsItself"), *SHORT)
    code, *_ = sweep("hydra/launcher=submitit_local", "+env.signal_name=SIGUSR2,SIGTERM", *env)
    logs = "".join(path.read_text() for path in tmp_path.glob(".submitit/*/*_log.out"))
    assert (code, logs.count("Resuming at step 64"), logs.count("Calling checkpoint")) == (0, 2, 1)
    train(make_config("+env.signal_name=SIGTERM", *env), tmp_path / "alone")
    for name in ("SIGUSR2", "SIGTERM"):
        assert_same_run(tmp_path / f"env.signal_name={name}", tmp_path / "alone")
