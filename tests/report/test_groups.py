"""Which runs form a group, and what it is called."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest

from rlgrad import read_metrics
from rlgrad.runs.identity import code_label
from tests.helpers import contents
from tests.report.helpers import (
    config_values,
    names,
    without,
    write_runs,
)

SAMPLES = Path(__file__).parents[1] / "runs" / "samples" / "format_1"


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


def test_runs_of_format_1(report):
    result = report(SAMPLES, "--no-tensorboard")
    assert (len(result["groups"]), len(result["left_out"])) == (12, 2)
    assert not (SAMPLES / "_report").exists()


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


def test_a_difference_that_came_from_a_preset_is_listed(two_groups, report, command):
    assert [g["settings"]["optimizer.lr"] for g in report()["groups"]] == [5e-3, 1e-3]
    assert re.search(r"optimizer\.lr +0\.005 +0\.001", command("runs")[1])


def test_where_selects_and_leaves_the_whole_sweeps_bands_alone(grid, report, command):
    command("runs")
    before = contents(Path("runs/_report"))
    some = report("runs", "--where", "algo=PPO", "--where", "optimizer.lr=1e-3,0.01")
    assert [group["mean"] for group in some["groups"]] == [92, 52]
    assert contents(Path("runs/_report")) == before
    assert "Choices: ppo, reinforce" in command("runs", "--where", "algo=a2c")[2]


def test_greedy_and_sampled_scores_never_share_a_ranking(report):
    write_runs("runs/a", [9] * 4, "algo=ppo", "eval.greedy=true")
    write_runs("runs/b", [1] * 4, "algo=a2c", "eval.greedy=false")
    assert report()["winners"] == {
        "CartPole-v1 eval.greedy=true": None,
        "CartPole-v1 eval.greedy=false": None,
    }


def test_an_agent_that_chose_its_way_to_act_is_ranked_beside_one_whose_preset_did(report):
    write_runs("runs/a", [9], "algo=ppo", "eval.greedy=auto", evaluation={"greedy": True})
    write_runs("runs/b", [1], "algo=a2c", "eval.greedy=false")
    found = [(group["name"], group["actions"]) for group in report()["groups"]]
    assert found == [("algo=ppo", "greedy"), ("algo=a2c", "drawn")]


def test_an_edit_to_the_environment_brings_a_warning(report):
    write_runs("runs", [1, 2], env_sources=["aa"])
    assert report()["warnings"] == []
    write_runs("runs", [3], first_seed=2, env_sources=["bb"])
    assert "The code or data of CartPole-v1 was edited" in report()["warnings"][0]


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
    settings = command("runs")[1].split("row of the ranking:\n")[1].splitlines()
    assert " ".join(settings[0].split()) == "Setting Row 1 Row 2"
    assert settings[1].split()[1:] == ["3", "2"]  # the leader comes first


def test_reinforce_and_gradient_scaling_are_said_to_have_one_gradient(two_groups, report):
    assert report()["notes"] == []
    write_runs("runs/c", [11, 12, 13, 20], "algo=gradient_scaling")
    assert "the same gradient" in report()["notes"][0]


def test_runs_from_before_and_after_an_edit_are_two_labelled_groups(report):
    write_runs("runs", [500, 500], code={"algo": "aa"})
    write_runs("runs", [9.7, 9.7], first_seed=2, code={"algo": "bb"})
    result = report()
    before, after = (f"code={code_label({'algo': digest})}" for digest in ("aa", "bb"))
    assert [(g["name"], g["mean"]) for g in result["groups"]] == [(before, 500), (after, 9.7)]
    assert f"{after} is that of {Path('runs/seed=3')}" in result["warnings"][0]
    assert names(report("runs", "--where", after)) == ["algo=ppo"]
    assert report("runs", "--baseline", before)["groups"][1]["baseline"]["difference"] == -490.3


def test_tuning_never_picks_across_an_edit(report):
    for digest, rate in product(("aa", "bb"), (0.1, 0.2)):
        write_runs(
            f"runs/{digest}{rate}", [rate] * 2, f"optimizer.lr={rate}", code={"algo": digest}
        )
    assert [g["tried"] for g in report("runs", "--best-over", "optimizer.lr")["groups"]] == [2, 2]


def test_other_code_or_unknown_code_is_no_edit(report):
    for name in ("First", "Second"):
        changes = {"algo": config_values()["algo"] | {"_target_": f"mine.{name}"}}
        write_runs(f"runs/{name}", [1], changes=changes, code={"algo": name, "env": "ee"})
        write_runs(f"runs/{name}", [1], changes=changes, first_seed=1, env_sources=["older"])
    result = report()
    assert (names(result), result["warnings"]) == (["algo=mine.First", "algo=mine.Second"], [])


def test_a_variant_has_the_name_that_was_typed(report):
    for folder, target, typed in (("a", "spo.SPO", "spo"), ("b", "other.Algo", "ppo")):
        changes = {"algo": config_values()["algo"] | {"_target_": target}}
        write_runs(f"runs/{folder}", [2], changes=changes, choices={"algo": typed})
    write_runs("runs/c", [1], choices={"algo": "ppo", "network": "auto"})
    assert names(report()) == ["algo=spo", "algo=other.Algo", "algo=ppo"]
    assert names(report("runs", "--where", "algo=spo")) == ["algo=spo"]


def test_a_name_holds_only_the_argument_that_differs(report, command):
    for size in (3, 5):
        env = config_values()["env"] | {"kwargs": {"size": size, "map": "a long text"}}
        write_runs(f"runs/{size}", [1], changes={"env": env})
    assert list(report()["winners"]) == [f"CartPole-v1 env.kwargs.size={n}" for n in (3, 5)]
    assert len(report("runs", "--where", "env.kwargs.size=5")["groups"]) == 1
    assert "\nalgo=ppo " in command("runs")[1]


def test_a_plain_run_is_not_named_for_what_it_lacks(report):
    write_runs("runs/a", [2])
    write_runs("runs/b", [1], "imitate.policy=random")
    assert names(report()) == ["algo=ppo", "algo=ppo imitate.policy=random"]


def test_other_reward_weights_share_a_table_on_a_metric_that_they_do_not_touch(report):
    for weight in (1, 2):
        write_runs(f"runs/{weight}", [1], f"env.reward_weights=[1,{weight}]")
        with Path(f"runs/{weight}/seed=0/metrics.jsonl").open("a") as file:
            file.write(json.dumps({"step": 1000, "info/cold": weight}) + "\n")
    assert len(report()["winners"]) == 2
    result = report("runs", "--metric", "info/cold", "--minimize")
    assert names(result) == [f"env.reward_weights=[1.0,{weight}]" for weight in (1.0, 2.0)]


def test_tags_and_notes_are_shown_and_split_no_group(report, command):
    write_runs("runs", [1], "tags=[old,slow]", "note='first try'")
    write_runs("runs", [2], "tags=[new]", first_seed=1)
    (group,) = report()["groups"]
    assert (group["tags"], group["notes"]) == (["old", "slow", "new"], ["first try"])
    assert "algo=ppo: first try" in command("runs")[1]
    assert report("runs", "--where", "tags=slow")["groups"][0]["scores"] == [1]
