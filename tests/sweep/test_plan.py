"""Which jobs a command trains, given what its folder holds. Nothing here really trains."""

import shlex
import sys

import filelock
import pytest

from rlgrad.frontend.presets import bundled_presets
from rlgrad.runs.plan import JOB_LOCK, job_states, read_plan
from tests.helpers import contents, summary
from tests.sweep.helpers import names, own_file, toy

GRID_FILE = """\
defaults: [override /env: gym]
env: {_target_: tests.toy_envs.Counter}
hydra:
  sweeper:
    params: {algo: "ppo,reinforce", algo.clip: "0.1,0.2"}
"""
SEARCH_FILE = """\
defaults: [override /hydra/sweeper: optuna]
hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 3
    params: {optimizer.lr: "tag(log, interval(1e-4, 1e-2))"}
"""
VARIANT = "from rlgrad.algos import PPO\n\nclass SPO(PPO):\n    power = 1\n"


def test_a_new_key_trains_only_what_is_new(sweep, trained, tmp_path):
    sweep("seed=0,1")
    default = trained[0]["optimizer.lr"]
    code, output, _ = sweep("seed=0,1", f"optimizer.lr={default},3e-3")
    assert (code, "2 jobs (2 finished already)" in output) == (0, True)
    assert trained.values("optimizer.lr", "seed")[2:] == [(3e-3, 0), (3e-3, 1)]
    assert [job.name for job in read_plan(tmp_path).jobs] == [
        *("seed=0", "seed=1"),
        *("optimizer.lr=0.003,seed=0", "optimizer.lr=0.003,seed=1"),
    ]


def test_a_stored_sweep_grows_by_seeds_values_and_keys(sweep, command, trained, tmp_path):
    def added(*overrides):
        trained.clear()
        assert command("-m", f"resume={tmp_path}", *overrides)[0] == 0
        return sorted(trained.values("algo.epochs", "algo.gamma", "seed"))

    sweep("algo.epochs=1,2", "seed=0", "algo.gamma=0.5")
    assert added("seed=1") == [(1, 0.5, 1), (2, 0.5, 1)]
    assert added("algo.epochs=3") == [(3, 0.5, 0), (3, 0.5, 1)]
    assert added("algo.gamma=0.9", "algo.epochs=1", "seed=0,1") == [(1, 0.9, 0), (1, 0.9, 1)]
    assert added("seed=0", "algo.epochs=2", "algo.gamma=0.5", "algo.clip=0.3") == [(2, 0.5, 0)]
    assert "algo.epochs=2,algo.gamma=0.5,algo.clip=0.3,seed=0" in names(tmp_path)
    assert len(added("seed=2", "algo.epochs=1", "algo.gamma=0.5")) == 2  # with either clip
    code, _, errors = command(f"resume={tmp_path}", "seed=7")
    assert (code, "add -m" in errors) == (2, True)
    assert "Did you mean 'log.quiet'?" in command(f"resume={tmp_path}", "log.quite=true")[2]


@pytest.mark.parametrize(
    ("first", "added", "expected"),
    [
        ("seed=0", "env=Acrobot-v1", ["Acrobot-v1", "CartPole-v1"]),
        (
            "env=CartPole-v1,Acrobot-v1",
            "env=pendulum",
            ["Acrobot-v1", "CartPole-v1", "Pendulum-v1"],
        ),
        ("algo.clip=0.1,0.3", "algo=a2c,reinforce", ["CartPole-v1"] * 4),
    ],
)
@pytest.mark.slow
def test_later_seeds_go_to_every_setting_and_to_no_other(
    first, added, expected, sweep, command, trained, tmp_path
):
    sweep(first)
    assert command("-m", f"resume={tmp_path}", added)[0] == 0
    earlier = [settings | {"seed": 1} for settings in trained]
    trained.clear()
    assert command("-m", f"resume={tmp_path}", "seed=1")[0] == 0
    assert sorted(trained.values("env.id")) == expected
    assert all(settings in earlier for settings in trained)


@pytest.mark.parametrize(
    ("values", "runs"), [("optimizer.lr=1e-3,0.001", 1), ("device.precision=fp32,bf16", 2)]
)
def test_jobs_are_told_apart_by_their_configs(values, runs, sweep, trained):
    sweep(values)
    assert sweep(values, "note=again", "train.torch_threads=1")[0] == 0
    assert len(trained) == runs


def test_an_edit_makes_other_runs_and_a_comment_does_not(
    sweep, command, trained, tmp_path, monkeypatch
):
    own = own_file(tmp_path, "algo/spo", "defaults: [ppo]\n_target_: spo.SPO")
    file = tmp_path / ".conf" / "spo.py"
    monkeypatch.syspath_prepend(file.parent)
    monkeypatch.setitem(sys.modules, "spo", None)
    del sys.modules["spo"]
    for text, count in ((VARIANT, 2), (f"# Mine.\n{VARIANT}", 2), (VARIANT.replace("1", "2"), 3)):
        file.write_text(text)
        assert command(f"resume={tmp_path}")[0] == (0 if trained else 2)
        output = sweep(own, "algo=ppo,spo")[1]
        assert len(trained) == count
    again, _, first = names(tmp_path)[-1], *names(tmp_path)[:2]
    assert "The code or data of algo has changed" in output
    assert (first, again.partition(",")[2]) == ("algo=spo", "algo=spo")
    assert summary(tmp_path / again)["code"] != summary(tmp_path / first)["code"]
    assert summary(tmp_path / again)["choices"]["algo"] == "spo"


