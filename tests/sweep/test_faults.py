"""Sweeps that lose nothing and waste nothing."""

import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
import torch

from rlgrad import InputError, resume, train
from rlgrad.frontend.presets import bundled_presets
from rlgrad.system.processes import usable_cores
from tests.helpers import COMMAND, after_updates, checkpoint, contents, summary, toy_config
from tests.sweep.helpers import ROOT, SHORT, saved_config, toy

pytestmark = pytest.mark.slow

two_linux_cores = pytest.mark.skipif(
    usable_cores() < 2 or sys.platform != "linux", reason="needs two Linux cores"
)
TWO_JOBS = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")


@two_linux_cores
@pytest.mark.parametrize("launcher", [(), TWO_JOBS], ids=["serial", "joblib"])
def test_a_job_that_is_killed_is_named_and_the_others_finish(launcher, tmp_path):
    jobs = ("-m", *toy("Killed"), "+env.dies=0,1,2,3,4,5", f"hydra.sweep.dir={tmp_path}")
    command = [*COMMAND, *jobs, *launcher, *SHORT]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (
        1,
        "Error: 1 of 6 jobs failed, as listed above.\n",
    )
    assert "env.dies=1: Its process died with signal SIGKILL" in result.stdout
    assert [summary(tmp_path / f"env.dies={n}")["status"] for n in "02345"] == ["finished"] * 5


@two_linux_cores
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


def test_a_changed_default_is_named_with_the_override_that_keeps_it(sweep, tmp_path, monkeypatch):
    sweep("seed=0,1", *SHORT, "algo.epochs=3")
    before = contents(tmp_path / "seed=0")
    (_, values), _ = bundled_presets()["ppo_cartpole"][0]
    monkeypatch.setitem(values["algo"], "gamma", 0.5)

    code, _, errors = sweep("seed=0,1,2", *SHORT)
    kept = shlex.split(errors.partition("by giving:")[2])
    assert (code, kept) == (2, ["++algo.epochs=3", "++algo.gamma=0.98"])
    assert sweep("seed=0,1,2", *SHORT, *kept)[0] == 0
    assert contents(tmp_path / "seed=0") == before
    assert saved_config(tmp_path / "seed=2")["algo"]["gamma"] == 0.98


def test_an_edit_of_the_users_own_file_is_no_new_default(sweep, tmp_path):
    file = tmp_path / ".conf" / "experiment" / "mine.yaml"
    file.parent.mkdir(parents=True)
    for gamma, code in ((0.9, 0), (0.8, 2)):
        file.write_text(f"algo: {{gamma: {gamma}}}")
        own = (f"--config-dir={file.parents[1]}", "experiment=mine")
        assert sweep(*own, "seed=0,1", *SHORT)[0] == code


def test_patience_ends_a_run_on_a_plateau(tmp_path, capsys):
    short = ("env.num_envs=1", "algo.horizon=10", "algo.epochs=1", "eval.episodes=0")
    result = train(toy_config("Counter", *short, "train.stop_patience=30"), tmp_path)
    assert (result["status"], result["steps"]) == ("finished", 130)  # 20 episodes take 100 steps
    assert "has not improved since step 100" in capsys.readouterr().out
    assert resume(tmp_path, "train.stop_patience=50")["steps"] == 150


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
