import os
import shlex
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import yaml

from rlgrad import InputError, resume
from rlgrad.cli.train import main
from tests.helpers import (
    COMMAND,
    SHORT_PONG,
    assert_same_run,
    checkpoint,
    contents,
    run_command,
    summary,
)

SHORT = ("train.total_steps=300", "eval.episodes=2")


def test_a_run_from_any_folder_ends_with_its_folder_and_the_tensorboard_command(tmp_path):
    result = run_command("algo=ppo", "env=cartpole", *SHORT, cwd=tmp_path)
    (folder,) = (tmp_path / "runs").iterdir()
    assert (result.returncode, result.stderr) == (0, "")
    assert f"runs/{folder.name}\nCurves:      tensorboard --logdir runs\n" in result.stdout
    assert "\r" not in result.stdout
    names = {path.name.split(".out.")[0] for path in folder.rglob("*") if path.is_file()}
    assert names - {".lock"} == {
        *("config.yaml", "metrics.jsonl", "summary.json", "events"),
        *("last.pt", "previous.pt", "best.pt"),
    }


def test_an_existing_run_is_never_overwritten(tmp_path, call):
    folder = tmp_path / "Zoë's run (lr=1)"
    assert call(*SHORT, f"hydra.run.dir={folder}", main=main)[0] == 0
    before = contents(folder)
    code, _, message = call(*SHORT, "seed=1", f"hydra.run.dir={folder}", main=main)
    assert code == 2
    assert "already holds a run" in message
    assert contents(folder) == before != {}


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [(["--help"], "sparse_mlp"), (["env=pong", "--cfg", "job"], "game: pong")],
)
def test_help_and_cfg_do_not_import_torch(arguments, shown, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run_command(*arguments, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert shown in result.stdout
    assert "rlgrad" in imported
    assert "torch" not in imported
    assert not os.listdir(tmp_path)


def test_an_error_in_the_users_code_keeps_its_traceback(tmp_path):
    env = ("env._target_=tests.toy_envs.Faulty", "~env.id", "+env.fault=raise")
    result = run_command(*env, f"hydra.run.dir={tmp_path}", cwd=Path(__file__).parents[2])
    assert result.returncode == 1
    assert "toy_envs.py" in result.stderr
    assert summary(tmp_path)["status"] == "failed"


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_run_leaves_a_checkpoint_and_no_worker(number, tmp_path):
    arguments = (*SHORT_PONG, "env.processes=2", f"hydra.run.dir={tmp_path}")
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if "steps/s" in line)
            (worker,) = (
                stat
                for stat in Path("/proc").glob("[0-9]*/stat")
                if state_and_parent(stat)[1] == process.pid
            )
            if number == signal.SIGTERM:  # a scheduler sends it to every process
                os.kill(int(worker.parent.name), number)
            process.send_signal(number)
            code, output = process.wait(60), process.stdout.read()
        finally:
            process.kill()

    deadline = time.monotonic() + 30
    while state_and_parent(worker)[0] not in ("gone", "Z"):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    if number == signal.SIGKILL:
        assert checkpoint(tmp_path)["steps"] == 0
    else:
        assert (code, summary(tmp_path)["status"]) == (128 + number, "interrupted")
        assert checkpoint(tmp_path)["steps"] == summary(tmp_path)["steps"] > 0
        assert f"rlgrad-train resume={tmp_path}\n" in output


@pytest.mark.parametrize(
    ("cue", "arguments"), [("steps/s", []), ("Evaluating", [*SHORT, "eval.episodes=1e6"])]
)
def test_a_signal_saves_even_when_the_reader_of_the_output_is_gone(cue, arguments, tmp_path):
    command = [*COMMAND, *arguments, f"hydra.run.dir={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if cue in line)
            process.stdout.close()
            process.terminate()
            assert process.wait(60) == 143
        finally:
            process.kill()
    assert summary(tmp_path)["status"] == "interrupted"
    assert checkpoint(tmp_path)["steps"] > 0


@pytest.mark.slow
def test_the_printed_command_resumes_and_no_second_process_can_write_the_run(tmp_path):
    folder = tmp_path / "Zoë's run (lr=1)"
    command = [*COMMAND, "train.total_steps=1e9", "eval.episodes=0", f"hydra.run.dir={folder}"]
    heed_hangups = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # nohup would ignore them
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=heed_hangups
    ) as process:
        try:
            next(line for line in process.stdout if "steps/s" in line)
            with pytest.raises(InputError, match="Another process is writing"):
                resume(folder)
            process.send_signal(signal.SIGHUP)
            *_, last_line = process.stdout
        finally:
            process.kill()
    _, program, *arguments = shlex.split(last_line)
    steps = summary(folder)["steps"] + 32
    result = run_command(*arguments, f"train.total_steps={steps}", cwd=tmp_path)
    assert (program, result.returncode, result.stderr) == ("rlgrad-train", 0, "")
    assert (summary(folder)["status"], summary(folder)["steps"]) == ("finished", steps)


def test_a_run_is_repeated_with_its_budgets_and_says_where_it_came_from(call, tmp_path):
    first, again, seeds = (tmp_path / name for name in ("lr=1,seed=3", "again", "seeds"))
    tiny = ("env.num_envs=2", "algo.horizon=16", "algo.epochs=1", "eval.episodes=1", "seed=3")
    labels = ("tags=[a,b]", "note=A first try")
    arguments = ("algo=ppo", *tiny, *labels, "train.total_steps=64", f"hydra.run.dir={first}")
    assert call(*arguments, main=main)[0] == 0
    resume(first, "train.total_steps=128")
    found = summary(first)
    assert (found["command"], found["choices"]["algo"]) == (["rlgrad-train", *arguments], "ppo")
    assert (found["tags"], found["note"]) == (["a", "b"], "A first try")

    assert call(f"repeat={first}", f"hydra.run.dir={again}", main=main)[0] == 0
    assert_same_run(first, again)
    assert call(f"repeat={first}", f"hydra.run.dir={again}", main=main)[0] == 2
    assert call("-m", f"repeat={first}", "seed=3,4", f"hydra.sweep.dir={seeds}", main=main)[0] == 0
    assert_same_run(first, seeds / "seed=3")
    assert summary(seeds / "seed=4")["steps"] == 128

    code, _, errors = call("--config-dir", first, "--config-name", "config", main=main)
    assert (code, f"repeat={first}" in errors) == (2, True)
    code, _, errors = call(f"repeat={first}", "sed=1", main=main)
    assert (code, "Did you mean 'seed'?" in errors) == (2, True)


def test_cfg_shows_one_package_and_each_job_of_a_sweep(call):
    code, output, _ = call("--cfg", "job", "-p", "optimizer", main=main)
    assert (code, yaml.safe_load(output)["_target_"]) == (0, "torch.optim.Adam")
    code, output, _ = call("-m", "algo=ppo,a2c", "algo.clip=0.1", "--cfg", "job", main=main)
    assert (code, [job["algo"].get("clip") for job in yaml.safe_load_all(output)]) == (
        0,
        [0.1, None],
    )


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("env=Acrobot-v1 algo=p", ["algo=ppo"]),
        ("env=Acrobot-v1 algo.gamm", ["algo.gamma="]),
        ("-m optimizer=adam,", ["optimizer=adam,rmsprop", "optimizer=adam,sgd"]),
        ("--config-dir . algo=s", ["algo=spo"]),
        ("--config-dir nowhere algo=s", []),
    ],
)
def test_completion_offers_the_choices(line, offers, call, tmp_path, monkeypatch):
    (tmp_path / "algo").mkdir()
    (tmp_path / "algo" / "spo.yaml").write_text("defaults: [ppo]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COMP_LINE", f"rlgrad-train {line}")
    assert call("-sc", "query=bash", main=main)[1].split() == offers


