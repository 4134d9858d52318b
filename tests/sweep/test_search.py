"""Searches with Optuna."""

import shlex
import shutil
from pathlib import Path

import optuna
import pytest
import yaml

import rlgrad
from rlgrad.config.keys import CONF, choices, flatten
from tests.helpers import contents, summary
from tests.sweep.helpers import SHORT, names, saved_config, toy

pytestmark = pytest.mark.slow

SEARCH = ("hydra/sweeper=optuna", *toy("Counter"), "+env.reward=interval(0,1)", "algo.epochs=1")
# Written by release 0.1.0 with Optuna 2.10, and stopped in its third trial. Never regenerate it.
SAMPLE = Path(__file__).parent / "samples" / "optuna_2"
SAMPLE_COMMAND = (
    *SHORT,
    "network.hidden=[4]",
    "hydra/sweeper=optuna",
    "optimizer.lr=interval(1e-4,1e-2)",
    "algo.gamma=choice(0.9,0.99)",
    "algo.epochs=range(1,3)",
    "hydra.sweeper.n_trials=4",
)


def best_of(folder):
    return yaml.safe_load((folder / "optimization_results.yaml").read_text())


def test_a_search_maximises_the_mean_of_its_seeds_and_survives_a_diverged_trial(sweep, tmp_path):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=6", "seed=0,1", *toy("RandomPay"))
    space = ("+env.length=choice(2,3)", "optimizer.lr=choice(1e-3,1e30)", "algo.max_kl=null")
    code, output, _ = sweep(*search, *space, *SHORT)
    result = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())
    assert (code, len(names(tmp_path))) == (0, 12)
    assert "Training diverged" in output
    assert result["best_params"] == {"+env.length": 3, "optimizer.lr": 1e-3}
    best = sorted(tmp_path.glob("*length=3,lr=0.001,*"))[:2]
    assert result["best_value"] == pytest.approx(sum(summary(r)["eval"]["mean"] for r in best) / 2)

    before = [contents(run) for run in best]
    assert sweep(*search, *space, *SHORT)[0] == 0
    assert (len(names(tmp_path)), [contents(run) for run in best]) == (12, before)


@pytest.mark.parametrize("algo", choices("algo"))
def test_each_algorithm_has_a_search_space(algo, sweep, tmp_path):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=1")
    assert sweep(f"algo={algo}", *search, *SHORT, "algo.gamma=0.5")[0] == 0
    (name,) = names(tmp_path)
    space = yaml.safe_load((CONF / "search" / f"{algo}.yaml").read_text())
    searched = [key.partition(".")[2] for key in space if key != "algo.gamma"]
    assert [part.partition("=")[0] for part in name.split(",")] == ["trial", *searched]


@pytest.mark.parametrize(
    ("override", "code", "message"),
    [("eval.episodes=0", 2, "needs each trial's evaluation"), ("seed=-1", 1, "2 of 2 jobs failed")],
)
def test_a_search_with_nothing_to_go_by(override, code, message, sweep):
    result = sweep("hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", override)
    assert (result[0], message in result[2]) == (code, True)


def test_a_search_with_a_storage_runs_no_finished_trial_again(sweep, tmp_path):
    storage = (f"hydra.sweeper.storage=sqlite:///{tmp_path}/a.db", "hydra.sweeper.study_name=a")
    for trials in (2, 2, 3):
        code, output, _ = sweep(*SEARCH, *storage, f"hydra.sweeper.n_trials={trials}", *SHORT)
        assert (code, len(names(tmp_path)), "finished already" in output) == (0, trials, False)
        assert f"Best of {trials} trials" in output
    assert len({saved_config(tmp_path / name)["env"]["reward"] for name in names(tmp_path)}) == 3


def test_a_stored_study_that_cannot_go_on_says_so(sweep, tmp_path):
    storage = (f"hydra.sweeper.storage=sqlite:///{tmp_path}/a.db", "hydra.sweeper.study_name=a")
    search = ("hydra/sweeper=optuna", *storage)
    results = [
        sweep(*search, "hydra.sweeper.n_trials=1", "algo.gamma=2,3"),
        sweep(*search, "hydra.sweeper.n_trials=1", "algo.gamma=2,3"),
        sweep(*search, "hydra.sweeper.n_trials=2", "algo.gamma=0.5,0.9"),
    ]
    found = [(code, "new hydra.sweeper.study_name" in errors) for code, _, errors in results]
    assert found == [(1, False), (1, True), (2, True)]