def test_a_sweep_keeps_the_defaults_that_it_began_with(sweep, trained, monkeypatch):
    sweep("seed=0,1")
    (_, values), _ = bundled_presets()["ppo_cartpole"][0]
    gamma = values["algo"]["gamma"]
    monkeypatch.setitem(values["algo"], "gamma", 0.5)
    code, output, _ = sweep("seed=0,1,2")
    assert (code, f"began with: algo.gamma={gamma}" in output) == (0, True)
    assert trained.values("algo.gamma") == [gamma] * 3


@pytest.mark.parametrize("edited", ["algo: {gamma: 0.8}", "seed: 0"])
def test_an_edit_of_the_users_own_file_is_no_new_default(edited, sweep, trained, tmp_path):
    for text, code in (("algo: {gamma: 0.9}", 0), (edited, 2)):
        own = own_file(tmp_path, "experiment/mine", text)
        assert sweep(own, "experiment=mine", "seed=0,1")[0] == code


@pytest.mark.parametrize("folders", [(), ("hydra.sweep.subdir=${seed}",)])
def test_a_job_with_another_config_is_never_mixed_in(folders, sweep, trained, tmp_path):
    sweep("seed=0,1", "algo.epochs=3", *folders)
    before = contents(tmp_path)
    code, _, errors = sweep("seed=2,1", *folders)
    assert (code, "algo.epochs=3, but this sweep has" in errors) == (2, True)
    assert contents(tmp_path) == before
    assert sweep("seed=2,1", *folders, *shlex.split(errors.partition("by giving:")[2]))[0] == 0
    assert trained.values("algo.epochs", "seed") == [(3, 0), (3, 1), (3, 2)]


def test_a_preview_lists_the_states_and_writes_nothing(sweep, trained, tmp_path):
    sweep("seed=0,1")
    before = contents(tmp_path)
    code, output, _ = sweep("seed=1,2,-1", "--explain")
    rows = [line.split()[:2] for line in output.splitlines()[1:4]]
    assert rows == [["seed=1", "finished"], ["seed=2", "waiting"], ["seed=-1", "faulty"]]
    assert (code, len(trained), contents(tmp_path)) == (0, 2, before)


def test_a_job_that_another_command_runs_is_left_alone(sweep, trained, tmp_path):
    with filelock.FileLock(tmp_path / "seed=0" / JOB_LOCK):
        code, output, _ = sweep("seed=0,1")
        states = job_states(tmp_path, read_plan(tmp_path))
    assert states == {"seed=0": "running", "seed=1": "finished"}
    assert (code, "Another command is still running 1" in output) == (0, True)
    assert trained.values("seed") == [1]


def test_a_grid_in_a_file_means_what_it_does_on_the_command_line(sweep, trained, tmp_path):
    assert sweep(own_file(tmp_path, "experiment/grid", GRID_FILE), "experiment=grid")[0] == 0
    assert names(tmp_path) == ["algo=ppo,algo.clip=0.1", "algo=ppo,algo.clip=0.2", "algo=reinforce"]


@pytest.mark.slow
def test_a_sweep_remembers_the_users_files_whatever_their_names(sweep, command, trained, tmp_path):
    own_file(tmp_path, "env/2d", "defaults: [cartpole]")
    own = own_file(tmp_path, "experiment/1st", "algo: {epochs: 1}")
    assert sweep(own, "experiment=1st", "env=2d,acrobot")[0] == 0
    assert command("-m", f"resume={tmp_path}", "seed=1")[0] == 0
    assert trained.values("algo.epochs", "seed") == [(1, 0), (1, 0), (1, 1), (1, 1)]


def test_a_search_in_a_file_averages_its_seeds(command, trained, tmp_path):
    own = own_file(tmp_path, "experiment/tune", SEARCH_FILE)
    assert command(own, "experiment=tune", "seed=0,1,2", f"hydra.sweep.dir={tmp_path}")[0] == 0
    assert trained.values("seed") == [0, 1, 2] * 3
    assert len(set(trained.values("optimizer.lr"))) == 3


def test_a_key_applies_to_the_swept_choices_that_have_it(sweep, trained, tmp_path):
    code, output, _ = sweep("algo=ppo,reinforce", "algo.clip=0.1,0.3", "algo.baseline=value")
    assert trained.values("algo.clip", "algo.baseline") == [
        (0.1, None),
        (0.3, None),
        (None, "value"),
    ]
    assert (code, output.count("algo=reinforce has no algo.clip")) == (0, 1)
    code, _, errors = sweep("algo=ppo,reinforce", "algo.clp=0.1")
    assert (code, "Did you mean 'algo.clip'?" in errors) == (2, True)