def state_and_parent(stat):
    try:
        state, parent, *_ = stat.read_text().rpartition(")")[2].split()
    except OSError:
        return "gone", None
    return state, int(parent)


@pytest.mark.parametrize(("flags", "trust"), [((), False), (("--trust",), True)])
def test_trust_is_passed_on_only_when_it_is_given(flags, trust, call):
    with mock.patch("rlgrad.training.resume.resume") as resume:
        assert call("resume=run", *flags, "seed=1", main=main)[0] == 0
    resume.assert_called_once_with("run", "seed=1", trust=trust)
    assert "--trust" in call("--help", main=main)[1]


UNCLOSED_LOG = """
from gymnasium.envs.classic_control import CartPoleEnv

class Logged(CartPoleEnv):
    log = open("steps.txt", "w")

    def step(self, action):
        self.log.write("a step\\n")
        return super().step(action)
"""


def test_a_file_that_the_users_code_leaves_open_is_whole_after_the_exit(tmp_path):
    (tmp_path / "logged.py").write_text(UNCLOSED_LOG)
    settings = ["env=gym", "env._target_=logged.Logged", "env.processes=1", "eval.episodes=0"]
    subprocess.run([*COMMAND, *settings, "train.total_steps=16"], cwd=tmp_path, check=True)
    assert (tmp_path / "steps.txt").read_text().count("a step\n") >= 16