@pytest.mark.parametrize("has_storage", [True, False])
def test_a_search_that_the_first_release_stored_goes_on(has_storage, sweep, tmp_path):
    shutil.copytree(SAMPLE / "search", tmp_path, dirs_exist_ok=True)
    url = f"sqlite:///{shutil.copy(SAMPLE / 'study.db', tmp_path)}"
    storage = [f"hydra.sweeper.storage={url}", "hydra.sweeper.study_name=search"]
    command = [*SAMPLE_COMMAND, *(storage if has_storage else [])]
    stored = names(tmp_path)
    finished = [contents(tmp_path / name) for name in stored[:2]]

    code, output, errors = sweep(*command)
    if code == 2:  # a default has changed since, and the message says how to keep it
        code, output, errors = sweep(*command, *shlex.split(errors.partition("by giving:")[2]))
    assert code == 0, errors
    assert names(tmp_path)[:3] == stored
    assert [contents(tmp_path / name) for name in stored[:2]] == finished
    assert "Resuming at step 64" in output
    assert [summary(tmp_path / name)["steps"] for name in names(tmp_path)] == [128] * 4
    if has_storage:
        study = optuna.load_study(study_name="search", storage=url)
        trials = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        runs = [tmp_path / name for name in names(tmp_path)]
        assert [(trial.params["optimizer.lr"], trial.value) for trial in trials] == [
            (saved_config(run)["optimizer"]["lr"], summary(run)["eval"]["mean"]) for run in runs
        ]


def test_a_search_keeps_its_trials_when_the_sampler_would_propose_others(sweep, tmp_path):
    space = ("algo=ppo,a2c", "network.hidden=[4],[8]", "train.total_steps=64,0.1k", *SHORT[1:])
    space += ("hydra/sweeper=optuna", "algo.gamma=0.9,2", "optimizer.lr=interval(1e-4,1e-2)")
    assert sweep(*space, "hydra.sweeper.n_trials=6")[0] == 0
    before = names(tmp_path)
    begun = [name for name in before if "gamma=0.9" in name]
    assert 0 < len(begun) < 6
    assert sweep(*space, "hydra.sweeper.n_trials=6")[0] == 0
    assert names(tmp_path) == before
    output = sweep(*space, "hydra.sweeper.n_trials=6", "hydra.sweeper.sampler.seed=1")[1]
    assert all(f"{name}: finished already" in output for name in begun)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_failed_trials_steer_a_search_away(direction, sweep, monkeypatch):
    gammas = []

    def fails_above_a_half(config, *_):
        gammas.append(flatten(config)["algo.gamma"])
        if gammas[-1] > 0.5:
            raise rlgrad.TrainingError("It diverged.")
        return {"status": "finished", "seconds": 0, "eval": {"mean": 7}}

    monkeypatch.setattr(rlgrad, "train", fails_above_a_half, raising=False)
    settings = (f"direction={direction}", "n_trials=20", "sampler.n_startup_trials=6")
    search = ("hydra/sweeper=optuna", *(f"hydra.sweeper.{setting}" for setting in settings))
    code, output, _ = sweep(*search, "algo.gamma=interval(0.3,1)")
    assert (code, "with a mean score of 7" in output) == (0, True)
    # Of these 14, ten sampler seeds gave 3 to 6. With the failures untold, they gave 9 to 12.
    assert sum(gamma > 0.5 for gamma in gammas[6:]) <= 7


@pytest.mark.parametrize("pruner", ["null", "median", "successive_halving"])
def test_trailing_trials_end_early_only_with_a_pruner(pruner, sweep, tmp_path):
    budget = ("train.total_steps=200", "algo.horizon=10", "hydra.sweeper.n_trials=6")
    command = [*SEARCH, *SHORT, *budget, "hydra.sweeper.pruners.median.n_startup_trials=2"]
    if pruner != "null":
        command.append(f"hydra.sweeper.pruner={pruner}")
    assert sweep(*command)[0] == 0
    runs = [tmp_path / name for name in names(tmp_path)]
    rewards = [saved_config(run)["env"]["reward"] for run in runs]
    assert best_of(tmp_path)["best_params"] == {"+env.reward": max(rewards)}
    assert summary(runs[rewards.index(max(rewards))])["steps"] == 200
    if pruner == "null":
        assert [summary(run)["steps"] for run in runs] == [200] * 6
        return
    pruned = runs[rewards.index(min(rewards[2:]))]
    assert summary(pruned)["steps"] == {"median": 60, "successive_halving": 40}[pruner]
    assert sweep(*command)[1].count("finished already") == 6
    assert rlgrad.resume(pruned)["gave_up"]
    assert rlgrad.resume(pruned, "train.total_steps=220")["steps"] == 220


def test_a_search_with_a_pruner_runs_under_the_parallel_launcher(sweep, tmp_path):
    search = ("hydra.sweeper.n_trials=2", "hydra.sweeper.pruner=median")
    assert sweep(*SEARCH, *search, *SHORT, "hydra/launcher=joblib")[0] == 0
    assert [summary(tmp_path / name)["steps"] for name in names(tmp_path)] == [128, 128]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hydra.sweeper.n_trials=0", "hydra.sweeper.n_trials"),
        ("hydra.sweeper.direction=up", "maximize"),
        ("hydra.sweeper.pruner=medain", "Did you mean 'median'?"),
        ("hydra.sweeper.storage=study.db", "sqlite:///study.db"),
        ("+hydra.sweeper.sampler.speed=1", "hydra.sweeper.sampler"),
        ("optimizer.lr=tag(log,interval(0,1))", "cannot be searched"),
    ],
)
def test_a_faulty_search_is_refused_before_any_job(override, message, sweep, tmp_path):
    code, _, errors = sweep(*SEARCH, override)
    assert (code, message in errors, names(tmp_path)) == (2, True, [])
