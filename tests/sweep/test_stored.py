"""Sweeps that release 0.1 stored go on, with the defaults that they had."""

import shutil
from pathlib import Path

import optuna
import pytest

from rlgrad.runs.identity import deciding_settings
from rlgrad.runs.reading import read_settings
from tests.helpers import contents, summary
from tests.sweep.helpers import SHORT, names, saved_config

# Each was stopped in its third job. Never regenerate them.
SAMPLES = Path(__file__).parent / "samples"
FIXED = (*SHORT, "network.hidden=[4]")
SEARCH = (*FIXED, "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4")
SEARCH += ("optimizer.lr=interval(1e-4,1e-2)", "algo.gamma=choice(0.9,0.99)")


def finished_runs(folder, stored):
    return [
        {path: content for path, content in contents(folder / name).items() if path.name[0] != "."}
        for name in stored[:2]
    ]


def differing_keys(folder):
    first, *others = (deciding_settings(read_settings(folder / name)) for name in names(folder))
    return {key for other in others for key in first | other if first.get(key) != other.get(key)}


@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_stored_grid_goes_on(is_repeated, sweep, command, tmp_path):
    shutil.copytree(SAMPLES / "release_0_1" / "grid", tmp_path, dirs_exist_ok=True)
    stored = names(tmp_path)
    before = finished_runs(tmp_path, stored)
    if is_repeated:
        code, output, errors = sweep("optimizer.lr=1e-3,3e-3", "seed=0,1", *FIXED)
    else:
        code, output, errors = command(f"resume={tmp_path}")
    assert (code, "Resuming at step 64" in output) == (0, True), errors
    assert finished_runs(tmp_path, stored) == before
    assert [summary(tmp_path / name)["steps"] for name in names(tmp_path)] == [128] * 4
    assert differing_keys(tmp_path) == {"optimizer.lr", "seed"}


@pytest.mark.slow
def test_a_stored_grid_gives_its_defaults_to_another_algorithm(command, trained, tmp_path):
    shutil.copytree(SAMPLES / "release_0_1" / "grid", tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "optimizer.lr=0.003,seed=0")
    assert command("-m", f"resume={tmp_path}", "algo=a2c", "seed=0")[0] == 0
    assert sorted(trained.values("algo._target_", "eval.greedy")) == [
        *[("rlgrad.algos.A2C", False)] * 2,
        *[("rlgrad.algos.PPO", False)] * 2,
    ]


@pytest.mark.parametrize(
    ("sample", "has_storage"),
    [
        ("release_0_1", True),
        pytest.param("release_0_1", False, marks=pytest.mark.slow),
        pytest.param("optuna_2", True, marks=pytest.mark.slow),
        pytest.param("optuna_2", False, marks=pytest.mark.slow),
    ],
)
def test_a_stored_search_goes_on(sample, has_storage, sweep, tmp_path):
    shutil.copytree(SAMPLES / sample / "search", tmp_path, dirs_exist_ok=True)
    url = f"sqlite:///{shutil.copy(SAMPLES / sample / 'study.db', tmp_path)}"
    storage = [f"hydra.sweeper.storage={url}", "hydra.sweeper.study_name=search"]
    more = ["algo.epochs=range(1,3)"] if sample == "optuna_2" else []
    stored = names(tmp_path)
    before = finished_runs(tmp_path, stored)

    code, output, errors = sweep(*SEARCH, *more, *(storage if has_storage else []))
    assert (code, "Resuming at step 64" in output) == (0, True), errors
    assert (names(tmp_path)[:3], finished_runs(tmp_path, stored)) == (stored, before)
    assert [summary(tmp_path / name)["steps"] for name in names(tmp_path)] == [128] * 4
    assert differing_keys(tmp_path) <= {"optimizer.lr", "algo.gamma", "algo.epochs"}
    if has_storage:
        study = optuna.load_study(study_name="search", storage=url)
        trials = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        runs = [tmp_path / name for name in names(tmp_path)]
        assert [(trial.params["optimizer.lr"], trial.value) for trial in trials] == [
            (saved_config(run)["optimizer"]["lr"], summary(run)["eval"]["mean"]) for run in runs
        ]


@pytest.mark.parametrize("has_runs", [True, False])
@pytest.mark.slow
def test_a_stored_search_is_not_taken_for_another_environments(has_runs, sweep, tmp_path):
    if has_runs:
        shutil.copytree(SAMPLES / "release_0_1" / "search", tmp_path, dirs_exist_ok=True)
    url = f"sqlite:///{shutil.copy(SAMPLES / 'release_0_1' / 'study.db', tmp_path)}"
    storage = [f"hydra.sweeper.storage={url}", "hydra.sweeper.study_name=search"]
    code, output, _ = sweep(*SEARCH, *storage, "hydra.sweeper.n_trials=2", "env=acrobot")
    assert (code, output) == (2, "")
