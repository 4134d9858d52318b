"""Each finding on a made-up history that has its fault and no other."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlgrad import make_config
from rlgrad.config.keys import flatten
from rlgrad.diagnostics.diagnose import CAUSES, SHORTFALLS, SURPRISES, diagnose
from rlgrad.diagnostics.history import History
from rlgrad.runs.console import describe_finding

HEALTHY = {
    "train/kl": 0.01,
    "train/entropy": 0.5,
    "train/explained_variance": 0.8,
    "loss/value": 0.1,
    "check/reward_spread": 1,
    "check/observations_varying": 1,
    "check/observations_clipped": 0.01,
}
LEARNS, FLAT = [0, 60, 100, 100, 100, 100], [0, 0]


@cache
def usual_settings():
    return flatten(make_config("env=gym", "env.id=Any-v0"))


def findings(
    curve=FLAT,
    metrics=(),
    settings=(),
    fresh=None,
    noise=5,
    episodes=300,
    losses=(),
    noted=(),
    **summary,
):
    """100,000 steps, in which the score follows `curve` toward a target of 100.

    `losses` are the episodes that score -20,000, and `noted` adds to the summary's `eval`.
    """
    steps, random = np.linspace(0, 100_000, episodes + 1)[1:], np.random.default_rng(0)
    scores = np.interp(steps, np.linspace(0, 100_000, len(curve)), curve)
    scores[list(losses)] = -20_000
    rows = [
        {"step": step, "episode/return": score + noise * random.normal(), "episode/length": 300}
        for step, score in zip(steps, scores, strict=True)
    ]
    rows += [{"step": step, **HEALTHY, **dict(metrics)} for step in range(2000, 100_001, 2000)]
    returns = list((curve[-1] if fresh is None else fresh) + noise * random.normal(size=20))
    result = {"status": "finished", "steps": 100_000, "target_score": 100}
    result |= {"eval": {"returns": returns, "episodes": 20, "capped": 0, **dict(noted)}} | summary
    return diagnose(History(rows, usual_settings() | dict(settings), result))


def limited(mean, ci=None):
    """An evaluation's part for a limit of 1 on the key `cold`."""
    return {"constraints": {"cold": {"limit": 1, "mean": mean, "ci": ci, "met": mean <= 1}}}


LIMIT = {"constraints.cold": 1}
CASES = [
    ("steps_too_large", "KL of 11.*optimizer.lr=0.001",
     {"metrics": {"train/kl": 11}, "settings": {"optimizer.lr": 0.5}}),
    ("steps_too_large", "algo.clip=0.2",
     {"metrics": {"train/kl": 0.5}, "settings": {"algo.clip": 9}}),
    ("steps_too_large", "optimizer.lr=",
     {"metrics": {"train/kl": 0.5}, "settings": {"algo.clip": 3, "algo.kl_weight": 0.25}}),
    ("steps_too_small", "1e-12.*optimizer.lr=0.001",
     {"metrics": {"train/kl": 1e-12}, "settings": {"optimizer.lr": 1e-8}}),
    ("entropy_collapsed", "0.025.*algo.entropy_weight=0.02",
     {"metrics": {"train/entropy": 0.025, "check/entropy_share": 0.025}}),
    ("entropy_collapsed", "network.action_std=0.5",
     {"metrics": {"check/action_std": 1e-3, "train/kl": 99},
      "settings": {"network.action_std": 1e-3}}),
    ("entropy_too_high", "99%.*algo.entropy_weight=0.01",
     {"metrics": {"check/entropy_share": 0.99}, "settings": {"algo.entropy_weight": 1}}),
    ("value_loss_dominates", "500.*network.shared=false",
     {"metrics": {"loss/value": 1000}, "shared_encoder": True}),
    ("critic_explains_nothing", "0%.*env.normalize_rewards=true",
     {"metrics": {"train/explained_variance": 0, "loss/value": 99},
      "settings": {"env.normalize_rewards": False}}),
    ("bounds_too_wide", "100.*env.scale_actions=false",
     {"metrics": {"check/action_scale": 100, "check/action_signal": 0.01}}),
    ("paid_at_truncation", "7 deviations.*env.bootstrap_truncations=false",
     {"metrics": {"check/truncation_reward": 7}}),
    ("worse_than_random", "learns the opposite.*wrong sign", {"curve": [0, -50, -50]}),
    ("critic_explains_nothing", "algo.value_weight=0.5", {"settings": {"algo.value_weight": 0}}),
    ("discount_too_short", "2 steps ahead.*algo.gamma=0.98", {"settings": {"algo.gamma": 0.5}}),
    ("reward_constant", "All 300 episodes scored 0",
     {"metrics": {"check/reward_spread": 0}, "noise": 0}),
    ("observations_constant", "50 rollouts", {"metrics": {"check/observations_varying": 0}}),
    ("observations_clipped", r"90% .* their space\.",
     {"metrics": {"check/observations_clipped": 0.9}}),
    ("observations_unscaled", "env.normalize_observations=true",
     {"metrics": {"check/input_size": 1e4}}),
    ("actions_at_bounds", "95%.*env.scale_actions=true",
     {"metrics": {"check/actions_clipped": 0.95}, "settings": {"env.scale_actions": False}}),
    ("episodes_never_end", "12,500 steps.*train.max_episode_steps", {"episodes": 0}),
    ("no_better_than_random", "No cause is known.*train.total_steps=400000", {}),
    ("fell_from_best", "best.pt.*optimizer.lr=0.0003", {"curve": [0, 100, 100, 40, 40]}),
    ("still_improving", "train.total_steps=200000", {"curve": [0, 50]}),
    ("below_target", "short of 100", {"curve": [0, 50, 50, 50]}),
    ("evaluation_differs", "eval.greedy=false",
     {"curve": LEARNS, "fresh": 10, "settings": {"eval.greedy": True}}),
    ("limit_not_met", "cold averaged 3 against at most 1.*train.total_steps=200000",
     {"curve": LEARNS, "settings": LIMIT, "noted": limited(3, [2, 4])}),
    ("limit_not_met", "luck.*eval.episodes=200",
     {"curve": LEARNS, "settings": LIMIT, "noted": limited(1.1, [0.8, 1.4])}),
    ("rare_reward", "2 of the last 1,501 training.*27 too high.*eval.episodes=7500",
     {"curve": LEARNS, "episodes": 3000, "losses": [1700, 2500]}),
    ("idle_setting", "normalize_rewards=true cancels it",
     {"curve": LEARNS, "settings": {"env.reward_scale": 100}}),
]  # fmt: skip


