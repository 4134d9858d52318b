from pathlib import Path

import pytest

from rlgrad.cli.report import main
from tests.report.helpers import write_runs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere is no folder"),
        ("empty", "There is no run in empty"),
        ("runs --metric loss/totl", "Did you mean 'loss/total'?"),
        ("runs --plot a.jpg", ".pdf or .svg or .png"),
        ("runs --csv a.csv --plot a.png --label ppo PPO", "Choices: algo=ppo, algo=reinforce"),
        ("runs --baseline algo=a2c", "fits no run. Choices: ppo, reinforce"),
        ("runs --baseline ppo", "should be KEY=VALUE"),
        ("runs --costs a.png", "needs a finished run that has constraints"),
        ("runs --smooth 2", "from 0 (none) to 1"),
        ("runs --size 0 1", "from 1 to 50 inches"),
        ("runs --csv a.csv --curves a.csv", "the same file"),
    ],
)
def test_a_mistake_gets_a_short_message_and_writes_nothing(
    arguments, message, call, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_runs("runs/a", [1, 2], "algo=ppo")
    write_runs("runs/b", [3, 4], "algo=reinforce")
    Path("empty").mkdir()
    before = set(Path().rglob("*"))
    code, output, errors = call(*arguments.split(), main=main)
    assert (code, output, message in errors) == (2, "", True)
    assert set(Path().rglob("*")) == before
