import re
import signal
from contextlib import closing

import pytest
import torch

from rlgrad.system import processes
from tests.helpers import plain_envs
from tests.toy_envs import Counter


def test_an_echo_of_a_signal_waits_for_the_save_but_a_later_one_does_not(monkeypatch):
    with processes.StopRequest() as stop:
        for seconds in (100.0, 100.5):
            monkeypatch.setattr(processes.time, "monotonic", lambda now=seconds: now)
            signal.raise_signal(signal.SIGTERM)
        assert stop
        monkeypatch.setattr(processes.time, "monotonic", lambda: 101.5)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)


def test_a_signal_that_has_to_wait_says_for_what(monkeypatch, capsys):
    class Hangs(Counter):
        def step(self, action):
            signal.raise_signal(signal.SIGTERM)
            stop._reminder.join()
            return super().step(action)

    monkeypatch.setattr(processes, "_SECONDS_BEFORE_A_WORD", 0)
    with processes.StopRequest() as stop, closing(plain_envs(Hangs, [0])) as envs:
        envs.step(torch.tensor([0]))
    assert re.search("Waiting for the environments.*Ctrl-C again", capsys.readouterr().err)
