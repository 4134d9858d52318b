"""Scores, verdicts, tiers and the baseline."""

import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scipy import stats

from rlgrad.cli.train import main as train_main
from rlgrad.report.aggregates import read_baselines
from rlgrad.report.conclusion import conclusion
from rlgrad.report.intervals import mean_interval
from rlgrad.runs.migrate import FORMAT
from tests.report.helpers import (
    names,
    read_csv,
    unpadded,
    verdict,
    write_runs,
)


def test_the_figures_of_each_group(two_groups, report, command):
    best, other = (result := report())["groups"]
    assert names(result) == ["algo=reinforce", "algo=ppo"]
    assert (best["runs"], best["mean"], best["iqm"], other["iqm"]) == (4, 14, 12.5, 2.5)
    assert best["ci"] == list(mean_interval([11, 12, 13, 20]))
    assert (best["beats_best_other"], other["beats_best_other"]) == (1, 0)
    assert (best["solved"], best["steps_to_solve"], best["seconds_to_solve"]) == (4, 250, 2.5)
    assert (other["solved"], other["steps_to_solve"]) == (1, None)  # not the one lucky run's
    assert verdict(result).startswith("algo=reinforce wins")
    assert re.search(r"algo=reinforce +4 +1,000 +14 +7\.504 to 20\.5 ", command("runs")[1])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([7, 8, 9], [1, 2, 3], "Too few seeds to tell: a group has only 3"),
        ([9], [1], "Too few seeds"),
        ([2, 4, 6, 8, 10], [1, 3, 5, 7, 9], "could be luck"),
        ([5] * 4, [5] * 4, "scored the same"),
        ([0] * 9 + [999], [1] * 10, "could be luck"),
    ],
)
def test_no_winner_is_named_without_evidence(first, second, expected, report):
    write_runs("runs/a", first, "optimizer.lr=0.1")
    write_runs("runs/b", second, "optimizer.lr=0.2")
    assert expected in verdict(report())


def test_runs_that_do_not_count_are_listed(two_groups, report, command):
    for seed, status in enumerate(("failed", "running", "interrupted"), start=4):
        write_runs("runs/b", [0], "algo=reinforce", first_seed=seed, status=status, eval=None)
    write_runs("runs/newer", [0], format=FORMAT + 1)
    write_runs("runs/unevaluated", [0], eval=None, first_seed=9)
    for name in ("config.yaml", "summary.json"):
        write_runs(f"runs/{name}", [0])
        Path(f"runs/{name}/seed=0/{name}").write_text("{")
    Path("runs/refused").mkdir()
    Path("runs/refused/error.txt").write_text("seed=-1: should be greater\n")
    with Path("runs/b/seed=5/metrics.jsonl").open("a") as file:
        file.write('{"step": 1010, "episode/return": 3')

    result, text = report(), command("runs")[1]
    assert [(group["runs"], group["failed"]) for group in result["groups"]] == [(5, 1), (4, 0)]
    assert len(result["left_out"]) == 8
    assert result["winners"] == {"CartPole-v1": None}
    for reason in (
        *("failed at step 1,000", "still running, or killed", "interrupted", "newer rlgrad"),
        *("try --metric", "config.yaml is missing", "summary.json is missing", "seed=-1"),
    ):
        assert reason in text


def test_no_winner_is_named_while_runs_are_under_way(two_groups, report):
    shutil.copytree("runs/b/seed=0", "runs/copy")
    assert "wins" in verdict(report())
    write_runs("runs/b", [0], "algo=reinforce", first_seed=4, status="running", eval=None)
    assert "could change that" in verdict(report())


def test_any_metric_in_either_direction(two_groups, report):
    assert report("runs", "--metric", "loss/total")["groups"][0]["mean"] == -4
    lowest = report("runs", "--metric", "loss/total", "--minimize")
    assert (lowest["groups"][0]["mean"], lowest["groups"][0]["beats_best_other"]) == (-14, 1)
    assert verdict(lowest).startswith("algo=reinforce wins")
    last_twenty = report("runs", "--metric", "episode/return")["groups"][0]["mean"]
    assert last_twenty == pytest.approx(14 * 0.905)


