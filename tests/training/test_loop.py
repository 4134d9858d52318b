import pytest
import yaml

from rlgrad import TrainingError, make_config, train
from rlgrad.config.parsing import parse_config
from rlgrad.runs.folder import RunFolder
from tests.helpers import board, checkpoint, rows, same_weights, summary, toy_config
from tests.toy_envs import Counter

CURVES = {
    *("episode/return", "episode/length", "episode/running_return", "eval/mean", "eval/std"),
    *("loss/total", "loss/policy", "loss/value"),
    *("train/entropy", "train/kl", "train/clip_fraction", "train/explained_variance"),
    *("train/gradient_norm", "train/learning_rate", "time/seconds", "time/steps_per_second"),
    *("time/environment_share", "time/inference_share", "time/learning_share"),
    *("check/entropy_share", "check/reward_spread", "check/input_size"),
    *("check/observations_clipped", "check/observations_varying", "check/truncation_reward"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartpole")
    train(make_config("env=cartpole", "train.total_steps=1e4", "env.num_envs=6"), folder)
    return folder


@pytest.fixture
def saved_steps(monkeypatch):
    steps = []

    def save(_, name, state):
        # The last step is written again once the way to act is chosen.
        if name == "last" and not state["greedy"]:
            steps.append(state["steps"])

    monkeypatch.setattr(RunFolder, "save_checkpoint", save)
    return steps


def test_a_budget_that_is_no_multiple_of_the_batch_barely_overshoots(run):
    assert summary(run)["steps"] == checkpoint(run)["steps"] == 10_002


def test_the_summary_agrees_with_the_rows(run):
    result = summary(run)
    assert (result["format"], result["status"], result["solved"]) == (4, "finished", None)
    assert result["episodes"] == len(rows(run, "episode/return"))
    assert result["steps_per_second"] == pytest.approx(10_002 / result["seconds"], rel=0.01)
    assert result["eval"]["mean"] == rows(run)[-1]["eval/mean"] > 100  # random play scores 22
    assert result["eval"]["episodes"] == 20
    assert {"rlgrad", "torch", "python"} <= set(result["versions"])


def test_rows_never_go_back(run):
    steps = [row["step"] for row in rows(run)]
    assert steps == sorted(steps)


def test_tensorboard_holds_the_same_rows_and_the_config(run):
    view = board(run)
    assert {tag for tag in view.Tags()["scalars"] if not tag.startswith("Score")} == CURVES
    for tag in CURVES:
        events, expected = view.Scalars(tag), rows(run, tag)
        assert [event.step for event in events] == [row["step"] for row in expected]
        assert [event.value for event in events] == pytest.approx([row[tag] for row in expected])
    (text,) = view.Tensors("config/text_summary")
    assert b"id: CartPole-v1" in text.tensor_proto.string_val[0]


def test_the_saved_config_is_resolved_and_valid(run):
    values = yaml.safe_load((run / "config.yaml").read_text())
    config = parse_config(values)
    assert (config.train.torch_threads, config.device.precision) == (1, "fp32")
    assert checkpoint(run)["config"] == values


def test_every_episode_reports_its_own_score_and_length(tmp_path):
    train(toy_config("Counter", "env.num_envs=3", "train.total_steps=300"), tmp_path)
    episodes = rows(tmp_path, "episode/return")
    assert [(row["episode/return"], row["episode/length"]) for row in episodes] == [(5, 5)] * 60
    assert [row["step"] for row in episodes[:4]] == [13, 14, 15, 28]


@pytest.mark.parametrize("slots", [2, 4])
def test_intervals_count_steps_whatever_the_number_of_environments(slots, tmp_path, saved_steps):
    intervals = ("log.every_steps=200", "checkpoint.every_steps=400", "train.total_steps=1000")
    train(toy_config("Counter", f"env.num_envs={slots}", "algo.horizon=25", *intervals), tmp_path)
    assert [row["step"] for row in rows(tmp_path, "loss/total")] == [200, 400, 600, 800, 1000]
    assert saved_steps == [0, 400, 800, 1000]


def test_checkpoints_by_episodes(tmp_path, saved_steps):
    overrides = ("algo=reinforce", "algo.episodes_per_update=2", "checkpoint.every_episodes=3")
    train(toy_config("Counter", *overrides, "train.total_episodes=10"), tmp_path)
    assert saved_steps == [0, 20, 30, 50]


@pytest.mark.parametrize(("seconds", "steps"), [(1e-9, [0, 10, 20, 30]), ("null", [0, 30])])
def test_checkpoints_by_seconds(seconds, steps, tmp_path, saved_steps):
    overrides = ("env.num_envs=1", "algo.horizon=10", "train.total_steps=30")
    train(toy_config("Counter", *overrides, f"checkpoint.every_seconds={seconds}"), tmp_path)
    assert saved_steps == steps


@pytest.mark.parametrize(
    ("every", "min_seconds", "steps"),
    [("auto", 0, [0, 20, 40, 50]), ("auto", 1e9, [0, 50]), (20, 1e9, [0, 20, 40, 50])],
)
def test_only_the_default_interval_is_stretched_for_a_fast_run(
    every, min_seconds, steps, tmp_path, saved_steps, monkeypatch
):
    monkeypatch.setattr("rlgrad.training.checkpointer._AUTO_STEPS", 20)
    monkeypatch.setattr("rlgrad.training.checkpointer._AUTO_MIN_SECONDS", min_seconds)
    overrides = ("env.num_envs=1", "algo.horizon=10", "train.total_steps=50")
    train(toy_config("Counter", *overrides, f"checkpoint.every_steps={every}"), tmp_path)
    assert saved_steps == steps


def test_a_budget_in_episodes(tmp_path):
    overrides = ("env.num_envs=2", "algo.episodes_per_update=4", "train.total_episodes=12")
    result = train(toy_config("Counter", *overrides, "log.every_steps=1"), tmp_path)
    assert (result["episodes"], result["steps"]) == (12, 60)
    rates = [row["train/learning_rate"] for row in rows(tmp_path, "loss/total")]
    assert rates == pytest.approx([3e-4, 2e-4, 1e-4])


def test_the_learning_rate_warms_up(tmp_path):
    overrides = ("env.num_envs=1", "algo.horizon=10", "train.total_steps=40", "log.every_steps=1")
    train(toy_config("Counter", *overrides, "optimizer.warmup_steps=30"), tmp_path)
    rates = [row["train/learning_rate"] for row in rows(tmp_path, "loss/total")]
    assert rates == pytest.approx([1e-4, 2e-4 * 0.75, 3e-4 * 0.5, 3e-4 * 0.25])


@pytest.mark.parametrize(
    ("stop", "window", "steps"), [(True, 20, 100), (True, 30, 150), (False, 20, 200)]
)
def test_stop_when_solved(stop, window, steps, tmp_path):
    overrides = ("env.num_envs=1", "algo.horizon=10", "env.target_score=5", "train.total_steps=200")
    overrides += (f"train.stop_when_solved={stop}", f"train.stop_window={window}")
    result = train(toy_config("Counter", *overrides), tmp_path)
    assert (result["steps"], result["solved"]["steps"]) == (steps, 100)


def test_best_keeps_the_weights_of_the_best_training_score(tmp_path, monkeypatch):
    def run_with_rewards(folder, rewards):
        stream = iter(rewards)
        monkeypatch.setattr(
            Counter, "step", lambda self, _: (self.buffer, next(stream), True, False, {})
        )
        overrides = ("env.num_envs=1", "algo.horizon=20", "optimizer.schedule=constant")
        budget = (f"train.total_steps={len(rewards)}", "eval.episodes=0")
        train(toy_config("Counter", *overrides, *budget), folder)

    run_with_rewards(tmp_path / "whole", [1] * 20 + [3] * 20 + [2] * 20)
    run_with_rewards(tmp_path / "peak", [1] * 20 + [3] * 20)
    best = checkpoint(tmp_path / "whole", "best")
    assert (best["steps"], best["score"]) == (40, 3)
    assert same_weights(best["agent"], checkpoint(tmp_path / "peak")["agent"])


def test_a_failed_run_says_so_and_keeps_its_last_good_checkpoint(tmp_path):
    overrides = ("env.num_envs=1", "algo.horizon=16", "checkpoint.every_steps=1")
    with pytest.raises(TrainingError):
        train(toy_config("Faulty", *overrides, fault="obs"), tmp_path)
    assert summary(tmp_path)["status"] == "failed"
    assert checkpoint(tmp_path)["steps"] == 32
