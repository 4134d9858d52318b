import base64
import csv
import json
import re
import shlex
import shutil
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from rlgrad import make_config, read_metrics
from rlgrad.cli.report import main
from rlgrad.cli.train import main as train_main
from rlgrad.report.aggregates import read_baselines
from rlgrad.report.intervals import mean_interval
from rlgrad.report.plots import line_style
from rlgrad.runs.migrate import FORMAT
from tests.helpers import board, contents

SAMPLES = Path(__file__).parents[1] / "runs" / "samples" / "format_1"


@cache
def config_values(*overrides):
    return make_config(*overrides).model_dump(mode="json")


def write_runs(folder, scores, *overrides, first_seed=0, changes=None, **summary):
    """One for each score. Its curve rises evenly to that score over 1,000 steps and 10 seconds."""
    for seed, score in enumerate(scores, start=first_seed):
        run = Path(folder, f"seed={seed}")
        run.mkdir(parents=True)
        config = config_values(*overrides) | {"seed": seed} | (changes or {})
        (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        rows = [
            row
            for i in range(1, 101)
            for row in (
                {"step": 10 * i, "episode/return": score * i / 100},
                {"step": 10 * i, "loss/total": -score, "time/seconds": i / 10},
            )
        ]
        (run / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        solved = {"steps": 100 * (seed + 1), "seconds": seed + 1} if score >= 10 else None
        result = {"format": FORMAT, "status": "finished", "steps": 1000, "eval": {"mean": score}}
        (run / "summary.json").write_text(json.dumps(result | {"solved": solved} | summary))


@pytest.fixture
def command(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(call, main=main)


@pytest.fixture
def report(command):
    return lambda *arguments: json.loads(command(*arguments or ["runs"], "--json")[1])


@pytest.fixture
def two_groups(command):
    write_runs("runs/a", [1, 2, 3, 10], "algo=ppo")
    write_runs("runs/b", [11, 12, 13, 20], "algo=reinforce")


def names(result):
    return [group["name"] for group in result["groups"]]


def verdict(result):
    (text,) = result["verdicts"].values()
    return text


def unpadded(name):
    return re.sub(" +", " ", Path(name).read_text(encoding="utf-8"))


def read_csv(name):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8").splitlines(keepends=True)))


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


def test_names_say_what_differs(two_groups, report):
    write_runs("runs/c", [0], "algo=ppo", "optimizer.lr=0.0123456", "algo.clip=0.1")
    assert names(report()) == [
        "algo=reinforce",
        "algo=ppo algo.clip=0.2 optimizer.lr=0.001",
        "algo=ppo algo.clip=0.1 optimizer.lr=0.01235",
    ]


def test_a_choice_that_changes_many_keys_is_named_as_in_its_sweep(report):
    Path("runs").mkdir()
    for network in ("small_cnn", "nature_cnn"):
        write_runs(network, [1], "env=atari", f"network={network}")
        Path(network, "seed=0").rename(f"runs/network={network},seed=0")
    assert sorted(names(report())) == ["network=nature_cnn", "network=small_cnn"]


def test_the_machine_splits_a_group_only_if_it_was_swept(report):
    write_runs("runs/a", [1, 2], "train.torch_threads=1")
    write_runs("runs/b", [3], "train.torch_threads=2", first_seed=2)
    assert [group["runs"] for group in report()["groups"]] == [3]
    write_runs("runs/b", [3], "train.torch_threads=2")
    assert names(report()) == ["train.torch_threads=2", "train.torch_threads=1"]


def test_a_seed_counts_once(two_groups, report):
    shutil.copytree("runs/a/seed=0", "runs/copy")
    result = report("runs", "runs/a")
    assert [group["runs"] for group in result["groups"]] == [4, 4]
    assert ["repeats the config" in run["reason"] for run in result["left_out"]] == [True]


def test_environments_are_never_ranked_against_each_other(report):
    write_runs("runs/a", [500], "env=cartpole")
    write_runs("runs/b", [20], "env=pong")
    write_runs("runs/c", [8], "env=pong", "env.sticky_actions=0.25")
    write_runs("runs/d", [19], "env=pong", "network=nature_cnn")  # other frames, the same game
    groups = report()["groups"]
    assert [(group["environment"], group["beats_best_other"]) for group in groups] == [
        ("CartPole-v1", None),
        ("pong env.sticky_actions=0.0", 1),
        ("pong env.sticky_actions=0.0", 0),
        ("pong env.sticky_actions=0.25", None),
    ]
    assert len({group["name"] for group in groups}) == 4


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


def test_a_sweep_that_has_only_begun_has_curves(command):
    write_runs("runs", [4, 6], status="running", eval=None)
    code, output, _ = command("runs", "--curves", "a.csv", "--html", "a.html", "--smooth", 0)
    assert (code, "No run has a final score yet" in output) == (0, True)
    assert float(read_csv("a.csv")[-1]["mean"]) == pytest.approx(5)


def test_any_metric_in_either_direction(two_groups, report):
    assert report("runs", "--metric", "loss/total")["groups"][0]["mean"] == -4
    lowest = report("runs", "--metric", "loss/total", "--minimize")
    assert (lowest["groups"][0]["mean"], lowest["groups"][0]["beats_best_other"]) == (-14, 1)
    assert verdict(lowest).startswith("algo=reinforce wins")
    last_twenty = report("runs", "--metric", "episode/return")["groups"][0]["mean"]
    assert last_twenty == pytest.approx(14 * 0.905)


def test_the_curves_as_csv_and_in_tensorboard(two_groups, command):
    for _ in range(2):
        command("runs", "--curves", "a.csv", "--smooth", 0)
    expected = (14, *mean_interval([11, 12, 13, 20]))
    ends = {row["axis"]: row for row in read_csv("a.csv") if row["name"] == "algo=reinforce"}
    for axis, end in (("steps", 1000), ("seconds", 10)):
        found = [float(ends[axis][column]) for column in ("x", "mean", "low", "high")]
        assert found == pytest.approx([end, *expected])

    (_,) = Path("runs/_report/algo=reinforce").iterdir()
    view = board("runs/_report/algo=reinforce")
    found = [view.Scalars(f"report/episode/return/{tag}")[-1] for tag in ("mean", "low", "high")]
    assert [event.value for event in found] == pytest.approx(expected)
    shutil.rmtree("runs/a")
    command("runs")
    assert [path.name for path in Path("runs/_report").iterdir()] == ["algo=reinforce"]


def test_users_text_stays_text(command):
    text = '=1+1 <script>alert("é")</script> $x^$ \x1b[2J'
    env = config_values()["env"] | {"id": text}
    write_runs("runs/a", [1, 2], changes={"env": env})
    write_runs("runs/b", [-3])
    write_runs("runs/<b>", [1], status="failed", first_seed=5)
    output = command("runs", "--html", "a.html", "--csv", "a.csv", "--title", "<i>")[1]
    page, rows = Path("a.html").read_text(encoding="utf-8"), read_csv("a.csv")
    assert "\x1b" not in output
    assert not re.search("<script|<b>|<i>|https?:", page)
    assert "&lt;script&gt;alert(&quot;é&quot;)" in page
    pictures = [base64.b64decode(code) for code in re.findall('base64,([^"]+)', page)]
    assert any("$x^$" in "".join(ElementTree.fromstring(svg).itertext()) for svg in pictures)
    assert {(row["environment"], row["mean"]) for row in rows} == {
        (f"'{text}", "1.5"),
        ("CartPole-v1", "-3.0"),
    }


@pytest.mark.parametrize(
    ("kind", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG"), ("svg", b"<?xml")]
)
def test_a_figure_with_the_users_labels(kind, start, two_groups, command):
    labels = ("--label", "algo=ppo", "_Ours", "--title", "Mine", "--ylabel", "Up", "--x", "seconds")
    assert command("runs", "--plot", f"a.{kind}", *labels)[0] == 0
    content = Path(f"a.{kind}").read_bytes()
    assert content.startswith(start)
    assert b"/Type3" not in content
    if kind == "svg":
        texts = set(ElementTree.fromstring(content).itertext())
        assert {"_Ours", "algo=reinforce (4 seeds)", "Mine", "Up", "Seconds"} <= texts


def test_runs_of_format_1(report):
    result = report(SAMPLES, "--no-tensorboard")
    assert (len(result["groups"]), len(result["left_out"])) == (12, 2)
    assert not (SAMPLES / "_report").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere is no folder"),
        ("empty", "There is no run in empty"),
        ("runs --metric loss/totl", "Did you mean 'loss/total'?"),
        ("runs --plot a.jpg", ".pdf or .svg or .png"),
        ("runs --csv a.csv --plot a.png --label ppo PPO", "Choices: algo=ppo, algo=reinforce"),
        ("runs --smooth 2", "from 0 (none) to 1"),
        ("runs --size 0 1", "from 1 to 50 inches"),
        ("runs --csv a.csv --curves a.csv", "the same file"),
    ],
)
def test_a_mistake_gets_a_short_message_and_writes_nothing(arguments, message, two_groups, command):
    Path("empty").mkdir()
    before = set(Path().rglob("*"))
    code, output, errors = command(*arguments.split())
    assert (code, output, message in errors) == (2, "", True)
    assert set(Path().rglob("*")) == before


def without(section, *keys):
    return {key: value for key, value in section.items() if key not in keys}


def test_a_run_that_is_older_than_a_key_pools_with_a_newer_one(report):
    env = without(config_values()["env"], "cooperative", "wrappers")
    write_runs("runs/old", [1], changes={"env": env}, format=1)
    write_runs("runs/new", [2], first_seed=1)
    assert [group["runs"] for group in report()["groups"]] == [2]


@pytest.mark.parametrize(("patches", "runs"), [("[]", [2]), ("[4]", [1, 1])])
def test_so_does_one_that_is_older_than_an_option_left_at_its_old_behaviour(patches, runs, report):
    settings = ("env=pong", f"network.patches={patches}")
    config = config_values(*settings)
    changes = {
        "env": without(config["env"], "cooperative"),
        "network": without(config["network"], "patches"),
    }
    write_runs("runs/old", [1], *settings, changes=changes, format=1)
    write_runs("runs/new", [2], *settings, first_seed=1)
    assert [group["runs"] for group in report()["groups"]] == runs


def test_the_number_of_ranks_sets_a_group_apart(report):
    write_runs("runs/a", [1], ranks=1)
    write_runs("runs/b", [2], ranks=2)
    assert names(report()) == ["train.ranks=2", "train.ranks=1"]


@pytest.fixture
def grid(command):
    """PPO is best at the middle rate, and REINFORCE at the highest."""
    for algo, means in (("ppo", (10, 90, 50)), ("reinforce", (5, 20, 40))):
        for lr, mean in zip(("1e-4", "1e-3", "1e-2"), means, strict=True):
            scores = [mean + seed for seed in range(5)]
            write_runs(f"runs/{algo}{lr}", scores, f"algo={algo}", f"optimizer.lr={lr}")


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


def test_a_difference_that_came_from_a_preset_is_listed(two_groups, report, command):
    assert [g["settings"]["optimizer.lr"] for g in report()["groups"]] == [5e-3, 1e-3]
    assert re.search(r"optimizer\.lr +0\.005 +0\.001", command("runs")[1])


def test_the_score_against_one_key_and_two(grid, report, command):
    (found,) = report("runs", "--against", "optimizer.lr", "--plot", "a.svg")["against"]
    line = [(*point["values"], point["mean"]) for point in found["lines"]["algo=ppo"]]
    assert line == [(1e-4, 12), (1e-3, 92), (1e-2, 52)]
    assert command("runs", "--against", "optimizer.lr", "algo", "--plot", "b.svg")[0] == 0
    assert {"92", "42", "reinforce"} <= set(ElementTree.parse("b.svg").getroot().itertext())


def test_where_selects_and_leaves_the_whole_sweeps_bands_alone(grid, report, command):
    command("runs")
    before = contents(Path("runs/_report"))
    some = report("runs", "--where", "algo=PPO", "--where", "optimizer.lr=1e-3,0.01")
    assert [group["mean"] for group in some["groups"]] == [92, 52]
    assert contents(Path("runs/_report")) == before
    assert "Choices: ppo, reinforce" in command("runs", "--where", "algo=a2c")[2]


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


@pytest.fixture
def diverging(command):
    """In two environments, the high rate scores best where it does not diverge: 4 runs of 10."""
    Path("b.csv").write_text("environment,random,reference\nCartPole-v1,0,100\nAcrobot-v1,0,100\n")
    for env in ("cartpole", "acrobot"):
        low, high = ((f"env={env}", f"optimizer.lr={lr}") for lr in (0.1, 0.2))
        write_runs(f"runs/{env}/low", range(60, 70), *low)
        write_runs(f"runs/{env}/high", [100] * 4, *high)
        write_runs(f"runs/{env}/high", [100] * 6, *high, first_seed=4, status="failed", eval=None)
    return "runs", "--baselines", "b.csv"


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


def test_greedy_and_sampled_scores_never_share_a_ranking(report):
    write_runs("runs/a", [9] * 4, "algo=ppo", "eval.greedy=true")
    write_runs("runs/b", [1] * 4, "algo=a2c", "eval.greedy=false")
    assert report()["winners"] == {
        "CartPole-v1 eval.greedy=true": None,
        "CartPole-v1 eval.greedy=false": None,
    }


def test_an_edit_to_the_environment_brings_a_warning(report):
    write_runs("runs", [1, 2], env_sources=["aa"])
    assert report()["warnings"] == []
    write_runs("runs", [3], first_seed=2, env_sources=["bb"])
    assert "The code or data of CartPole-v1 was edited" in report()["warnings"][0]


def test_a_papers_table_has_a_column_for_each_environment(diverging, command):
    write_runs("runs/more", range(80, 90), "env=acrobot", "optimizer.lr=0.3")
    assert command(*diverging, "--table", "a.tex", "--label", "optimizer.lr=0.1", "Low")[0] == 0
    lines = [line.strip() for line in unpadded("a.tex").splitlines() if line and line[0] != "%"]
    assert lines[:4] == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"Method & Acrobot-v1 & CartPole-v1 & Normalised IQM \\",
        r"\midrule",
    ]
    assert lines[4].startswith(r"Low & 64.5 $\pm$ 2.2 & 64.5 $\pm$ 2.2 & 0.65 (0.62 to 0.67)")
    assert lines[5].startswith(
        r"optimizer.lr=0.2 & 40 $\pm$ 37 (6 failed) & 40 $\pm$ 37 (6 failed)"
    )
    assert lines[6] == r"optimizer.lr=0.3 & 84.5 $\pm$ 2.2 & - & - \\"
    assert lines[7:] == [r"\bottomrule", r"\end{tabular}"]


def test_only_a_winner_is_bold(two_groups, command):
    write_runs("runs/c", [1, 3, 5, 7], "algo=ppo", "env=acrobot")
    write_runs("runs/d", [2, 4, 6, 8], "algo=reinforce", "env=acrobot")
    command("runs", "--table", "a.md")
    assert re.findall(r"\| \*\*(.*?)\*\*", unpadded("a.md")) == ["14.0 ± 6.5"]


def test_environments_share_one_legend_and_one_label(diverging, command):
    assert command(*diverging, "--plot", "a.svg", "--label", "optimizer.lr=0.2", "High")[0] == 0
    figure = ElementTree.parse("a.svg").getroot()
    texts = list(figure.itertext())
    assert (texts.count("High (12 failed)"), texts.count("optimizer.lr=0.1 (20 runs)")) == (1, 1)
    heights = {
        each.get("y") for each in figure.iter() if each.text in ("CartPole-v1", "Acrobot-v1")
    }
    assert len(heights) == 1


def test_values_from_environment_variables_are_text(command):
    reference = "${oc.env:VALUE}"
    changes = {"seed": reference}
    for section, key in (("optimizer", "lr"), ("env", "num_envs"), ("train", "total_steps")):
        changes[section] = config_values()[section] | {key: reference}
    write_runs("runs/a", [1], changes=changes)
    write_runs("runs/b", [2, 3])
    for option in ("--against", "--best-over"):
        code, output, _ = command(
            "runs", option, "optimizer.lr", "--html", "a.html", "--csv", "a.csv"
        )
        assert (code, reference in output) == (0, True)


def test_a_papers_table_keeps_text_as_text(two_groups, command):
    for kind in ("tex", "md"):
        label = ("--label", "algo=ppo", "[a_b & 100%] |<x>")
        metrics = ("--metric", "episode/return", "--metric", "loss/total")
        assert command("runs", "--table", f"a.{kind}", *label, *metrics)[0] == 0
    row = r"{[}a\_b \& 100\%{]} \textbar{}\textless{}x\textgreater{} & 4 & 1,000 & 3.62 &"
    assert re.search(re.escape(row) + r".* & \$-\$4 & ", unpadded("a.tex"))
    assert r"| \[a_b \& 100%\] \|\<x\> | 4 | 1,000 | 3.62 |" in unpadded("a.md")


def test_a_letter_without_a_font_brings_matplotlibs_warning(two_groups, command):
    with pytest.warns(UserWarning, match="Glyph"):
        assert command("runs", "--plot", "a.png", "--label", "algo=ppo", "強")[0] == 0


def test_twenty_groups_have_twenty_markers():
    looks = map(line_style, range(20))
    assert len({(look["marker"], look["fillstyle"]) for look in looks}) == 20


def test_the_rows_of_all_runs_for_a_data_frame(two_groups):
    table = read_metrics("runs")
    first = {key: table[0][key] for key in ("run", "step", "seed", "algo", "optimizer.lr")}
    assert (len(table), table[0]["episode/return"]) == (8 * 200, 0.01)
    assert list(first.values()) == [str(Path("runs/a/seed=0")), 10, 0, "ppo", 1e-3]
    assert "eval.episodes" not in table[0]


def test_long_names_do_not_widen_the_table_of_settings(command):
    for score, epochs in ((1, 2), (9, 3)):
        keys = ("algo.epochs", "algo.horizon", "algo.minibatch_size", "env.num_envs")
        write_runs(f"runs/{score}", [score], *(f"{key}={epochs}" for key in keys))
    settings = command("runs")[1].split("Settings that differ:\n")[1].splitlines()
    assert " ".join(settings[0].split()) == "Setting Group 1 above Group 2 above"
    assert settings[1].split()[1:] == ["3", "2"]  # the leader comes first


def test_reinforce_and_gradient_scaling_are_said_to_have_one_gradient(two_groups, report):
    assert report()["notes"] == []
    write_runs("runs/c", [11, 12, 13, 20], "algo=gradient_scaling")
    assert "the same gradient" in report()["notes"][0]


def test_the_five_games_of_atari_5_get_its_estimate(command, report):
    """A tenth of the way to a human's score in each game gives 11^0.9653 - 1."""
    games = ("battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert")
    for game in games:
        assert game == games[0] or "Atari-5" not in command("runs")[1]
        random, human = read_baselines()[game.replace("_", "")]
        write_runs(f"runs/{game}", [random + (human - random) / 10], f"env={game}")
    assert report()["aggregate"]["rows"][0]["atari_5"] == pytest.approx(9.12, abs=0.01)
    assert "Atari-5" in command("runs")[1]
