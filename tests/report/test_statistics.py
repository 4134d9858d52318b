"""Verdicts, tuning and aggregates, against values that were worked out by hand."""

import numpy as np
import pytest
from scipy import stats

from rlgrad import InputError
from rlgrad.report.aggregates import (
    atari_5,
    baseline_of,
    improvement,
    pooled_iqm,
    profile,
    read_baselines,
    stratified_interval,
)
from rlgrad.report.groups import cross_validated
from rlgrad.report.intervals import holm, judge, seeds_needed
from rlgrad.report.sensitivity import importance
from rlgrad.system.text import number, score_text, span


def test_holms_correction():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03}) == pytest.approx(
        {"a": 0.06, "b": 0.03, "c": 0.06}
    )


def test_four_seeds_that_beat_one_rival_do_not_beat_two():
    groups = {"a": [9, 10, 11, 12], "b": [5, 6, 7, 8], "c": [1, 2, 3, 4]}  # p = 2 / 70 for each
    assert judge(dict(list(groups.items())[:2])).winner == "a"
    assert (judge(groups).winner, judge(groups).p_values["c"]) == (None, pytest.approx(4 / 70))


def test_the_seeds_that_a_gap_of_one_deviation_needs():
    """The textbook figure for Student's test is 17 in each group, and ranks cost a twentieth."""
    assert seeds_needed([0, 1, 2], [1, 2, 3], 0.05) == 18
    assert seeds_needed([0, 1, 2], [0, 1, 2.001], 0.05) is None


def test_each_seed_is_scored_with_the_setting_that_the_others_chose():
    lucky, steady = {0: 100, 1: 0, 2: 0}, {0: 10, 1: 10, 2: 10}
    assert cross_validated([lucky, steady]) == {0: 1, 1: 0, 2: 0}


def test_the_aggregates():
    first, second = np.array([[0.0, 1, 2, 9], [3, 4, 5, 6]]), np.array([[1.0] * 4, [7] * 4])
    assert pooled_iqm(list(first)) == pytest.approx((2 + 3 + 4 + 5) / 4)
    assert improvement(list(first), list(second)) == pytest.approx((2.5 / 4 + 0) / 2)
    assert profile(list(first), np.array([2, 5])) == [5 / 8, 2 / 8]
    odd = np.random.default_rng(0).normal(size=(3, 5))
    assert pooled_iqm(list(odd)) == pytest.approx(stats.trim_mean(odd, 0.25, axis=None))
    assert pooled_iqm([np.zeros(2), np.ones(6)]) == pytest.approx(0.5)


def test_a_stratified_interval_ignores_the_gaps_between_environments():
    assert stratified_interval(pooled_iqm, [np.zeros(4), np.ones(4)]) == pytest.approx((0.5, 0.5))
    assert stratified_interval(pooled_iqm, [np.zeros(2), np.ones(4)]) == (None, None)


def test_a_key_with_a_best_value_in_the_middle_matters_and_an_idle_one_does_not():
    rates, idle = np.linspace(-1, 1, 21).tolist(), np.random.default_rng(0).random(21).tolist()
    scores = [-abs(rate) for rate in rates]
    assert importance(rates, scores) > 0.9 > 0.2 > importance(idle, scores)


@pytest.mark.parametrize(
    "text",
    [
        "environment,random,human\nMaze-v0,-1.5,20\n",
        "\ufeffMy scores\r\n\r\nenv;low;high\r\n maze-v0 ;\u22121.5;2e1;\r\n",
        '"Maze-v0"\t-1.5\t20',
        "game,Human,Random\nMaze-v0,20,-1.5",
        "# Ours\nyear,reference,notes,Random score,environment\n2020,20,,-1.5,Maze-v0\n,,,,\n",
        ",reference,random\nMaze-v0,20,-1.5",
        "game,DQN,random\nname,points,points\nMaze-v0,20,-1.5",
        ",env,low,high\n,Maze-v0,-1.5,20",
    ],
)
def test_baselines_as_people_save_them(text, tmp_path):
    (file := tmp_path / "a.csv").write_text(text, encoding="utf-8", newline="")
    assert baseline_of("Maze-v0", {}, read_baselines(file)) == (-1.5, 20)


def test_an_ale_id_has_its_games_baseline():
    settings = {"env.id": "ALE/SpaceInvaders-v5"}
    assert baseline_of("", settings, read_baselines()) == (148, 1668.7)


@pytest.mark.parametrize(
    "line", ["Maze;1,5;20", "Maze,3,3", "Maze,1", 'Maze,"1,000",2', "Maze,1,000,2", "Maze,1,inf"]
)
def test_a_baseline_that_is_unclear_is_named(line, tmp_path):
    (file := tmp_path / "a.csv").write_text(line)
    with pytest.raises(InputError, match="line 1"):
        read_baselines(file)


def test_numbers_show_their_significant_digits():
    assert [*map(number, (-0.0, 1e-9, 1234.5, 0.12345))] == ["0", "1e-09", "1,234", "0.1235"]
    assert [*map(score_text, (-0.0, 1e-9, -0.04, 19.85))] == ["0.0", "1e-09", "-0.04", "19.9"]
    assert span(1000.01, 1000.02) == "1,000.01 to 1,000.02"


def test_a_leader_with_nine_times_the_tuning_needs_a_third_of_the_p_value():
    scores = {"a": [5, 6, 7, 8], "b": [1, 2, 3, 4]}  # 2 of 70 orders are as extreme
    assert judge(scores, tried={"a": 1, "b": 9}).winner == "a"
    verdict = judge(scores, tried={"a": 9, "b": 1})
    assert (verdict.winner, verdict.p_values["b"]) == (None, pytest.approx(6 / 70))


def test_the_atari_5_estimate_of_published_scores():
    """CleanRL's PPO after 10M steps, whose estimate is 76."""
    games = ("battlezone", "doubledunk", "namethisgame", "phoenix", "qbert")
    baselines = read_baselines()
    scores = {
        game: (score - baselines[game][0]) / (baselines[game][1] - baselines[game][0])
        for game, score in zip(games, (24_284, -6.8, 5750, 14_474, 17_246), strict=True)
    }
    assert atari_5(scores) == pytest.approx(76, abs=1)


def test_a_lead_that_the_shared_episodes_could_explain_wins_nothing():
    scores = {"a": [5, 6, 7, 8, 9], "b": [1] * 5}
    assert judge(scores).winner == judge(scores, on_episodes={"b": 0.01}).winner == "a"
    verdict = judge(scores, on_episodes={"b": 0.3})
    assert (verdict.winner, "Raise eval.episodes" in verdict.text) == (None, True)
