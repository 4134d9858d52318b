"""Searches with Optuna."""

import signal

import optuna
import pytest
import yaml

import rlgrad
from rlgrad.config.keys import CONF, choices
from rlgrad.runs.plan import read_plan
from tests.helpers import contents, summary
from tests.sweep.helpers import SHORT, names, saved_config, toy

SEARCH = ("hydra/sweeper=optuna", *toy("Counter"), "+env.reward=interval(0,1)", "algo.epochs=1")
RATES = ("hydra/sweeper=optuna", "optimizer.lr=interval(1e-4,1e-2)")


def best_of(folder):
    return yaml.safe_load((folder / "optimization_results.yaml").read_text())


@pytest.mark.slow
def test_a_search_maximises_the_mean_of_its_seeds_and_survives_a_diverged_trial(sweep, tmp_path):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=6", "seed=0,1", *toy("RandomPay"))
    space = ("+env.length=choice(2,3)", "optimizer.lr=choice(1e-3,1e30)", "algo.max_kl=null")
    code, output, _ = sweep(*search, *space, *SHORT)
    result = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())
    runs = names(tmp_path)  # trials with equal values share theirs
    assert (code, len(runs)) == (0, 2 * len({str(t.params) for t in read_plan(tmp_path).trials}))
    assert "Training diverged" in output
    assert result["best_params"] == {"+env.length": 3, "optimizer.lr": 1e-3}
    best = sorted(tmp_path.glob("*length=3,lr=0.001,*"))[:2]
    assert result["best_value"] == pytest.approx(sum(summary(r)["eval"]["mean"] for r in best) / 2)

    before = [contents(run) for run in best]
    assert sweep(*search, *space, *SHORT)[0] == 0
    assert (names(tmp_path), [contents(run) for run in best]) == (runs, before)


@pytest.mark.parametrize("algo", choices("algo"))
@pytest.mark.slow
def test_each_algorithm_has_a_search_space(algo, sweep, trained, tmp_path):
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
@pytest.mark.slow
def test_a_search_with_nothing_to_go_by(override, code, message, sweep):
    result = sweep("hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", override)
    assert (result[0], message in result[2]) == (code, True)


@pytest.mark.slow
def test_a_search_with_a_storage_runs_no_finished_trial_again(sweep, trained, tmp_path):
    storage = (f"hydra.sweeper.storage=sqlite:///{tmp_path}/a.db", "hydra.sweeper.study_name=a")
    for trials in (2, 2, 3):
        code, output, _ = sweep(*SEARCH, *storage, f"hydra.sweeper.n_trials={trials}", *SHORT)
        assert (code, len(names(tmp_path)), len(trained)) == (0, trials, trials)
        assert f"Best of {trials} trials" in output
    assert len({saved_config(tmp_path / name)["env"]["reward"] for name in names(tmp_path)}) == 3


@pytest.mark.slow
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


def in_study(tmp_path, folder):
    storage = (f"hydra.sweeper.storage=sqlite:///{tmp_path}/a.db", "hydra.sweeper.study_name=a")
    return ("-m", *RATES, *storage, f"hydra.sweep.dir={tmp_path / folder}")


@pytest.mark.parametrize("change", ["env=acrobot", "seed=0,1"])
def test_a_study_of_another_experiment_is_refused(change, command, trained, tmp_path):
    assert command(*in_study(tmp_path, "a"), "hydra.sweeper.n_trials=1")[0] == 0
    code, output, errors = command(*in_study(tmp_path, "b"), "hydra.sweeper.n_trials=1", change)
    assert (code, output, "That study's trials had" in errors) == (2, "", True)


def test_a_second_command_leaves_a_studys_running_trials_alone(command, trained, tmp_path):
    def second_command_during_the_first_trial(settings):
        if len(trained) == 1:
            assert command(*in_study(tmp_path, "b"), "hydra.sweeper.n_trials=3")[0] == 0
        return {"mean": settings["optimizer.lr"]}

    trained.result = second_command_during_the_first_trial
    assert command(*in_study(tmp_path, "a"), "hydra.sweeper.n_trials=3")[0] == 0
    trials = optuna.load_study(study_name="a", storage=f"sqlite:///{tmp_path}/a.db").trials
    assert [trial.value for trial in trials] == trained.values("optimizer.lr")
    assert (len(set(trained.values("optimizer.lr"))), len(names(tmp_path / "b"))) == (3, 2)


