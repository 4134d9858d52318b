import json
from functools import partial

import pytest
import yaml

import rlgrad
from rlgrad.cli.train import main
from rlgrad.config.keys import flatten
from rlgrad.report import conclusion
from rlgrad.runs.provenance import Provenance
from tests.sweep.helpers import ROOT


@pytest.fixture
def command(call, monkeypatch):
    """`rlgrad-train` in this process."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return partial(call, main=main)


@pytest.fixture
def sweep(command, tmp_path):
    """A sweep in this process, into `tmp_path`."""
    return partial(command, "-m", f"hydra.sweep.dir={tmp_path}")


class Trained(list):
    """The settings of each run that was asked for. `result` gives a run's evaluation."""

    @staticmethod
    def result(settings):
        return {"mean": 0}

    def values(self, *keys):
        return [tuple(run.get(key) for key in keys) if keys[1:] else run[keys[0]] for run in self]


@pytest.fixture
def trained(monkeypatch):
    """Replaces training by writing a finished run's config and summary."""
    runs = Trained()

    def train(config, folder, callbacks=(), origin=None):
        runs.append(flatten(config))
        summary = {"status": "finished", "steps": 1, "eval": runs.result(runs[-1])}
        summary |= Provenance(config, {}, {**origin, "git": None}).summary()
        (folder / "config.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
        (folder / "summary.json").write_text(json.dumps(summary))

    monkeypatch.setattr(rlgrad, "train", train, raising=False)
    monkeypatch.setattr(conclusion, "conclusion", lambda *_, **__: "")
    return runs