def test_the_algorithms_are_compared_at_their_best_rates(grid, report):
    result = report("runs", "--best-over", "optimizer.lr")
    found = [
        (g["name"], g["mean"], g["best"]["optimizer.lr"], g["tried"]) for g in result["groups"]
    ]
    assert found == [("algo=ppo", 92, 1e-3, 3), ("algo=reinforce", 42, 1e-2, 3)]
    assert verdict(result).startswith("algo=ppo wins")
    edge, budgets = result["warnings"]
    assert "algo=reinforce may lie beyond the range: optimizer.lr=0.01 is the highest" in edge
    assert "algo=ppo 100,000, algo=reinforce 400,000" in budgets
    assert "cross-validated" in result["notes"][0]


def test_a_lucky_seed_does_not_choose_its_own_setting(report):
    write_runs("runs/a", [100, 0, 0, 0], "optimizer.lr=0.1")
    write_runs("runs/b", [10] * 4, "optimizer.lr=0.2")
    assert report("runs", "--best-over", "optimizer.lr")["groups"][0]["scores"] == [10, 0, 0, 0]


def test_the_score_against_one_key_and_two(grid, report, command):
    (found,) = report("runs", "--against", "optimizer.lr", "--plot", "a.svg")["against"]
    line = [(*point["values"], point["mean"]) for point in found["lines"]["algo=ppo"]]
    assert line == [(1e-4, 12), (1e-3, 92), (1e-2, 52)]
    assert command("runs", "--against", "optimizer.lr", "algo", "--plot", "b.svg")[0] == 0
    assert {"92", "42", "reinforce"} <= set(ElementTree.parse("b.svg").getroot().itertext())


def test_by_area_and_by_steps_to_a_target(two_groups, report):
    best = report("runs", "--by", "area")["groups"][0]
    assert best["mean"] == pytest.approx(14 / 2, rel=1e-3)
    result = report("runs", "--by", "solved", "--target", "9")
    # A mean of 20 rows lags 95 steps. Only one run of PPO ever gets there.
    assert [g["scores"] for g in result["groups"]] == [[920, 850, 790, 550], [1000] * 4]
    assert "never solved counts as 1,000" in result["notes"][0]


def test_an_interval_that_misleads_is_not_shown(report, command):
    write_runs("runs", [336, 500])
    assert not report()["groups"][0]["ci_supported"]
    assert re.search(r"418 +unreliable", command("runs")[1])


@pytest.mark.slow
def test_the_printed_command_adds_the_missing_seeds(call, report):
    short = ("train.total_steps=32", "env.num_envs=2", "eval.episodes=1", "hydra.sweep.dir=my runs")
    pay = ("env._target_=tests.toy_envs.RandomPay", "~env.id", "algo.gamma=0.5,0.9")
    call("-m", *short, *pay, "seed=7", main=train_main)
    (more,) = report("my runs")["more_seeds"].values()
    assert call(*shlex.split(more["command"])[1:], main=train_main)[0] == 0
    assert [sorted(g["seeds"]) for g in report("my runs")["groups"]] == [[7, 8, 9, 10, 11]] * 2


@pytest.mark.slow
def test_so_it_does_for_runs_that_were_in_no_sweep(call, report):
    short = ("train.total_steps=32", "env.num_envs=2", "eval.episodes=1")
    pay = ("env._target_=tests.toy_envs.RandomPay", "~env.id")
    for gamma in (0.5, 0.9):
        call(
            *short,
            *pay,
            f"algo.gamma={gamma}",
            f"hydra.run.dir='runs/a={gamma},b'",
            main=train_main,
        )
    (more,) = report()["more_seeds"].values()
    for command in more["command"].split(" && "):
        assert call(*shlex.split(command)[1:], main=train_main)[0] == 0
    assert [sorted(g["seeds"]) for g in report()["groups"]] == [[0, 1, 2, 3, 4]] * 2


def test_scores_across_environments(report, command):
    for algo, lead in (("ppo", 1), ("reinforce", 0)):
        write_runs(
            f"runs/{algo}/a",
            [-20.7 + 35.3 * (lead + s / 10) for s in range(4)],
            "env=pong",
            f"algo={algo}",
        )
        write_runs(f"runs/{algo}/b", [100 * lead + 10 * s for s in range(4)], f"algo={algo}")
    assert "reference score for CartPole-v1" in report()["notes"][0]
    Path("b.csv").write_text("environment,random,reference\nCartPole-v1,0,100\n")
    found = report("runs", "--baselines", "b.csv", "--profile", "p.png", "--html", "a.html")[
        "aggregate"
    ]
    assert [row["iqm"] for row in found["rows"]] == pytest.approx([1.15, 0.15])
    assert found["improvements"][0]["probability"] == 1