@pytest.mark.slow
def test_a_trial_that_was_stopped_in_another_folder_does_not_count(command, trained, tmp_path):
    trained.result = lambda _: signal.raise_signal(signal.SIGTERM)
    assert command(*in_study(tmp_path, "a"), "hydra.sweeper.n_trials=2")[0] == 143
    del trained.result
    assert "Best of 2 trials" in command(*in_study(tmp_path, "b"), "hydra.sweeper.n_trials=2")[1]


@pytest.mark.slow
def test_a_stored_search_takes_more_trials_and_more_seeds(sweep, command, trained, tmp_path):
    trained.result = lambda settings: {"mean": settings["seed"]}
    sweep(*RATES, "hydra.sweeper.n_trials=1", "seed=0")
    assert command(f"resume={tmp_path}", "hydra.sweeper.n_trials=2")[0] == 0
    assert command("-m", f"resume={tmp_path}", "seed=1")[0] == 0
    assert trained.values("seed") == [0, 0, 1, 1]
    assert trained.values("optimizer.lr")[:2] == trained.values("optimizer.lr")[2:]
    assert best_of(tmp_path)["best_value"] == 0.5


def test_a_trial_within_its_limits_beats_any_that_is_not(sweep, trained, tmp_path):
    def costs_its_rate(settings):
        cost = {"mean": settings["optimizer.lr"], "limit": 5e-3}
        return {"mean": settings["optimizer.lr"], "constraints": {"cost": cost}}

    trained.result = costs_its_rate
    assert sweep(*RATES, "hydra.sweeper.n_trials=4")[0] == 0
    rates = trained.values("optimizer.lr")
    assert best_of(tmp_path)["best_value"] == max(r for r in rates if r <= 5e-3) < max(rates)


@pytest.mark.slow
def test_a_search_keeps_its_trials_when_the_sampler_would_propose_others(sweep, trained, tmp_path):
    space = ("algo=ppo,a2c", "network.hidden=[4],[8]", "train.total_steps=64,0.1k", *SHORT[1:])
    space += ("hydra/sweeper=optuna", "algo.gamma=0.9,2", "optimizer.lr=interval(1e-4,1e-2)")
    assert sweep(*space, "hydra.sweeper.n_trials=6")[0] == 0
    before = names(tmp_path)
    begun = [name for name in before if "gamma=0.9" in name]
    assert 0 < len(begun) < 6
    assert sweep(*space, "hydra.sweeper.n_trials=6")[0] == 0
    assert names(tmp_path) == before
    assert sweep(*space, "hydra.sweeper.n_trials=6", "hydra.sweeper.sampler.seed=1")[0] == 0
    assert (names(tmp_path), len(trained)) == (before, len(begun))


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_failed_trials_steer_a_search_away(direction, sweep, trained):
    def fails_above_a_half(settings):
        if settings["algo.gamma"] > 0.5:
            raise rlgrad.TrainingError("It diverged.")
        return {"mean": 7}

    trained.result = fails_above_a_half
    settings = (f"direction={direction}", "n_trials=20", "sampler.n_startup_trials=6")
    search = ("hydra/sweeper=optuna", *(f"hydra.sweeper.{setting}" for setting in settings))
    code, output, _ = sweep(*search, "algo.gamma=interval(0.3,1)")
    assert (code, "with a mean score of 7" in output) == (0, True)
    # Of these 14, ten sampler seeds gave 3 to 6. With the failures untold, they gave 9 to 12.
    assert sum(gamma > 0.5 for gamma in trained.values("algo.gamma")[6:]) <= 7


@pytest.mark.slow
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
    assert "Nothing is left to train (6 finished already)" in sweep(*command)[1]
    assert rlgrad.resume(pruned)["gave_up"]
    assert rlgrad.resume(pruned, "train.total_steps=220")["steps"] == 220


@pytest.mark.slow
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
