"""Against the real libraries: MLflow on a local store, and W&B offline."""

import csv
import json
import socket
import time
from collections import Counter
from contextlib import closing

import psutil
import pytest
import yaml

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
        run.log({"=my (50%)": 1, "a%b": 2, "a_b": 3})


def values(rows):
    return Counter((k, row["step"], v) for row in rows for k, v in row.items() if k != "step")


def wandb_records(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        content = file.read_bytes()
        offset = 7
        pieces = b""
        while offset + 7 <= len(content):  # LevelDB's log format, in blocks of 32 kB
            if (left := -offset % 32768) < 7:
                offset += left
            size = int.from_bytes(content[offset + 4 : offset + 6], "little")
            kind = content[offset + 6]
            pieces += content[offset + 7 : offset + 7 + size]
            offset += 7 + size
            if kind in (1, 4):
                yield Record.FromString(pieces)
                pieces = b""


def wandb_rows(folder):
    found = []
    for record in wandb_records(folder):
        row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in record.history.item}
        if row:
            found.append({k: v for k, v in row.items() if k[0] != "_"})
    return found


@pytest.mark.slow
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
    original = {"_my _50___257c1163": "=my (50%)", "a_b_fa1eac2a": "a%b"}
    held = Counter(
        (original.get(name, name), metric.step, metric.value)
        for name in run.data.metrics
        for metric in client.get_metric_history(run.info.run_id, name)
    )
    assert held == values(rows(folder))
    assert (run.info.status, run.data.params["algo.horizon"]) == ("FINISHED", "10")
    expected = {"sweep": "sweep", "group": "optimizer.lr=0.01", "resumed.optimizer.lr": "0.02"}
    assert run.data.tags.items() >= expected.items()

    assert wandb_rows(folder) == rows(folder)
    assert len({file.name for file in folder.glob("wandb/offline-run-*/*.wandb")}) == 1
    starts = [record.run for record in wandb_records(folder) if record.HasField("run")]
    assert len(starts) >= 2
    assert all(start.resume for start in starts)
    with (folder / "metrics.csv").open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert "'=my (50%)" in table[0]
    read = [{key.lstrip("'"): float(v) for key, v in row.items() if v} for row in table]
    assert read == rows(folder)


def write_rows(folder, count):
    folder.mkdir()
    (folder / "config.yaml").write_text(yaml.safe_dump(make_config().model_dump(mode="json")))
    lines = (json.dumps({"step": step, "a": step / 2}) + "\n" for step in range(count))
    return (folder / "metrics.jsonl").write_text("".join(lines))


@pytest.mark.parametrize("victims", ["the whole job", "W&B's own process"])
def test_wandb_holds_each_row_once_after_a_kill(victims, tmp_path):
    folder = tmp_path / "run"
    size = write_rows(folder, 900)
    with closing(feed.Feed("wandb", folder)) as killed:
        killed.send("running", size)
        while not any(f.stat().st_size > 50_000 for f in folder.glob("wandb/offline*/*.wandb")):
            assert killed._process.poll() is None
            time.sleep(0.05)
        time.sleep(1)  # for the rest of the rows to reach W&B's buffer
        follower = psutil.Process(killed._process.pid)
        for process in follower.children(recursive=True):
            process.kill()
        if victims == "the whole job":
            follower.kill()
    with closing(feed.Feed("wandb", folder)) as resumed:
        resumed.send("finished", size)
    assert wandb_rows(folder) == rows(folder)


@pytest.mark.slow
def test_four_jobs_that_start_a_new_mlflow_store_at_once_all_log(tmp_path, capfd):
    from mlflow import MlflowClient

    folders = [tmp_path / f"run{index}" for index in range(4)]
    sizes = [write_rows(folder, 3) for folder in folders]
    feeds = [feed.Feed("mlflow", folder) for folder in folders]
    for one, size in zip(feeds, sizes, strict=True):
        one.send("finished", size)
    for one in feeds:
        one.close()
    assert "log.to=mlflow" not in capfd.readouterr().err
    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("rlgrad").experiment_id])
    assert [(run.info.status, run.data.metrics) for run in runs] == [("FINISHED", {"a": 1})] * 4


def test_a_job_logs_to_the_mlflow_experiment_that_another_has_just_made(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    from rlgrad.runs.trackers.to_mlflow import MLflow

    def beaten(client, name, create=MlflowClient.create_experiment):
        create(client, name)
        return create(client, name)

    write_rows(tmp_path / "run", 1)
    monkeypatch.setattr(MlflowClient, "create_experiment", beaten)
    MLflow(tmp_path / "run")
    client = MlflowClient()
    assert len(client.search_runs([client.get_experiment_by_name("rlgrad").experiment_id])) == 1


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
