import os
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import yaml

from rlgrad import InputError, TrainingError, make_config, resume, train
from rlgrad.runs.folder import RunFolder
from rlgrad.training.evaluation import Evaluator
from tests.helpers import (
    after_updates,
    assert_same_run,
    board,
    checkpoint,
    contents,
    rewrite_checkpoint,
    rows,
    same_weights,
    summary,
    toy_config,
)

RUN = (
    *("env.num_envs=2", "algo.horizon=50", "algo.epochs=1", "train.total_steps=1000"),
    *("log.every_steps=1", "checkpoint.every_steps=200", "checkpoint.best_window=3"),
    "eval.episodes=2",
)
press_ctrl_c = partial(os.kill, os.getpid(), signal.SIGINT)


def stop_after(updates, config, folder):
    with after_updates(updates, press_ctrl_c), pytest.raises(KeyboardInterrupt):
        train(config, folder)
    return folder


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    train(make_config(*RUN), folder / "finished")
    stop_after(5, make_config(*RUN), folder / "stopped")
    return folder


@pytest.fixture
def finished(originals, tmp_path):
    return shutil.copytree(originals / "finished", tmp_path / "finished")


@pytest.fixture
def stopped(originals, tmp_path):
    """At step 500, with previous.pt at 400, and moved from where it was written."""
    return shutil.copytree(originals / "stopped", tmp_path / "stopped")


def rates(folder):
    return [row["train/learning_rate"] for row in rows(folder, "loss/total")]


def test_a_moved_run_goes_on_and_no_counter_restarts(stopped, finished):
    seconds = summary(stopped)["seconds"]
    assert resume(stopped) == summary(stopped)
    assert_same_run(finished, stopped)
    assert rows(stopped, "time/seconds")[5]["time/seconds"] > seconds
    assert checkpoint(stopped)["best_score"] == checkpoint(finished)["best_score"] is not None


def flip_a_weight(content):
    """Damage that leaves the file's structure whole."""
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [flip_a_weight, lambda c: c[:-100], lambda c: b"", None])
def test_a_damaged_last_checkpoint_falls_back_and_no_curve_doubles_back(
    damage, stopped, finished, capsys
):
    last = stopped / "checkpoints" / "last.pt"
    if damage:
        last.write_bytes(damage(last.read_bytes()))
    else:
        last.unlink()
    with (stopped / "metrics.jsonl").open("ab") as file:
        file.write(b'\0\0\0\n{"step": 3')
    resume(stopped)
    assert "Using previous.pt, from step 400" in capsys.readouterr().err
    assert_same_run(finished, stopped)
    for tag in ("episode/return", "loss/total"):
        steps = [event.step for event in board(stopped).Scalars(tag)]
        assert steps == [row["step"] for row in rows(finished, tag)]


def test_a_damaged_checkpoint_never_replaces_the_good_one(stopped):
    (stopped / "checkpoints" / "last.pt").write_text("damaged")
    with after_updates(1, mock.Mock(side_effect=OSError)), pytest.raises(OSError):  # noqa: PT011
        resume(stopped)
    assert checkpoint(stopped)["steps"] == checkpoint(stopped, "previous")["steps"] == 400
    assert (stopped / "checkpoints" / "set_aside.pt").read_text() == "damaged"


def test_resuming_keeps_the_earlier_checkpoint(stopped):
    resume(stopped, "train.total_steps=500")
    assert (checkpoint(stopped)["steps"], checkpoint(stopped, "previous")["steps"]) == (500, 400)


def test_a_named_checkpoint_is_where_the_run_goes_on(stopped, finished, capsys):
    resume(stopped / "checkpoints" / "previous.pt")
    assert "Resuming at step 400" in capsys.readouterr().out
    assert checkpoint(stopped, "set_aside")["steps"] == 500
    assert_same_run(finished, stopped)


def test_a_run_killed_before_its_first_checkpoint(finished, tmp_path):
    killed = mock.patch.object(RunFolder, "save_checkpoint", side_effect=SystemExit)
    with killed, pytest.raises(TrainingError, match=r"sys\.exit"):
        train(make_config(*RUN), tmp_path / "early")
    resume(tmp_path / "early")
    assert_same_run(finished, tmp_path / "early")


