"""Sweeps that lose nothing and waste nothing."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch

from rlgrad import InputError, resume, train
from rlgrad.runs.plan import job_states, read_plan
from rlgrad.system.processes import allocated_cores, usable_cores
from tests.helpers import COMMAND, after_updates, checkpoint, summary, toy_config
from tests.sweep.helpers import ROOT, SHORT, toy

two_linux_cores = pytest.mark.skipif(
    usable_cores() < 2 or sys.platform != "linux", reason="needs two Linux cores"
)
TWO_JOBS = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")


@two_linux_cores
def test_the_pool_outlives_a_killed_job_and_says_little(tmp_path):
    jobs = ("-m", *toy("Killed"), "+env.dies=0,1,2,3", "seed=0,1,2", f"hydra.sweep.dir={tmp_path}")
    result = subprocess.run([*COMMAND, *jobs, *SHORT], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("Error: 3 of 12 jobs failed, as listed above.\n")
    progress, _, ending = result.stdout.partition("Failures:")
    assert progress.startswith(f"Training 12 jobs, {min(12, allocated_cores())} at a time.")
    assert len(progress.splitlines()) <= 13
    assert "env.dies=1,seed=0: Its process died with signal SIGKILL" in ending
    assert "Best run" in ending
    assert "http://localhost:6006" in ending
    states = list(job_states(tmp_path, read_plan(tmp_path)).values())
    assert states == ["finished"] * 3 + ["failed"] * 3 + ["finished"] * 6


SIGNAL_AT_THE_FORK = """
import os, signal, sys
from rlgrad.cli.train import main
def stop_if_planned():
    if os.path.exists(os.path.join(sys.argv[-1].partition("=")[2], "sweep.json")):
        os.kill(os.getpid(), signal.SIGTERM)
os.register_at_fork(after_in_parent=stop_if_planned)
main()
"""


@two_linux_cores
@pytest.mark.slow
def test_sigterm_at_the_start_of_a_job_stops_the_sweep(tmp_path):
    jobs = ("-m", "seed=0,1,2", "train.total_steps=1e9", f"hydra.sweep.dir={tmp_path}")
    result = subprocess.run([sys.executable, "-c", SIGNAL_AT_THE_FORK, *jobs], timeout=200)
    assert result.returncode == 143
    assert set(job_states(tmp_path, read_plan(tmp_path)).values()) <= {"waiting", "stopped"}


@two_linux_cores
@pytest.mark.slow
def test_two_commands_share_one_search_and_each_job_gets_its_variables(tmp_path):
    search = ("-m", "hydra/sweeper=optuna", "optimizer.lr=interval(1e-4,1e-2)", *SHORT)
    search += ("hydra.sweeper.n_trials=8", f"hydra.sweep.dir={tmp_path}", "hydra.launcher.n_jobs=2")
    search += (f"train.callbacks=[{{_target_:tests.sweep.helpers.Notes,file:{tmp_path}/notes}}]",)
    search += ("+hydra.job.env_set.COLOUR=red",)
    both = [subprocess.Popen([*COMMAND, *search], cwd=ROOT) for _ in range(2)]
    assert [process.wait(300) for process in both] == [0, 0]
    assert list(job_states(tmp_path, read_plan(tmp_path)).values()) == ["finished"] * 8
    share = min(allocated_cores() // 2, usable_cores())
    assert (tmp_path / "notes").read_text().splitlines() == [f"{share} red"] * 8


@two_linux_cores
@pytest.mark.slow
def test_ctrl_c_saves_every_running_parallel_job(tmp_path):
    command = [*COMMAND, "-m", "seed=0,1,2", *TWO_JOBS, "train.total_steps=1e9"]
    logs = [tmp_path / f"seed={seed}" / "metrics.jsonl" for seed in (0, 1)]
    with subprocess.Popen(
        [*command, f"hydra.sweep.dir={tmp_path}"], stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            while not all(log.exists() and log.stat().st_size for log in logs):
                assert process.poll() is None
                time.sleep(0.05)
            os.killpg(process.pid, signal.SIGINT)
            output = process.communicate(timeout=60)[0].decode()
        finally:
            process.kill()
    assert (process.returncode, "The sweep is unfinished" in output) == (130, True)
    for run in (log.parent for log in logs):
        assert summary(run)["status"] == "interrupted"
        assert checkpoint(run)["steps"] == summary(run)["steps"] > 0
    assert not (tmp_path / "seed=2" / "config.yaml").exists()


@pytest.mark.slow
def test_patience_ends_a_run_on_a_plateau(tmp_path, capsys):
    short = ("env.num_envs=1", "algo.horizon=10", "algo.epochs=1", "eval.episodes=0")
    result = train(toy_config("Counter", *short, "train.stop_patience=30"), tmp_path)
    assert (result["status"], result["steps"]) == ("finished", 130)  # 20 episodes take 100 steps
    assert "has not improved since step 100" in capsys.readouterr().out
    assert resume(tmp_path, "train.stop_patience=50")["steps"] == 150


@pytest.mark.slow
def test_a_job_resumes_only_the_code_that_its_command_names(sweep, tmp_path, as_another_user):
    command = ("seed=0,1", *toy("Counter"), *SHORT)
    with after_updates(1, lambda: signal.raise_signal(signal.SIGTERM)):
        assert sweep(*command)[0] == 143
    as_another_user()
    with pytest.raises(InputError, match="If you trust the run"):
        resume(tmp_path / "seed=0")
    file = tmp_path / "seed=0" / "checkpoints" / "last.pt"
    content, state = file.read_bytes(), checkpoint(tmp_path / "seed=0")
    state["config"]["train"]["callbacks"] = [{"_target_": "os.mkdir", "path": f"{tmp_path}/made"}]
    torch.save(state, file)
    assert sweep(*command)[0] == 1
    assert not (tmp_path / "made").exists()
    file.write_bytes(content)
    assert sweep(*command)[0] == 0
