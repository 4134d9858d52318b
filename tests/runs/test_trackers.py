"""Against the real libraries: MLflow on a local store, and W&B offline."""

import csv
import json
import socket
from collections import Counter

import pytest

from rlgrad import InputError, make_config, resume, train
from rlgrad.runs.trackers import feed
from tests.helpers import after_updates, rows
from tests.research_envs import Levels
from tests.training.test_callbacks import SHORT


@pytest.fixture(autouse=True)
def local_only(monkeypatch, tmp_path):
    settings = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")},
    }
    for key, value in settings.items():
        monkeypatch.setenv(key, value)


def odd_names(row, run):
    if "episode/return" in row:  # twice in most steps, with equal values
        run.log({"=my (50%)": 1})


def values(rows):
    return Counter((k, row["step"], v) for row in rows for k, v in row.items() if k != "step")


def wandb_rows(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    found = []
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        content, place, pieces = file.read_bytes(), 7, b""
        while place + 7 <= len(content):  # LevelDB's log format, in blocks of 32 kB
            if (left := -place % 32768) < 7:
                place += left
            size, kind = (
                int.from_bytes(content[place + 4 : place + 6], "little"),
                content[place + 6],
            )
            pieces, place = pieces + content[place + 7 : place + 7 + size], place + 7 + size
            if kind in (1, 4):
                items, pieces = Record.FromString(pieces).history.item, b""
                row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}
                found += [{k: v for k, v in row.items() if k[0] != "_"}] * bool(row)
    return found


def test_each_tracker_holds_every_metric_of_a_broken_and_resumed_run_once(tmp_path):
    from mlflow import MlflowClient

    folder = tmp_path / "sweep" / "optimizer.lr=0.01,seed=0"
    folder.parent.mkdir()
    record = "hydra: {runtime: {config_sources: []}, overrides: {task: [], hydra: []}}"
    (folder.parent / "multirun.yaml").write_text(record)
    config = make_config(
        SHORT, "log.to=[csv,mlflow,wandb]", "checkpoint.every_steps=40", env=Levels
    )
    with after_updates(4, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        train(config, folder, [odd_names])
    assert rows(folder)[-1]["step"] == 60  # which lies after the checkpoint, and comes again
    resume(folder, "optimizer.lr=0.02", callbacks=[odd_names])

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("rlgrad").experiment_id])
    held = Counter(
        (name.replace("_my _50__", "=my (50%)"), metric.step, metric.value)
        for name in run.data.metrics
        for metric in client.get_metric_history(run.info.run_id, name)
    )
    assert held == values(rows(folder))
    assert (run.info.status, run.data.params["algo.horizon"]) == ("FINISHED", "10")
    expected = {"sweep": "sweep", "group": "optimizer.lr=0.01", "resumed.optimizer.lr": "0.02"}
    assert run.data.tags.items() >= expected.items()

    assert wandb_rows(folder) == rows(folder)
    assert len({file.name for file in folder.glob("wandb/offline-run-*/*.wandb")}) == 1
    with (folder / "metrics.csv").open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert "'=my (50%)" in table[0]
    read = [{key.lstrip("'"): float(v) for key, v in row.items() if v} for row in table]
    assert read == rows(folder)


def test_a_tracker_that_hangs_ends_no_run(tmp_path, monkeypatch, capfd):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr(feed, "_SECONDS_TO_FINISH", 0.1)
        result = train(make_config(SHORT, "log.to=mlflow", env=Levels), tmp_path / "run")
    assert result["status"] == "finished"
    assert "log.to=mlflow does not answer" in capfd.readouterr().err


def test_a_tracker_that_failed_gets_its_rows_when_the_run_is_resumed(tmp_path, capfd):
    (tmp_path / "metrics.csv").mkdir()
    assert train(make_config(SHORT, "log.to=csv", env=Levels), tmp_path)["status"] == "finished"
    assert "log.to=csv failed" in capfd.readouterr().err
    (tmp_path / "metrics.csv").rmdir()
    resume(tmp_path)
    assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 1 + len(rows(tmp_path))


def test_a_missing_library_is_named_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install .*\[wandb\]"):
        train(make_config("log.to=wandb"), tmp_path)
