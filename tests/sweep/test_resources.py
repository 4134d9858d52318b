"""Each job's share of the machine, and the time that is left."""

import heapq
import random
import sys
from types import SimpleNamespace

import pytest

from rlgrad.runs.plan import Job
from rlgrad.sweep import resources
from rlgrad.sweep.job import Task
from rlgrad.sweep.progress import Progress, seconds_left
from rlgrad.sweep.resources import MemoryWatch, share_out
from rlgrad.system import processes

LIGHT = {"device.name": "auto", "network._target_": "rlgrad.nets.MLP", "env.num_envs": 8}


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(processes, "allocated_cores", lambda: 16)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("asked", "count", "settings", "gpus", "expected"),
    [
        (-1, 40, {}, 0, (16, 1)),
        (-1, 3, {}, 0, (3, 5)),
        (2, 40, {}, 0, (2, 8)),
        (99, 40, {}, 0, (16, 1)),
        (-2, 40, {}, 0, (15, 1)),
        (-1, 40, {"train.torch_threads": 3}, 0, (5, 3)),
        (-1, 40, {"env.processes": 32}, 0, (1, 16)),
        (-1, 40, {}, 1, (16, 1)),
        (-1, 40, {"device.name": "cuda"}, 2, (8, 2)),
        (-1, 40, {"env.num_envs": 4096}, 2, (2, 8)),
        (4, 40, {"env.num_envs": 4096}, 2, (4, 4)),
    ],
)
def test_jobs_never_exceed_the_cores_or_crowd_a_gpu(asked, count, settings, gpus, expected):
    shares = share_out(asked, [LIGHT, LIGHT | settings], count, ["0", "1"][:gpus])
    assert (shares.slots, shares.cores) == expected


def test_each_slot_sees_one_of_the_gpus_that_the_sweep_was_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    shares = share_out(3, [LIGHT], 9, resources.visible_gpus())
    slots = [shares.variables(slot) for slot in range(3)]
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots] == ["5", "2", "5"]
    assert {slot["OMP_NUM_THREADS"] for slot in slots} == {"5"}


@pytest.mark.parametrize(("need", "most"), [(0.5e9, 16), (3e9, 4), (4e9, 3)])
def test_jobs_start_only_while_the_memory_lasts(need, most, monkeypatch):
    used = {}
    monkeypatch.setattr(resources, "_bytes_used", used.get)
    free = lambda: SimpleNamespace(available=15e9 - sum(used.values()))  # noqa: E731
    monkeypatch.setattr(resources.psutil, "virtual_memory", free)
    watch = MemoryWatch(limit=64e9)
    for _ in range(30):  # a job takes four looks to reach its size, and then trains
        used.update({pid: min(need, amount + need / 4) for pid, amount in used.items()})
        room = watch.room({pid: amount == need for pid, amount in used.items()})
        used.update({len(used) + n: 0.0 for n in range(min(room, 16 - len(used)))})
    assert len(used) == most


@pytest.mark.parametrize("seed", range(5))
def test_the_time_left_holds_although_settings_differ_tenfold(seed):
    rng = random.Random(seed)
    lengths = {setting: rng.uniform(10, 100) for setting in range(12)}
    waiting = [*lengths] * 4
    running, seconds, forecasts, now = [], {}, [], 0.0
    while waiting or running:
        while waiting and len(running) < 2:
            heapq.heappush(running, (now + lengths[waiting[0]], waiting.pop(0)))
        begun = [(setting, (end - now) / lengths[setting]) for end, setting in running]
        span = seconds_left(seconds, begun, [(setting, 1.0) for setting in waiting], 2)
        if len(seconds) == len(lengths) and len(waiting) > 8:
            forecasts += [now + left for left in span]
        now, setting = heapq.heappop(running)
        seconds[setting] = [lengths[setting]]
    assert forecasts == pytest.approx([now] * len(forecasts), rel=0.05) != []
    assert seconds_left({"a": [10], "b": [40]}, [], [("c", 1.0)] * 4, 2) == (20, 80)


def test_a_terminal_gets_one_line_and_each_warning_once(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    progress = Progress(total=3, finished=0, slots=1, shows_jobs=False)
    for seed in range(3):
        job = Job(name=f"seed={seed}")
        task = Task(tmp_path, job, [{"train.total_steps": 9}], [], is_typed=True, trust=False)
        progress.start(task)
        progress.warn(task, f"Warning: the KL is 0.{seed}.")
        progress.end(task, "finished" if seed else "failed")
        progress.show([])
    output, errors = capsys.readouterr()
    assert ("\n" in output, output.split("\r")[-2].strip()) == (
        False,
        "2 of 3 jobs finished, 1 failed",
    )
    assert errors == "seed=0: Warning: the KL is 0.0.\n"