def test_failed_runs_count_against_their_group(diverging, report, command):
    result = report(*diverging, "--against", "optimizer.lr", "--curves", "a.csv")
    found = [(group["runs"], group["failed"], group["mean"]) for group in result["groups"]]
    assert found == [(10, 0, 64.5), (10, 6, 40)] * 2
    best, worst = result["aggregate"]["rows"]
    assert (best["name"], worst["failed"]) == ("optimizer.lr=0.1", 12)
    assert worst["iqm"] == pytest.approx(0.3)
    (line,) = result["against"][0]["lines"].values()
    assert [(point["mean"], point["failed"]) for point in line] == [(64.5, 0), (40, 6)]
    assert re.search(r"optimizer.lr=0.2 +20 \(12 failed\) +0.3 ", command(*diverging)[1])

    result = report(*diverging, "--best-over", "optimizer.lr")
    assert [group["best"]["optimizer.lr"] for group in result["groups"]] == [0.1, 0.1]
    assert "highest" not in str(result["warnings"])


def test_a_rate_at_which_runs_fail_brings_no_advice_to_go_higher(report):
    write_runs("runs/a", [10] * 4, "optimizer.lr=0.1")
    write_runs("runs/b", [100] * 3, "optimizer.lr=0.2")
    write_runs("runs/b", [100], "optimizer.lr=0.2", first_seed=3, status="failed", eval=None)
    result = report("runs", "--best-over", "optimizer.lr")
    assert (result["groups"][0]["failed"], result["warnings"]) == (1, [])


def test_a_failed_runs_curve_stays_at_the_worst_score(command):
    write_runs("runs", [100, 100])
    write_runs("runs", [100], first_seed=2, status="failed", eval=None, steps=500)
    log = Path("runs/seed=2/metrics.jsonl")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:100]))
    command("runs", "--curves", "a.csv", "--smooth", 0)
    curve = {float(r["x"]): float(r["mean"]) for r in read_csv("a.csv") if r["axis"] == "steps"}
    assert (curve[400], curve[1000]) == pytest.approx((40, (100 + 100 + 1) / 3))


@pytest.mark.parametrize(
    "options", ["", "--by area", "--by solved", "--metric loss/total --minimize"]
)
def test_a_group_in_which_every_run_failed_is_shown_last(options, two_groups, report):
    write_runs("runs/c", [50] * 4, "algo=a2c", status="failed", eval=None)
    last = report("runs", *options.split())["groups"][-1]
    assert (last["name"], last["runs"], last["failed"], last["solved"]) == ("algo=a2c", 4, 4, 0)


def test_the_five_games_of_atari_5_get_its_estimate(command, report):
    """A tenth of the way to a human's score in each game gives 11^0.9653 - 1."""
    games = ("battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert")
    for game in games:
        assert game == games[0] or "Atari-5" not in command("runs")[1]
        random, human = read_baselines()[game.replace("_", "")]
        write_runs(f"runs/{game}", [random + (human - random) / 10], f"env={game}")
    assert report()["aggregate"]["rows"][0]["atari_5"] == pytest.approx(9.12, abs=0.01)
    assert "Atari-5" in command("runs")[1]


@pytest.fixture
def tied_at_the_top(command):
    write_runs("runs/a", [11, 13, 15, 17, 19, 21], "algo=ppo")
    write_runs("runs/b", [10, 12, 14, 16, 18, 20], "algo=a2c")
    write_runs("runs/c", [0, 1, 2, 3, 4, 5], "algo=reinforce")


def test_two_groups_that_tie_are_said_to_beat_the_third(tied_at_the_top, report):
    result = report()
    assert [group["tier"] for group in result["groups"]] == [1, 1, 2]
    assert "algo=ppo and algo=a2c each beat algo=reinforce" in verdict(result)
    assert result["winners"] == {"CartPole-v1": None}


def test_each_group_against_a_baseline(tied_at_the_top, report, command):
    ppo, a2c, reinforce = (
        g["baseline"] for g in report("runs", "--baseline", "algo=a2c")["groups"]
    )
    assert (a2c, ppo["verdict"], reinforce["verdict"]) == (None, "undecided", "worse")
    assert (reinforce["difference"], reinforce["p"]) == (-12.5, pytest.approx(2 * 2 / 924))
    welch = stats.ttest_ind(range(6), range(10, 21, 2), equal_var=False)
    assert reinforce["ci"] == pytest.approx(list(welch.confidence_interval()))
    text = command("runs", "--baseline", "algo=reinforce")[1]
    assert re.search(r"algo=a2c +12.5 .* yes\n", text)


