from functools import partial

import pytest

from rlgrad.cli.train import main
from tests.sweep.helpers import ROOT


@pytest.fixture
def sweep(call, tmp_path, monkeypatch):
    """A sweep in this process, into `tmp_path`."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return partial(call, "-m", f"hydra.sweep.dir={tmp_path}", main=main)