@pytest.mark.parametrize("stopped_at", [1, 3], ids=["in_training", "final"])
def test_a_signal_ends_an_evaluation_at_once_and_resuming_repeats_it(stopped_at, tmp_path):
    config, play, calls = (
        make_config(*RUN, "eval.every_steps=400", "eval.greedy=false"),
        Evaluator.play,
        [],
    )

    def interrupted_play(*arguments):
        calls.append(None)
        if len(calls) == stopped_at:
            press_ctrl_c()
        return play(*arguments)

    train(config, tmp_path / "a")
    with mock.patch.object(Evaluator, "play", interrupted_play), pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "b")
    assert len(rows(tmp_path / "b", "eval/mean")) == stopped_at - 1
    resume(tmp_path / "b")
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_kill_just_after_the_evaluation_does_not_log_it_twice(finished, originals):
    (finished / "summary.json").write_text('{"status": "running"}')
    resume(finished)
    assert_same_run(originals / "finished", finished)
    assert len(board(finished).Scalars("eval/mean")) == 1


def test_a_best_checkpoint_that_is_newer_than_the_last_stays_until_it_is_beaten(stopped):
    torch.save(checkpoint(stopped, "best") | {"score": 501.0}, stopped / "checkpoints" / "best.pt")
    resume(stopped)
    assert checkpoint(stopped, "best")["score"] == 501


def test_a_finished_run_is_left_as_it_is(finished, capsys):
    before = contents(finished)
    assert resume(finished) == summary(finished)
    assert contents(finished) == before
    assert "train.total_steps=2000" in capsys.readouterr().out


def test_a_larger_budget_extends_a_run_and_stretches_its_schedules(finished, tmp_path):
    before = rows(finished)
    assert resume(finished, "train.total_steps=2e3")["steps"] == 2000
    assert rows(finished)[: len(before)] == before
    train(make_config(*RUN, "train.total_steps=2e3"), tmp_path / "long")
    # The rate rises by one update's share at a time, until it meets that of a longer run.
    extended, long = rates(finished), rates(tmp_path / "long")
    assert max(np.diff(extended)) <= 1.01 * max(-np.diff(long))
    assert extended[10] < long[10] / 2
    assert extended[-5:] == pytest.approx(long[-5:])
    assert yaml.safe_load((finished / "config.yaml").read_text())["train"]["total_steps"] == 2000


def test_with_constant_schedules_an_extended_run_is_a_longer_run(tmp_path):
    constant = (*RUN, "optimizer.schedule=constant")
    train(make_config(*constant, "train.total_steps=500"), tmp_path / "a")
    resume(tmp_path / "a", "train.total_steps=1000")
    train(make_config(*constant), tmp_path / "b")
    assert same_weights(*(checkpoint(tmp_path / name)["agent"] for name in "ab"))


def test_a_budget_that_another_limit_would_override_is_refused(tmp_path):
    train(
        toy_config("Counter", *RUN, "env.target_score=5", "train.stop_when_solved=true"), tmp_path
    )
    with pytest.raises(InputError, match=r"would not extend.*train\.stop_when_solved=false"):
        resume(tmp_path, "train.total_steps=1100")
    result = resume(tmp_path, "train.total_steps=1100", "train.stop_when_solved=false")
    assert (result["steps"], result["solved"]["steps"]) == (1100, 100)


def test_overrides_are_applied_and_one_that_changes_nothing_is_accepted(stopped):
    overrides = ("optimizer.lr=0.01", "optimizer.schedule=constant", "eval.episodes=3")
    result = resume(stopped, *overrides, "seed=0", "network.hidden=[64,64]", "device=cpu")
    assert rates(stopped)[5:] == [0.01] * 5
    assert result["eval"]["episodes"] == 3