@pytest.mark.parametrize(("code", "message", "fault"), CASES, ids=[case[0] for case in CASES])
def test_a_fault_is_named_with_its_figure_and_its_cure(code, message, fault):
    found = {finding["code"]: finding for finding in findings(**fault)}
    assert found.keys() - {"no_better_than_random", "below_target"} <= {code}
    assert re.search(message, found[code]["message"])
    is_a_note = code in ("still_improving", "below_target", "rare_reward", "idle_setting")
    assert found[code]["level"] == ("note" if is_a_note else "warning")


@pytest.mark.parametrize("target", [100, None])
def test_a_healthy_run_has_none(target):
    assert findings(LEARNS, target_score=target) == []


def test_a_gain_that_only_the_evaluation_shows_asks_for_more_steps():
    assert [f["code"] for f in findings(fresh=50, target_score=None)] == ["still_improving"]


def test_a_symptom_is_no_fault_in_a_run_that_succeeded():
    assert findings(LEARNS, {"train/entropy": 0, "train/explained_variance": 0}) == []


def test_an_agent_that_was_perfect_from_its_start_gets_no_finding():
    given = {"settings": {"init_from": "parent"}, "target_score": None, "noise": 0}
    symptoms = {"check/reward_spread": 1, "check/entropy_share": 0.001, "train/entropy": 0.001}
    assert findings([100, 100], symptoms, eval_random={"returns": [0, 9] * 5}, **given) == []
    assert findings([100, 100], {"check/reward_spread": 0}, status="running", **given) == []


def test_random_play_is_what_was_measured():
    (found,) = findings([50, 50], eval_random={"returns": [49, 51] * 5})
    assert re.match(r"The agent averaged .*, and random play 50\.", found["message"])
    assert [f["code"] for f in findings([50, 50], eval_random={"returns": [0, 9] * 5})] == [
        "below_target"
    ]


@pytest.mark.parametrize(("best", "code"), [(40, "below_target"), (100, "fell_from_best")])
def test_a_fall_counts_only_if_the_earlier_weights_score_more(best, code):
    (found,) = findings([0, 100, 100, 40, 40], eval_best={"returns": [best - 5, best + 5] * 10})
    assert found["code"] == code


def test_a_lead_over_random_play_that_could_be_luck_is_no_warning():
    (found,) = findings([20, 20], eval_random={"returns": [-30, 30] * 5}, target_score=None)
    assert (found["level"], "could be luck" in found["message"]) == ("note", True)


def test_no_failure_is_blamed_on_memory():
    assert "memory" not in str(findings(metrics={"train/explained_variance": 0}))


def test_a_rise_in_every_fifth_counts_however_noisy():
    found = findings([23, 43, 73, 126, 227], noise=50, episodes=60, target_score=475)
    assert [f["code"] for f in found] == ["still_improving"]


