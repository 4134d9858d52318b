"""A value from the environment appears in nothing that a sweep writes or prints."""

import os
import shlex
import signal
from functools import partial

import pytest

from rlgrad import InputError
from rlgrad.sweep.request import read_request, without_password
from tests.helpers import after_updates, contents, summary
from tests.sweep.helpers import SHORT, names, toy
from tests.toy_envs import Counter

MARKER = "marker-7f3a91"
TOKENS = "+env.token=${oc.env:GOOD},${oc.env:BAD}"
ENV = ("env._target_=tests.sweep.test_secrets.Remote", "~env.id")


class Remote(Counter):
    def __init__(self, token):
        super().__init__()
        self.is_refused = token.endswith("bad")

    def step(self, action):
        if self.is_refused:
            raise PermissionError(f"the server refuses {os.environ['BAD']}")
        return super().step(action)


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("GOOD", f"{MARKER}-good")
    monkeypatch.setenv("BAD", f"{MARKER}-bad")


@pytest.mark.parametrize("is_search", [False, True], ids=["grid", "search"])
def test_a_sweep_holds_and_shows_only_the_reference(is_search, sweep, tmp_path):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.study_name=a"]
    search.append(f"hydra.sweeper.storage=sqlite:///{tmp_path}/a.db")
    _, output, errors = sweep(*ENV, TOKENS, *SHORT, *(search if is_search else []))
    assert "the server refuses ${oc.env:BAD}" in output
    assert is_search == ("'+env.token=${oc.env:GOOD}'" in output)  # in the best trial's command
    assert MARKER not in output + errors
    files = contents(tmp_path)
    holders = {path.name for path, content in files.items() if b"${oc.env:BAD}" in content}
    assert holders >= {"error.txt", "a.db" if is_search else "sweep.json"}
    assert [path for path in files if MARKER.encode() in bytes(path) + files[path]] == []


def test_a_conflict_names_the_reference_and_a_fix_that_works(sweep, monkeypatch):
    command = (*ENV, *SHORT, "seed=0,1")
    assert sweep(*command, "+env.token=${oc.env:GOOD}")[0] == 0
    code, _, errors = sweep(*command, "+env.token=other")
    kept = shlex.split(errors.partition("by giving:")[2])
    assert (code, kept) == (2, ["++env.token='${oc.env:GOOD}'"])
    assert sweep(*command, "+env.token=other", *kept)[0] == 0

    monkeypatch.setenv("GOOD", f"{MARKER}-rotated")
    code, _, errors = sweep(*command, "+env.token=${oc.env:GOOD}")
    assert (code, "its first value" in errors, MARKER in errors) == (2, True, False)


def test_a_search_goes_on_with_references(sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("THREADS", "1")
    command = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", *toy("Counter"), *SHORT]
    command += [TOKENS.replace("token", "point_at"), "train.torch_threads=${oc.env:THREADS}"]
    with after_updates(3, partial(os.kill, os.getpid(), signal.SIGTERM)):
        assert sweep(*command)[0] == 143
    before = names(tmp_path)
    code, output, _ = sweep(*command, "hydra.sweeper.sampler.seed=3")
    assert (code, "Resuming at step 64" in output, names(tmp_path)) == (0, True, before)
    assert [summary(tmp_path / name)["steps"] for name in before] == [128, 128]


def test_a_databases_password_is_not_stored():
    stored = without_password("hydra.sweeper.storage=postgresql://me:p@ss@localhost/studies")
    assert stored == "hydra.sweeper.storage=postgresql://me:***@localhost/studies"
    with pytest.raises(InputError, match="stores no password"):
        read_request([stored, "hydra/sweeper=optuna"])
