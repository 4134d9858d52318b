import logging
import sys

import pytest
from hypothesis import settings

import rlgrad  # noqa: F401 (before torch, whose idle threads would otherwise spin)

# isort: split
import torch

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def own_state_folder(tmp_path_factory):
    """Training notes there which code the user trusts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def as_another_user(tmp_path_factory, monkeypatch):
    """A function after whose call all runs so far are someone else's."""
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(autouse=True)
def logging_restored():
    """Hydra points the root logger at a stream that pytest closes after the test."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    yield
    root.setLevel(level)
    root.handlers[:] = handlers


@pytest.fixture
def call(monkeypatch, capsys):
    """Runs a command's `main` in this process. Returns the exit code, the output and the errors."""
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")  # rlgrad-train sets it

    def run(*arguments, main):
        monkeypatch.setattr(sys, "argv", ["-", *map(str, arguments)])
        capsys.readouterr()
        try:
            main()
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run