def test_a_falling_cost_is_still_improving_however_bad_its_start():
    curve = [-900_000, *[-35_000] * 5, *[-28_025] * 5, *[-21_740] * 5, *[-18_659] * 5]
    found = findings(curve, noise=3000, target_score=None)
    assert [f["code"] for f in found] == ["still_improving"]
    assert findings([*curve[:6], *[-18_659] * 15], noise=3000, target_score=None) == []


def test_the_advised_budget_is_a_round_number():
    (found,) = findings([0, 50], steps=100_014)
    assert "train.total_steps=200000," in found["message"]


@pytest.mark.parametrize(
    ("setting", "acted", "is_blamed"),
    [(True, True, True), ("auto", True, False), ("auto", False, False)],
)
def test_greedy_actions_are_blamed_only_where_drawn_ones_went_untried(setting, acted, is_blamed):
    run = findings(LEARNS, settings={"eval.greedy": setting}, fresh=10, noted={"greedy": acted})
    (found,) = (finding for finding in run if finding["code"] == "evaluation_differs")
    assert ("most likely action" in found["message"]) == is_blamed


@pytest.mark.parametrize("curve", [FLAT, [0, -50, -50], [0, 100, 100, 40, 40]])
def test_paying_to_keep_a_limit_is_no_fault(curve):
    run = {"curve": curve, "target_score": None, "noted": limited(0.5)}
    assert findings(**run) != []
    assert findings(**run, settings=LIMIT) == []


def test_a_run_with_limits_must_beat_random_play_that_keeps_them():
    random = {"returns": [-1, 1] * 10, **limited(0)}
    (found,) = findings([0, -50, -50], settings=LIMIT, noted=limited(0.5), eval_random=random)
    assert found["code"] == "worse_than_random"


@pytest.mark.parametrize(
    "change",
    [
        {"losses": [100, 1700]},
        {"noted": {"returns": [100] * 19 + [-20_000]}},
        {"noted": {"returns": [100] * 5000}},
    ],
    ids=["they have stopped", "the evaluation met one", "the evaluation would have"],
)
def test_a_rare_loss_that_cannot_mislead_gets_no_note(change):
    run = {"curve": LEARNS, "episodes": 3000, "losses": [1700, 2500]} | change
    assert "rare_reward" not in [finding["code"] for finding in findings(**run)]


def test_a_terminal_gets_whole_words(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    (found,) = findings([0, -50, -50])
    text = describe_finding(found)
    assert max(map(len, text.splitlines())) < 80
    assert text.split()[1:-1] == found["message"].split()


def test_an_unfinished_run_is_told_only_what_is_hopeless():
    assert findings(status="running", eval=None) == []
    (found,) = findings(metrics={"train/kl": 11}, status="running", eval=None)
    assert found["code"] == "steps_too_large"


def test_a_known_cause_replaces_a_guess():
    *_, last = findings(metrics={"train/kl": 11}, settings={"optimizer.lr": 0.5})
    assert last["code"] == "no_better_than_random"
    assert last["message"].endswith("Try optimizer.lr=0.001.")


def test_a_run_that_was_solved_and_then_fell_is_warned_of():
    found = findings([0, 100, 100, 40, 40], solved={"steps": 30_000})
    assert [(f["code"], f["level"]) for f in found] == [("fell_from_best", "warning")]


@pytest.mark.parametrize("fresh", [-500, 500])
@pytest.mark.parametrize("curve", [FLAT, LEARNS, [0, 100, 100, 40, 40]])
def test_an_evaluation_in_another_environment_changes_no_finding(curve, fresh):
    elsewhere = findings(curve, fresh=fresh, eval_env={"env.kwargs": {"size": 9}})
    assert elsewhere == findings(curve, eval=None)


KEYS = [*HEALTHY, "episode/return", "episode/length", "check/kl", "check/action_std"]


@given(
    st.lists(st.dictionaries(st.sampled_from(KEYS), st.floats() | st.just(0)), max_size=9),
    st.sampled_from([1, 20]),
    st.lists(st.floats(-1e30, 1e30), max_size=3),
    st.none() | st.floats(-1e9, 1e9),
)
def test_no_history_makes_it_fail(rows, repeats, returns, target):
    rows = [{"step": step, **row} for step, row in enumerate(rows * repeats)]
    evaluation = {"returns": returns, "episodes": len(returns), "capped": 0}
    summary = {"status": "finished", "steps": len(rows), "eval": evaluation, "target_score": target}
    found = diagnose(History(rows, usual_settings(), summary))
    assert all(finding["level"] in ("warning", "note") for finding in found)


def test_every_finding_has_a_case_and_a_section_in_the_manual():
    codes = {rule.__name__ for rule in (*CAUSES, *SHORTFALLS, *SURPRISES)} | {"idle_setting"}
    page = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
    assert codes == {case[0] for case in CASES} == set(re.findall(r"^### `(\w+)`", page, re.M))
