import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from rlgrad.runs.metrics import MetricsLog
from tests.helpers import board, rows


def log_steps(folder, after, steps):
    with closing(MetricsLog(folder, after)) as log:
        for step in steps:
            log.add(step, {"a": step / 2})


@given(st.lists(st.integers(1, 30)).map(sorted), st.integers(0, 31), st.integers(0, 400))
def test_reopening_keeps_exactly_the_whole_rows_up_to_the_step(steps, resumed_at, size):
    with tempfile.TemporaryDirectory() as name:
        file = Path(name, "metrics.jsonl")
        log_steps(file.parent, 0, steps)
        left = file.read_bytes()[:size]
        file.write_bytes(left)
        log_steps(file.parent, resumed_at, [99])
        kept = [step for step in steps[: left.count(b"\n")] if step <= resumed_at]
        assert [row["step"] for row in rows(name)] == [*kept, 99]


def test_tensorboards_server_hides_the_dropped_rows_even_if_the_clock_went_back(
    tmp_path, monkeypatch
):
    log_steps(tmp_path, 0, [1, 2, 3, 4])
    monkeypatch.setattr("time.time", lambda: 1e9)
    log_steps(tmp_path, 2, [3])
    assert [event.step for event in EventAccumulator(str(tmp_path)).Reload().Tensors("a")] == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("then", ["flush", "sync", "size", "another row"])
def test_episodes_wait_in_memory_until_something_depends_on_them(then, tmp_path):
    with closing(MetricsLog(tmp_path, 0)) as log:
        for step in (1, 2):
            log.add(step, {"episode/return": 5})
        assert (rows(tmp_path), board(tmp_path).Tags()["scalars"]) == ([], [])
        if then == "size":
            assert log.size == (tmp_path / "metrics.jsonl").stat().st_size > 0
            return
        if then == "another row":
            log.add(2, {"loss/total": 0})
        else:
            getattr(log, then)()
        assert len(rows(tmp_path, "episode/return")) == 2
        assert len(board(tmp_path).Scalars("episode/return")) == 2
