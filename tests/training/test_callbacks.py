import traceback

import pytest
import torch

from rlgrad import InputError, TrainingError, make_config, resume, train
from rlgrad.cli.report import main as report
from rlgrad.cli.train import main
from tests.helpers import (
    assert_same_run,
    checkpoint,
    contents,
    rows,
    same_weights,
    summary,
)
from tests.research_envs import Levels, Predicting, Raise, stop_at
from tests.training.test_resume import stop_after

SHORT = {
    "env": {"num_envs": 2},
    "algo": {"horizon": 10, "epochs": 1},
    "train.total_steps": 120,
    "log.every_steps": 1,
    "eval.episodes": 2,
}


def config(*more):
    return make_config(SHORT, *more, env=Levels)


def test_a_callback_sees_every_row_and_changes_nothing_by_looking(tmp_path):
    seen, settings = [], ("eval.every_steps=50", "network=gru")

    def look(row, run):
        assert (run.folder, run.progress) == (tmp_path / "a", run.steps / 120)
        assert run.call_envs("level") == [1, 1]
        assert run.agent.act([0.5]) in (0, 1)
        assert "policy_head.logits.bias" in run.agent.state_dict()
        seen.append(dict(row))
        row.clear()

    train(config(*settings), tmp_path / "a", callbacks=[look])
    train(config(*settings), tmp_path / "b")
    assert seen == rows(tmp_path / "a")
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_calls_reach_workers_in_order_and_a_caught_error_costs_nothing(tmp_path):
    answers = []

    def steer(row, run):
        if not answers:
            with pytest.raises(AttributeError, match="Did you mean 'set_level'"):
                run.call_envs("setlevel", 2)
            with pytest.raises(KeyError):
                run.call_envs("fail")
            answers.extend(run.call_envs("set_level", level) for level in (2, 3))

    train(config("env.processes=2"), tmp_path, callbacks=[steer])
    assert answers == [[1, 1], [2, 2]]
    assert [row["episode/return"] for row in rows(tmp_path, "episode/return")[-2:]] == [21, 21]


@pytest.mark.parametrize("updates", [1, 3])
def test_a_stateful_callback_and_an_auxiliary_loss_resume_bit_for_bit(updates, tmp_path, capsys):
    settings = config(
        {"algo._target_": Predicting, "train.callbacks": [{"_target_": Raise, "every": 4}]},
        *("optimizer.schedule=adaptive", "eval.every_steps=40"),
    )
    train(settings, tmp_path / "whole")
    resume(stop_after(updates, settings, tmp_path / "stopped"))
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    heads = [checkpoint(tmp_path / name)["learner"]["head"] for name in ("whole", "stopped")]
    assert heads[0]
    assert same_weights(*heads)
    assert "restored" not in capsys.readouterr().err
    assert rows(tmp_path / "whole", "episode/return")[-1]["episode/return"] > 70


def test_an_evaluation_that_is_repeated_doubles_no_row(tmp_path):
    settings, calls = config("eval.every_steps=40"), []

    def interrupt(row, run):
        if "eval/mean" in row:
            calls.append(row["step"])
            if calls == [40]:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path / "stopped", callbacks=[Raise(3), interrupt])
    resume(tmp_path / "stopped", callbacks=[interrupt, Raise(3)])
    train(settings, tmp_path / "whole", callbacks=[Raise(3)])
    assert calls == [40, 40, 80, 120]
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")


def test_stop_ends_a_run_as_finished_until_it_is_given_a_budget(tmp_path, capsys):
    stopping = {"train.callbacks": [{"_target_": stop_at, "steps": 40}], "log.every_steps": 999}
    result = train(config(stopping), tmp_path)
    assert (result["status"], result["steps"], result["eval"]["mean"]) == ("finished", 40, 7)
    assert [row["step"] for row in rows(tmp_path, "loss/total")] == [40]
    assert resume(tmp_path)["steps"] == 40
    assert "'train.total_steps=120')" in capsys.readouterr().out
    assert resume(tmp_path, {"train": {"total_steps": 120, "callbacks": []}})["steps"] == 120


def test_an_exception_keeps_its_traceback_and_the_last_checkpoint(tmp_path, capsys):
    def broken(row, run):
        return 1 / (run.steps - 80)

    with pytest.raises(ZeroDivisionError) as caught:
        train(config("checkpoint.every_steps=40"), tmp_path, callbacks=[Raise(999), broken])
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "broken"
    assert (summary(tmp_path)["status"], checkpoint(tmp_path)["steps"]) == ("failed", 40)
    state = checkpoint(tmp_path)["recorder"]["callbacks"]
    assert resume(tmp_path)["steps"] == 120
    assert "without its callbacks Raise, broken" in capsys.readouterr().err
    assert checkpoint(tmp_path)["recorder"]["callbacks"] == state == {"Raise": {"rows": 6}}


@pytest.mark.parametrize(
    ("setting", "given", "message"),
    [
        ("seed=0", [Raise], "Give an instance"),
        ("seed=0", [lambda row: 0], r"f\(row, run\)"),
        ("train.callbacks=[tests.research_envs.Raise]", [], "missing .* 'every'"),
        ("train.callbacks=[nowhere.f]", [], "cannot be imported"),
        ("eval.env.kwargs.width=2", [], "In eval.env: its observation_space"),
        ("eval.env.kwargs.levle=2", [], "In eval.env: .* Did you mean 'level'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(setting, given, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(config(setting), tmp_path, callbacks=given)
    assert not contents(tmp_path)


def test_log_takes_tensors_and_refuses_what_is_no_number(tmp_path):
    def log(row, run):
        run.log({"my/value": torch.ones(1) if run.steps < 40 else "text"})

    with pytest.raises(TrainingError, match="my/value is 'text'"):
        train(config(), tmp_path, callbacks=[log])
    assert rows(tmp_path, "my/value")[0] == {"step": 20, "my/value": 1}


def test_the_evaluation_has_an_environment_of_its_own(tmp_path, call):
    tips = ("env.reset_options.tip=10", "eval.env.reset_options.tip=100")
    result = train(config("eval.env.kwargs.level=5", *tips), tmp_path / "own")
    assert {row["episode/return"] for row in rows(tmp_path / "own", "episode/return")} == {77}
    assert result["eval"]["mean"] == 7 * 105
    assert result["eval_env"] == {"env.kwargs": {"level": 5}, "env.reset_options": {"tip": 100}}
    assert "evaluation_differs" not in str(result["findings"])

    same = train(config("env.kwargs.level=5", "env.reset_options.tip=100"), tmp_path / "same")
    assert (same["eval"]["mean"], same["eval_env"]) == (7 * 105, {})
    output = call(tmp_path, "--no-tensorboard", main=report)[1]
    assert (output.count("Seeds"), output.count("differs from that of training")) == (1, 1)

    limit = "eval.env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:2}]"
    assert resume(tmp_path / "own", limit, "eval.env.kwargs.width=1")["eval"]["mean"] == 2 * 105


@pytest.mark.parametrize("seeds", [("seed=0",), ("-m", "seed=0,1")], ids=["run", "sweep"])
def test_quiet_prints_only_warnings(seeds, call, tmp_path, monkeypatch):
    short = ("train.total_steps=2000", "algo.epochs=1", "eval.episodes=1", "optimizer.lr=1")
    monkeypatch.chdir(tmp_path)
    code, output, errors = call(*seeds, *short, "log.quiet=true", main=main)
    assert (code, output) == (0, "")
    assert "[steps_too_large]" in errors
