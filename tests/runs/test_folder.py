import errno
import os
from collections import deque
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
import torch

from rlgrad import InputError, TrainingError, make_config, resume, train
from rlgrad.runs.folder import RunFolder
from tests.helpers import rows


@pytest.fixture
def folder(tmp_path):
    with closing(RunFolder.create(tmp_path)) as run:
        run.begin({"seed": 0})
        yield run


def saved_steps(folder):
    files = (folder.path / "checkpoints").iterdir()
    return {file.name: torch.load(file, weights_only=True)["steps"] for file in files}


@pytest.mark.parametrize("has_links", [True, False])
def test_a_save_keeps_the_one_before(has_links, folder, monkeypatch):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", mock.Mock(side_effect=PermissionError))
    for steps in (1, 2, 3):
        folder.save_checkpoint("last", {"steps": steps})
    assert saved_steps(folder) == {"last.pt": 3, "previous.pt": 2}


def test_a_save_that_does_not_fit_on_the_disk_leaves_both_earlier_checkpoints(folder):
    resource = pytest.importorskip("resource")
    for steps in (1, 2):
        folder.save_checkpoint("last", {"steps": steps})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(TrainingError, match=r"(?s)File too large.*rlgrad.resume"):
            folder.save_checkpoint("last", {"steps": 3, "agent": torch.ones(1_000_000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_steps(folder) == {"last.pt": 2, "previous.pt": 1}


def test_the_rows_and_the_content_reach_the_disk_before_the_name_does(folder, monkeypatch):
    last, synced = folder.path / "checkpoints" / "last.pt", {}
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: last.exists()}))
    folder.save_checkpoint("last", {"steps": 1})
    paths = (folder.path / "metrics.jsonl", last, last.parent)
    assert [synced[path.stat().st_ino] for path in paths] == [False, False, True]


def test_a_state_that_would_not_open_is_reported_at_once(folder, capsys):
    folder.save_checkpoint("last", {"steps": 1, "algorithm": {"seen": deque()}})
    assert "collections.deque" in capsys.readouterr().err


def test_a_folder_has_one_writer_at_a_time(folder):
    with pytest.raises(InputError, match="Another process"):
        RunFolder(folder.path)
    folder.close()
    RunFolder(folder.path).close()


def test_rows_are_strict_json(folder):
    folder.log(3, {"a": 1.5, "b": float("nan"), "c": float("-inf")})
    assert rows(folder.path) == [{"step": 3, "a": 1.5}]


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl", "summary.json", "checkpoints"])
def test_any_part_of_a_run_is_enough_to_refuse_the_folder(name, tmp_path):
    (tmp_path / name).write_text("precious")
    with pytest.raises(InputError, match="already holds a run"):
        RunFolder.create(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "precious"}


@pytest.mark.parametrize("is_lasting", [False, True])
@pytest.mark.parametrize("failing", range(4))
def test_after_an_early_failed_write_the_advice_works(failing, is_lasting, tmp_path, monkeypatch):
    def replace(source, target, real=os.replace, calls=[]):  # noqa: B006
        calls.append(target)
        if len(calls) == failing + 1 or (is_lasting and len(calls) > failing):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    config = make_config("env.num_envs=2", "algo.horizon=8", "train.total_steps=16")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        with pytest.raises(TrainingError, match="No space left") as caught:
            train(config, tmp_path)
    if (tmp_path / "config.yaml").exists():
        assert failing > 0
        assert "go on with" in str(caught.value)
        assert resume(tmp_path)["status"] == "finished"
    else:
        assert "start the run again" in str(caught.value)
        assert train(config, tmp_path)["status"] == "finished"
