import sys

from rlgrad.runs.console import Progress

STATUS = "3,000 steps  score -7.5  100 steps/s  01:30 left"


def test_plain_lines_without_a_terminal_and_not_too_many(capsys):
    progress = Progress()
    for _ in range(50):
        progress.show(0.25, 3000, 30.0, -7.5, None)
    progress.close()
    assert capsys.readouterr().out == f" 25%  {STATUS}\n"


def test_a_bar_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    progress = Progress()
    progress.show(0.25, 3000, 30.0, -7.5, None)
    progress.close()
    last = capsys.readouterr().out.split("\r")[-1]
    assert last.startswith(" 25%|")
    assert STATUS in last
