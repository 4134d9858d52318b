import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

import rlgrad
from rlgrad import make_config, train
from rlgrad.cli.train import main
from rlgrad.config.keys import flatten
from rlgrad.frontend import sweeping
from rlgrad.sweep import resources
from rlgrad.system import processes
from rlgrad.system.processes import usable_cores
from tests.helpers import COMMAND, after_updates, assert_same_run, contents, summary
from tests.sweep.helpers import SHORT, names, saved_config, toy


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


def test_a_value_with_a_slash_or_a_long_one_gets_a_folder_of_its_own(sweep, tmp_path):
    values = ("'a/b'", "a_b", "x" * 300, "x" * 301)
    assert sweep(*toy("Counter"), f"+env.point_at={','.join(values)}", *SHORT)[0] == 0
    found = {saved_config(tmp_path / name)["env"]["point_at"] for name in names(tmp_path)}
    assert found == {value.strip("'") for value in values}


def test_the_users_own_folder_names_are_kept(sweep, tmp_path):
    assert sweep("seed=3,4", "hydra.sweep.subdir=${hydra.job.num}", *SHORT)[0] == 0
    assert names(tmp_path) == ["0", "1"]


def test_failed_jobs_are_named_and_do_not_stop_the_others(sweep, tmp_path):
    code, output, errors = sweep(*toy("Faulty"), "+env.fault=raise,a,b,quit,c,d", *SHORT)
    assert (code, errors) == (1, "Error: 2 of 6 jobs failed, as listed above.\n")
    assert [summary(tmp_path / f"env.fault={n}")["status"] for n in "abcd"] == ["finished"] * 4
    assert "env.fault=raise: ZeroDivisionError: the user's own bug" in output
    assert "it called sys.exit(3)" in output
    assert "toy_envs.py" in (tmp_path / "env.fault=raise" / "error.txt").read_text()


def test_a_key_applies_to_the_swept_choices_that_have_it(sweep, tmp_path):
    code, output, _ = sweep(
        "algo=ppo,reinforce", "algo.clip=0.1,0.3", "algo.baseline=value", *SHORT
    )
    assert names(tmp_path) == ["algo=ppo,algo.clip=0.1", "algo=ppo,algo.clip=0.3", "algo=reinforce"]
    assert saved_config(tmp_path / "algo=reinforce")["algo"]["baseline"] == "value"
    assert (code, output.count("algo=reinforce has no algo.clip")) == (0, 1)
    code, _, errors = sweep("algo=ppo,reinforce", "algo.clp=0.1")
    assert (code, "Did you mean 'algo.clip'?" in errors) == (2, True)


def test_a_repeated_sweep_skips_resumes_and_matches_runs_made_alone(sweep, tmp_path):
    with after_updates(3, partial(os.kill, os.getpid(), signal.SIGTERM)):
        code, output, _ = sweep("seed=0,1,2", *SHORT)
    assert code == 143
    assert f"repeat the command with hydra.sweep.dir={tmp_path}" in output
    finished = contents(tmp_path / "seed=0")

    code, output, _ = sweep("seed=0,1,2", *SHORT)
    assert (code, contents(tmp_path / "seed=0")) == (0, finished)
    assert "Resuming at step 64" in output
    for seed in range(3):
        train(make_config(*SHORT, f"seed={seed}"), tmp_path / f"alone{seed}")
        assert_same_run(tmp_path / f"seed={seed}", tmp_path / f"alone{seed}")


@pytest.mark.parametrize("folders", [(), ("hydra.sweep.subdir=${seed}",)])
def test_a_job_with_another_config_is_never_mixed_in(folders, sweep, tmp_path):
    sweep("seed=0,1", *SHORT, *folders)
    before = [contents(tmp_path / name) for name in names(tmp_path)]
    seeds = "seed=0,1" if folders else "seed=2,1"
    code, output, errors = sweep(seeds, *SHORT, *folders, "algo.gamma=0.5")
    assert code != 0
    assert "algo.gamma=0.98, but this sweep has algo.gamma=0.5" in output + errors
    assert [contents(tmp_path / name) for name in names(tmp_path)] == before
    assert folders or "seed=0,1" in (tmp_path / "multirun.yaml").read_text()