def test_of_several_groups_that_fit_the_best_is_the_baseline(grid, report):
    gap = report("runs", "--baseline", "algo=reinforce")["groups"][0]["baseline"]
    assert (gap["name"], gap["difference"]) == ("algo=reinforce optimizer.lr=0.01", 50)


def test_every_table_says_how_the_agents_acted(report, command):
    write_runs("runs/a", [1, 2], "algo=ppo")
    write_runs("runs/b", [3, 4], "env=acrobot", "eval.greedy=true")
    text = command("runs", "--table", "a.md", "--csv", "a.csv")[1]
    assert "CartPole-v1, final evaluation score, with drawn actions" in text
    assert "Acrobot-v1, final evaluation score, with greedy actions" in text
    assert "| CartPole-v1 (drawn) | Acrobot-v1 (greedy) |" in unpadded("a.md")
    assert [row["actions"] for row in read_csv("a.csv")] == ["drawn", "greedy"]
    assert report("runs", "--by", "area")["groups"][1]["actions"] == "drawn"
    write_runs("runs/a", [3], "algo=ppo", first_seed=2, evaluation={"greedy": True})
    assert "2 drawn, 1 greedy" in command("runs")[1]


def test_a_run_that_loses_to_a_rule_is_told_so(report):
    write_runs("runs/a", [5, 6, 9])
    write_runs("runs/rule", [8], changes={"policy": "mine.rule"})
    write_runs("runs/random", [99], changes={"policy": "random"})
    found = {group["name"]: group["findings"] for group in report()["groups"]}
    (finding,) = found.pop("algo=ppo")
    assert (finding["runs"], list(found.values())) == (2, [[], []])
    assert "loses to the rule mine.rule, with 5 against 8" in finding["message"]
    assert finding["message"] in conclusion(Path("runs"))


def test_solved_needs_a_target_and_a_rule_can_reach_it(report, command):
    write_runs("runs/a", [1], target_score=None)
    assert "Solved" not in command("runs")[1]
    write_runs("runs/rule", [8, 6, 8], changes={"policy": "mine.rule"}, target_score=7)
    assert report()["groups"][0]["solved"] == 2
    assert report("runs", "--target", 5)["groups"][0]["solved"] == 3


def limited(cost, limit=0.05):
    return {
        "constraints": {"cold": {"limit": limit, "mean": cost, "ci": None, "met": cost <= limit}}
    }


def test_what_is_within_its_limits_ranks_first(report, command):
    write_runs("runs/a", [1, 2, 3, 4, 5], "optimizer.lr=0.1", evaluation=limited(0.04))
    write_runs("runs/b", range(50, 55), "optimizer.lr=0.2", evaluation=limited(0.2))
    write_runs("runs/c", range(90, 95), "optimizer.lr=0.3", evaluation={"info": {"cold": 0.9}})
    result = report()
    found = [(g["mean"], g["within_limits"], g["costs"]["cold"]["mean"]) for g in result["groups"]]
    assert found == [(3, 5, 0.04), (92, 0, 0.9), (52, 0, 0.2)]
    assert result["winners"] == {"CartPole-v1": "optimizer.lr=0.1"}
    assert report("runs", "--best-over", "optimizer.lr")["groups"][0]["mean"] == 3
    assert re.search(r" 5/5 +0.04 \(0.05\)", command("runs", "--costs", "a.svg")[1])
    assert "cold (a dashed line is a limit)" in Path("a.svg").read_text(encoding="utf-8")


def test_an_aggregate_needs_no_file_if_the_runs_measured_random_play(report):
    write_runs("runs/a", [60], eval_random={"mean": 20}, target_score=100)
    write_runs("runs/b", [-300, -100], "env=pendulum", eval_random={"mean": -500})
    result = report()
    assert result["aggregate"]["rows"][0]["scores"] == {
        "CartPole-v1": [0.5],
        "Pendulum-v1": [0.5, 1],
    }
    assert (
        "In Pendulum-v1, 0 is random play (-500) and 1 is the best run (-100)." in result["notes"]
    )