def test_a_glob_chooses_files_and_equal_algorithms_are_named_first(sweep, trained, tmp_path):
    code, output, _ = sweep("algo=glob(*,exclude=a2c)")
    assert (code, names(tmp_path)) == (0, ["algo=gradient_scaling", "algo=ppo", "algo=reinforce"])
    assert output.index("same gradient") < output.index("Training 3 jobs")


@pytest.mark.parametrize(
    ("subdir", "expected"),
    [
        ("${hydra.job.num}", ["0", "1"]),
        ("${hydra.job.override_dirname}", [f"algo.epochs=2,seed={n}" for n in (3, 4)]),
    ],
)
@pytest.mark.slow
def test_the_users_own_folder_names_are_kept(subdir, expected, sweep, trained, tmp_path):
    assert sweep("seed=3,4", "algo.epochs=2", f"hydra.sweep.subdir={subdir}")[0] == 0
    assert names(tmp_path) == expected
    assert sweep("seed=2,3,4", "algo.epochs=2", f"hydra.sweep.subdir={subdir}")[0] == 0
    assert trained.values("seed") == [3, 4, 2]


def test_a_value_with_a_slash_or_a_long_one_gets_a_folder_of_its_own(sweep, trained, tmp_path):
    values = ("'a/b'", "a_b", "x" * 300, "x" * 301)
    assert sweep(*toy("Counter"), f"+env.point_at={','.join(values)}")[0] == 0
    assert trained.values("env.point_at") == [value.strip("'") for value in values]
    assert len(names(tmp_path)) == 4


def test_a_value_may_follow_the_seed_or_the_jobs_number(sweep, trained):
    sweep("seed=3,4", "env.kwargs.a=${seed}")
    sweep("seed=5,6", "env.kwargs.a=${hydra:job.num}")
    assert trained.values("env.kwargs") == [{"a": value} for value in (3, 4, 0, 1)]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("env.num_envs=4,8,16 train.total_steps=5e5", [128] * 3),
        ("env.num_envs=4,8 train.total_steps=1e7,2e7", [512] * 4),
        ("env.num_envs=8 train.total_steps=1e7 train.total_episodes=null,9", [128] * 2),
        ("env.num_envs=8 train.total_steps=5e5 seed=0,1", [256] * 2),
        ("env.num_envs=4,8,16 train.total_steps=5e5 algo.horizon=by_budget", [512, 256, 128]),
        ("env.num_envs=8 train.total_steps=range(10000,9000000) hydra/sweeper=optuna", [128] * 2),
        ("env.num_envs=4096 train.total_steps=range(10000,9000000) hydra/sweeper=optuna", [24] * 2),
    ],
)
@pytest.mark.slow
def test_a_sweep_varies_only_what_it_names(overrides, expected, sweep, trained):
    trials = ["hydra.sweeper.n_trials=2"] if "optuna" in overrides else []
    assert sweep("env=gym", "env.id=CartPole-v1", *overrides.split(), *trials)[0] == 0
    assert trained.values("algo.horizon") == expected
    assert set(trained.values("algo.minibatch_size")) == {8192 if "4096" in overrides else 256}


def test_someone_elses_sweep_runs_no_code_without_trust(
    sweep, command, trained, tmp_path, as_another_user
):
    sweep(*toy("Counter"), "seed=0,1")
    assert command("-m", f"resume={tmp_path}", "seed=2")[0] == 0
    as_another_user()
    code, _, errors = command("-m", f"resume={tmp_path}", "seed=3")
    assert (code, "add --trust" in errors, len(trained)) == (2, True, 3)
    assert command("-m", f"resume={tmp_path}", "seed=3", "--trust")[0] == 0


def test_code_that_a_plan_alone_names_is_not_run(sweep, command, trained, tmp_path):
    sweep("seed=0,1")
    plan = read_plan(tmp_path)
    plan.jobs[0].name = "other"
    plan.jobs[0].settings["train.callbacks"] = [{"_target_": "os.getcwd"}]
    (tmp_path / "sweep.json").write_text(plan.model_dump_json())
    code, output, _ = command(f"resume={tmp_path}")
    assert (code, "If you trust the run" in output, len(trained)) == (1, True, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m seed=-1,-2", "seed=-1"),
        ("-m seed=range(3,3)", "has no values"),
        ("-m algo=glob(x*)", "matches no choice"),
        ("-m seed=0,1 hydra.sweep.subdir=../${seed}", "no folder inside"),
        ("-m seed=0,1 hydra.launcher.n_jobs=0", "should be a number of jobs"),
        ("-m optimizer.lr=interval(0,1)", "needs hydra/sweeper=optuna"),
    ],
)
def test_a_faulty_sweep_is_refused_before_it_writes(arguments, message, sweep, tmp_path):
    code, _, errors = sweep(*arguments.split()[1:])
    assert (code, message in errors, contents(tmp_path)) == (2, True, {})