@pytest.mark.parametrize("override", ["-m", "hydra/launcher=joblib"])
def test_a_setting_that_has_no_effect_gets_a_warning(override, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, errors = call(override, "hydra.run.dir=a", *SHORT, main=main)
    assert (code, "has no effect" in errors) == (0, True)


def test_a_missing_engine_is_answered_with_its_install_command(sweep, monkeypatch):
    monkeypatch.setattr(sweeping, "find_spec", lambda _: None)
    assert 'pip install ".[optuna]"' in sweep("hydra/sweeper=optuna")[2]


@pytest.mark.parametrize(
    ("asked", "jobs", "threads", "expected"),
    [
        (-1, 20, "auto", (8, 1)),
        (-1, 3, "auto", (3, 2)),
        (2, 20, "auto", (2, 4)),
        (99, 20, "auto", (8, 1)),
        (-1, 20, 3, (2, 4)),
        (-2, 20, 1, (7, 1)),
    ],
)
def test_parallel_jobs_never_exceed_eight_cores(asked, jobs, threads, expected, monkeypatch):
    monkeypatch.setattr(processes, "allocated_cores", lambda: 8)
    configs = [make_config(f"train.torch_threads={threads}")] * jobs
    share = resources.share_out(asked, configs, Path())
    assert (share.jobs, share.cores) == expected


def test_jobs_that_run_together_get_different_gpus(tmp_path, monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    share = resources.Share(jobs=3, cores=1, locks=tmp_path, parent=os.getpid())
    with share.taken():
        with share.taken():
            pass
        with share.taken(), share.taken():
            assert usable_cores() == 1
    assert chosen == [0, 1, 1, 0]


@pytest.mark.skipif(usable_cores() < 2 or sys.platform != "linux", reason="needs two Linux cores")
@pytest.mark.slow
def test_a_parallel_sweep_that_is_killed_ends_like_runs_made_alone(tmp_path):
    large = ("network.hidden=[320,320]", "algo.epochs=1", "algo.horizon=32", "env.num_envs=4")
    overrides = (*large, "train.total_steps=2400", "checkpoint.every_steps=300", "eval.episodes=1")
    two_cores = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]
    command = [*two_cores, *COMMAND, "-m", "seed=0,1", "hydra/launcher=joblib", *overrides]
    command.append(f"hydra.sweep.dir={tmp_path}")

    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while not (tmp_path / "seed=1" / "checkpoints" / "previous.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
        process.communicate(timeout=60)  # which returns once the workers have gone too
    assert summary(tmp_path / "seed=1")["status"] == "running"

    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Job 2 of 2, seed=1: resuming" in result.stdout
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


GYM = ("env=gym", "env.id=CartPole-v1", "eval.episodes=1")


@pytest.fixture
def horizons(sweep, tmp_path, monkeypatch):
    """Each job's horizon, from a sweep in which no job trains."""
    found = []

    def record(config, *_):
        found.append(flatten(config)["algo.horizon"])
        return {"status": "finished", "seconds": 60, "eval": {"mean": 0}}

    def run(*overrides):
        assert sweep(*GYM, *overrides)[0] == 0
        return found

    monkeypatch.setattr(rlgrad, "train", record, raising=False)
    return run


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("env.num_envs=4,8,16 train.total_steps=5e5", [128] * 3),
        ("env.num_envs=8 train.total_steps=1e4,5e5,1e7", [128] * 3),
        ("env.num_envs=4,8 train.total_steps=1e7,2e7", [512] * 4),
        ("env.num_envs=8 train.total_steps=1e7 train.total_episodes=null,9", [128] * 2),
        ("env.num_envs=8 train.total_steps=5e5 seed=0,1", [256] * 2),
        ("env.num_envs=4,8,16 train.total_steps=5e5 algo.horizon=by_budget", [512, 256, 128]),
        ("env.num_envs=4,8,16 hydra/sweeper=optuna hydra.sweeper.n_trials=4", [128] * 4),
    ],
)
def test_a_sweep_varies_only_what_it_names(overrides, expected, horizons):
    assert horizons(*overrides.split()) == expected


def test_a_sweep_counts_its_jobs_and_estimates_the_time_for_all(horizons, sweep):
    output = sweep("seed=0,1,2,3", "hydra.sweeper.max_batch_size=3")[1]
    assert "Job 2 of 4, seed=1: finished, about 02:00 left for all\n" in output
    assert "Job 4 of 4, seed=3: finished\n" in output
    assert "#" not in output
