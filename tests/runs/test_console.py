import sys

from rlgrad.runs.console import Progress

STATUS = "3,000 steps  score -7.5  100 steps/s  01:30 left"


def test_plain_lines_without_a_terminal_and_not_too_many(capsys):
    progress = Progress()
    for _ in range(50):
        progress.show(0.25, 3000, 30.0, -7.5, None)
    progress.close()
    assert capsys.readouterr().out == f" 25%  {STATUS}\n"


def test_the_share_that_is_done_never_falls_with_the_score(capsys, monkeypatch):
    monkeypatch.setattr("rlgrad.runs.console._SECONDS_BETWEEN_LINES", 0)
    progress = Progress()
    for done in (0.2, 0.6, 0.4, 0.7):
        progress.show(done, 3000, 30.0, -7.5, 18)
    shown = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert shown == ["20%", "60%", "60%", "70%"]


def test_a_bar_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    progress = Progress()
    progress.show(0.25, 3000, 30.0, -7.5, None)
    progress.close()
    last = capsys.readouterr().out.split("\r")[-1]
    assert last.startswith(" 25%|")
    assert STATUS in last
