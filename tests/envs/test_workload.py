"""Workers are used when they pay. A scripted clock stands in for the real one."""

import math
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlgrad import make_config
from rlgrad.envs import make
from rlgrad.envs.host import workload
from rlgrad.envs.host.workload import paying_processes
from rlgrad.training import check
from tests.envs.test_vector import trace
from tests.toy_envs import Counter

CLOCK = SimpleNamespace(now=0.0)


class Costly(Counter):
    def __init__(self, seconds=0.0, first_seconds=0.0):
        super().__init__()
        self.seconds, self.extra = seconds, first_seconds

    def step(self, action):
        CLOCK.now += self.seconds + self.extra
        self.extra = 0.0
        return super().step(action)


class Picky(Counter):
    def step(self, action):
        raise ValueError("Only a trained agent may play here.")


@pytest.fixture(autouse=True)
def two_cores_and_a_clock(monkeypatch):
    monkeypatch.setattr(workload, "time", SimpleNamespace(perf_counter=lambda: CLOCK.now))
    for module in (make, check):
        monkeypatch.setattr(module, "usable_cores", lambda: 2)


def opened(env, processes, **kwargs):
    config = make_config({"env.processes": processes, "env.kwargs": kwargs}, env=env)
    return closing(make.build_envs(config.env, range(4)))


@pytest.mark.parametrize(
    ("costs", "workers"),
    [({"seconds": 1e-5}, 0), ({"seconds": 1e-5, "first_seconds": 5.0}, 0), ({"seconds": 1e-3}, 1)],
)
def test_auto_goes_by_a_steps_time_and_the_trial_leaves_no_trace(costs, workers):
    with opened(Costly, "auto", **costs) as auto, opened(Costly, 1, **costs) as alone:
        assert len(auto._workers) == workers
        assert trace(auto, 12) == trace(alone, 12)


def test_an_environment_that_refuses_random_play_still_opens():
    with opened(Picky, "auto") as envs:
        assert len(envs._workers) == 1


@given(st.floats(0, 1), st.integers(1, 300), st.integers(1, 64))
def test_no_process_is_idle_or_more_than_the_cores(seconds, num_envs, cores):
    count = paying_processes(seconds, num_envs, cores)
    assert 1 <= count <= min(num_envs, cores)
    assert count == 1 or math.ceil(num_envs / count) < math.ceil(num_envs / (count - 1))
    assert count <= paying_processes(2 * seconds, num_envs, cores)


@pytest.mark.parametrize(("seconds", "is_advised"), [(1e-6, False), (1e-3, True)])
def test_the_check_advises_workers_for_a_slow_environment(seconds, is_advised):
    config = make_config({"env.kwargs.seconds": seconds}, "train.total_steps=64", env=Costly)
    assert ("Workers" in dict(check.check(config))) == is_advised
