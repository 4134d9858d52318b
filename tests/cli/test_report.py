import base64
import csv
import json
import re
import shutil
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from rlgrad import make_config
from rlgrad.cli.report import main
from rlgrad.report.intervals import mean_interval
from tests.helpers import board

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
        result = {"format": 1, "status": "finished", "steps": 1000, "eval": {"mean": score}}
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
    write_runs("runs/newer", [0], format=2)
    write_runs("runs/unevaluated", [0], eval=None, first_seed=9)
    for name in ("config.yaml", "summary.json"):
        write_runs(f"runs/{name}", [0])
        Path(f"runs/{name}/seed=0/{name}").write_text("{")
    Path("runs/refused").mkdir()
    Path("runs/refused/error.txt").write_text("seed=-1: should be greater\n")
    with Path("runs/b/seed=5/metrics.jsonl").open("a") as file:
        file.write('{"step": 1010, "episode/return": 3')

    result, text = report(), command("runs")[1]
    assert [(group["runs"], group["failed"]) for group in result["groups"]] == [(4, 1), (4, 0)]
    assert len(result["left_out"]) == 8
    assert "could change that" in verdict(result)
    for reason in (
        *("failed at step 1,000", "still running, or killed", "interrupted", "newer rlgrad"),
        *("try --metric", "config.yaml is missing", "summary.json is missing", "seed=-1"),
    ):
        assert reason in text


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
    assert (len(result["groups"]), len(result["left_out"])) == (5, 1)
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


def test_a_run_that_is_older_than_a_key_pools_with_a_newer_one(command):
    env = {key: value for key, value in config_values()["env"].items() if key != "wrappers"}
    write_runs("runs/old", [1], changes={"env": env})
    write_runs("runs/new", [2], first_seed=1)
    assert [group["runs"] for group in json.loads(command("runs", "--json")[1])["groups"]] == [2]


@pytest.mark.parametrize(("patches", "runs"), [("[]", [2]), ("[4]", [1, 1])])
def test_so_does_one_that_is_older_than_an_option_left_at_its_old_behaviour(patches, runs, report):
    settings = ("env=pong", f"network.patches={patches}")
    network = {k: v for k, v in config_values(*settings)["network"].items() if k != "patches"}
    write_runs("runs/old", [1], *settings, changes={"network": network})
    write_runs("runs/new", [2], *settings, first_seed=1)
    assert [group["runs"] for group in report()["groups"]] == runs
