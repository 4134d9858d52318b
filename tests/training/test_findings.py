"""Findings in real runs, and `--check`."""

import json
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlgrad import make_config, resume, train
from rlgrad.cli import report
from rlgrad.cli.train import main
from rlgrad.training import check
from rlgrad.training import summary as summaries
from rlgrad.training.health_metrics import health_metrics
from tests.helpers import board, collect, open_trainer, rows, summary, toy_config
from tests.toy_envs import Constant, Counter, RandomPay, Target, Unrepeatable


def test_a_finding_reaches_every_place(call, tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "_FIRST_LOOK", 1024)
    settings = ("optimizer.lr=1e-8", "algo.horizon=8", "algo.epochs=1", "log.every_steps=128")
    code, out, _ = call(*settings, "train.total_steps=2k", f"hydra.run.dir={tmp_path}", main=main)
    found = summary(tmp_path)["findings"][0]
    assert (code, found["code"], found["level"]) == (0, "steps_too_small", "warning")
    during, after = out.split("Finished")
    assert during.count("[steps_too_small]") == 1
    assert found["message"] in after
    (event,) = board(tmp_path).Tensors("findings/text_summary")
    assert found["message"] in event.tensor_proto.string_val[0].decode()

    report_on = partial(call, tmp_path, "--no-tensorboard", main=report.main)
    assert json.loads(report_on("--json")[1])["groups"][0]["findings"][0] == found | {"runs": 1}
    assert f"1 of 1 runs, warning [steps_too_small]: {found['message']}" in report_on()[1]


@pytest.mark.parametrize(("bonus", "is_warned"), [(0.2, False), (0, True)])
@pytest.mark.parametrize("seed", range(2))
def test_noise_in_the_reward_hides_no_gain_over_random_play(bonus, is_warned, seed, tmp_path):
    class Noisy(Counter):
        def step(self, action):
            return self.buffer, bonus * action + self.np_random.normal(), True, False, {}

    settings = ("train.total_steps=3k", "algo.horizon=32", "eval.greedy=true", "eval.episodes=50")
    result = train(make_config(*settings, f"seed={seed}", env=Noisy), tmp_path)
    assert ("no_better_than_random" in [f["code"] for f in result["findings"]]) == is_warned


@pytest.fixture(scope="module")
def played():
    with open_trainer(toy_config("Counter", "algo.horizon=40", "algo.epochs=1")) as trainer:
        return trainer.agent, collect(trainer)[0]


def probed(config):
    with open_trainer(config) as trainer:
        metrics = trainer.advance()[1]
        return metrics | health_metrics(trainer.agent, trainer.rollout, metrics)


@given(reward=st.floats(-1e3, 1e3), period=st.integers(2, 40))
def test_equal_rewards_never_stand_out_at_a_truncation(played, reward, period):
    agent, rollout = played
    is_cut = torch.arange(rollout.valid.numel()).view_as(rollout.valid) % period == 0
    rollout = replace(rollout, rewards=torch.full_like(rollout.rewards, reward), truncated=is_cut)
    assert health_metrics(agent, rollout, {})["check/truncation_reward"] == 0


def test_the_probes_measure_what_they_name():
    each = ("log.every_steps=1", "algo.horizon=40", "algo.epochs=1")
    counter = probed(toy_config("Counter", *each, length=4))
    assert counter["check/input_size"] == pytest.approx(1.5)
    assert (counter["check/observations_varying"], counter["check/reward_spread"]) == (1, 0)
    assert counter["check/entropy_share"] == pytest.approx(1, abs=1e-3)
    assert probed(make_config(*each, env=Constant))["check/observations_varying"] == 0
    box = probed(
        make_config(*each, "network.action_std=1", env=Target)
    )  # a normal draw is beyond 1 in 32% of cases
    assert box["check/actions_clipped"] == pytest.approx(0.32, abs=0.03)
    assert box["check/observations_clipped"] == pytest.approx(0.16, abs=0.03)  # every other one
    assert (box["check/action_scale"], box["check/action_signal"] < 0.1) == (1, True)
    assert box["check/action_std"] == pytest.approx(1, abs=0.01)
    kls = [
        probed(make_config("algo=reinforce", "optimizer=sgd", f"optimizer.lr={lr}", each[0]))
        for lr in (0.01, 0.1)
    ]
    assert kls[1]["check/kl"] / kls[0]["check/kl"] == pytest.approx(100, rel=0.1)


class Unseeded(Counter):
    def step(self, action):
        self.reward = np.random.default_rng().random()
        return super().step(action)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (RandomPay, "from 0 to 4.*length: +5 .*one seed gives one episode.*will be exact"),
        (Unrepeatable, "one seed gives one episode.*NOT be exact.*state_dict"),
        (Unseeded, "DIFFERENT episodes.*NOT be exact"),
    ],
)
def test_a_check_tells_what_it_saw_and_writes_nothing(env, expected, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(check, "_SECONDS", 1e9)  # so that counts end each part, and no clock
    target = f"env._target_={env.__module__}.{env.__name__}"
    code, out, _ = call("env=gym", target, "train.total_steps=64", "--check", main=main)
    assert code == 0
    assert re.search(f"{expected}.*Expected time.*Expected memory", out, re.DOTALL)
    assert not any(tmp_path.iterdir())


def test_a_gap_in_the_metrics_is_named_on_resume(tmp_path, capsys):
    short = ("env.num_envs=1", "algo.horizon=10", "eval.episodes=0")
    train(toy_config("Counter", *short, "train.total_steps=30"), tmp_path)
    kept = [json.dumps(row) for row in rows(tmp_path) if row["step"] <= 10]
    (tmp_path / "metrics.jsonl").write_text("\n".join(kept) + "\n")
    resume(tmp_path, "train.total_steps=40")
    assert "metrics.jsonl lacks steps 11 to 30" in capsys.readouterr().err


@pytest.mark.parametrize("stop", ["true", "confirmed"])
def test_a_larger_stop_window_applies_on_resume(stop, tmp_path):
    short = ("env.num_envs=1", "algo.horizon=10", "algo.epochs=1", "eval.episodes=0")
    stopping = ("env.target_score=5", f"train.stop_when_solved={stop}", "train.stop_window=2")
    first = train(toy_config("Counter", *short, *stopping), tmp_path)
    longer = resume(tmp_path, "train.stop_window=40")
    if stop == "true":
        assert (first["steps"], longer["steps"]) == (10, 200)
    else:
        assert [run["solved"]["confirmation_steps"] for run in (first, longer)] == [10, 210]