def test_a_new_evaluation_of_a_finished_run_replaces_the_old(finished):
    result = resume(finished, "eval.episodes=7")["eval"]
    assert [row["eval/mean"] for row in rows(finished, "eval/mean")] == [result["mean"]]
    assert result["episodes"] == 7


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "seed=1: a resumed run keeps its seed=0"),
        ("algo.gamma=0.5", "keeps its algo.gamma=0.98"),
        ("env.num_envs=3", "keeps its env.num_envs=2"),
        ("optimizer.eps=0.1", "keeps its optimizer.eps"),
        ("algo=reinforce", "algo=reinforce does not go with resume"),
        ("hydra.run.dir=elsewhere", "hydra.run.dir=elsewhere does not go with"),
        ("train.total_step=9", "Did you mean 'train.total_steps'?"),
        ("+eval.typo=1", "no key 'eval.typo'"),
        ("~eval.greedy", "'~eval.greedy' should give the key one value"),
        ("eval.episodes=1,2", "one value"),
        ("eval.episodes", "Write KEY=VALUE"),
        ("train.total_steps=499", "the run is at 500 already"),
        ("train.total_episodes=1", "train.total_episodes=1: the run is at"),
        ("log.every_steps=0", "log.every_steps=0: should be greater"),
        ("device=tpu", "device.name=tpu: should be 'auto', 'cpu', 'gpu', 'cuda' or 'mps'"),
    ],
)
def test_any_other_override_is_refused_by_name_and_changes_nothing(override, message, stopped):
    before = contents(stopped)
    with pytest.raises(InputError) as refusal:
        resume(stopped, override)
    assert message in str(refusal.value)
    assert contents(stopped) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("total_steps: 1000", "total_steps: 600", None),
        ("gamma: 0.98", "gamma: 0.5", "Undo that edit of .*config.yaml"),
        ("seed: 0", "seed: [", "delete it"),
    ],
)
def test_an_edit_of_the_saved_config_is_never_ignored(old, new, message, stopped):
    file = stopped / "config.yaml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message) if message else nullcontext():
        assert resume(stopped)["steps"] == 600


def test_a_run_from_a_gpu_goes_on_without_one(stopped, finished, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    rewrite_checkpoint(stopped, lambda state: state["config"]["device"].update(name="cuda"))
    (stopped / "config.yaml").unlink()
    assert resume(stopped)["device"] == "cpu"
    assert "was on cuda" in capsys.readouterr().err
    assert_same_run(finished, stopped)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_run_moves_to_a_gpu_and_back(stopped):
    assert resume(stopped, "device=cuda")["device"] == "cuda"
    assert resume(stopped, "device=cpu", "train.total_steps=1200")["device"] == "cpu"


def test_an_environment_that_cannot_be_restored_restarts_its_episodes(tmp_path, capsys):
    overrides = ("algo=reinforce", "env.num_envs=2", "algo.horizon=7", "train.total_steps=28")
    stop_after(1, toy_config("Unrepeatable", *overrides, "algo.episodes_per_update=null"), tmp_path)
    assert checkpoint(tmp_path)["ranks"][0]["collector"]["carry_over"]["valid"].sum() == 4
    resume(tmp_path, "train.total_steps=16")
    (line,) = capsys.readouterr().err.splitlines()
    assert "2 of 2 environments could not be restored" in line
    state = checkpoint(tmp_path)["ranks"][0]["collector"]
    assert [slot["length"] for slot in state["envs"]] == [1, 1]
    assert state["carry_over"]["valid"].sum() == 2  # the abandoned steps wait for no return


def test_an_environment_may_save_numpy_values_itself(tmp_path, capsys):
    config = toy_config("SelfSaving", *RUN, "algo.horizon=52")
    train(config, tmp_path / "a")
    resume(stop_after(3, config, tmp_path / "b"))
    assert capsys.readouterr().err == ""
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_what_cannot_be_resumed_says_why_and_loses_nothing(stopped, tmp_path):
    def refusal(run):
        before = contents(stopped)
        with pytest.raises(InputError) as error:
            resume(run)
        assert contents(stopped) == before
        return str(error.value)

    files = stopped / "checkpoints"
    assert "holds only weights" in refusal(files / "best.pt")
    assert "FOLDER/checkpoints/last.pt" in refusal(shutil.copy(files / "last.pt", tmp_path))
    assert f"such as {stopped}" in refusal(tmp_path)
    assert "is no checkpoint" in refusal(stopped / "config.yaml")
    rewrite_checkpoint(stopped, lambda state: state["agent"].popitem())
    assert "do not fit the network" in refusal(stopped)
    rewrite_checkpoint(stopped, lambda state: state.update(format=5))
    assert "Install a newer rlgrad" in refusal(stopped)
    for name in ("last.pt", "previous.pt"):
        (files / name).write_text("damaged")
    assert "previous.pt beside it is damaged too" in refusal(stopped)
    shutil.rmtree(files)
    assert refusal(stopped)


@pytest.mark.slow
def test_a_run_that_is_killed_at_any_moment_ends_as_one_left_alone(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "kill_and_resume.py"
    settings = ("env=cartpole", "train.total_steps=60k", "eval.episodes=2", "--kills=3")
    result = subprocess.run(
        [sys.executable, script, tmp_path, *settings], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Killed 3 times" in result.stdout
    assert result.stdout.count("are the same") == 3
