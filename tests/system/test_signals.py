import signal

import pytest

from rlgrad.system import signals


def test_an_echo_of_a_signal_waits_for_the_save_but_a_later_one_does_not(monkeypatch):
    with signals.StopRequest() as stop:
        for seconds in (100.0, 100.5):
            monkeypatch.setattr(signals.time, "monotonic", lambda now=seconds: now)
            signal.raise_signal(signal.SIGTERM)
        assert stop
        monkeypatch.setattr(signals.time, "monotonic", lambda: 101.5)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
