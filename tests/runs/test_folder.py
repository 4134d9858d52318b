import errno
import os
from contextlib import closing

import pytest

from rlgrad import InputError, TrainingError
from rlgrad.runs.folder import RunFolder
from tests.helpers import checkpoint, rows


@pytest.fixture
def folder(tmp_path):
    with closing(RunFolder(tmp_path, {"seed": 0})) as run:
        yield run


def test_a_failed_save_leaves_the_earlier_checkpoint(folder, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder.save_checkpoint("last", {"steps": 1})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(TrainingError, match="No space left"):
        folder.save_checkpoint("last", {"steps": 2})
    assert checkpoint(folder.path)["steps"] == 1
    assert os.listdir(folder.path / "checkpoints") == ["last.pt"]


def test_rows_are_strict_json(folder):
    folder.log(3, {"a": 1.5, "b": float("nan"), "c": float("-inf")})
    assert rows(folder.path) == [{"step": 3, "a": 1.5}]


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl", "summary.json", "checkpoints"])
def test_any_part_of_a_run_is_enough_to_refuse_the_folder(name, tmp_path):
    (tmp_path / name).write_text("precious")
    with pytest.raises(InputError, match="already holds a run"):
        RunFolder(tmp_path, {})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "precious"}
