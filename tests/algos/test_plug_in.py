"""The further algorithm of `docs/algorithms.md`, exactly as it is printed there."""

import re
from pathlib import Path

import pytest

from tests.helpers import run_command, summary

GUIDE = Path(__file__).parents[2] / "docs" / "algorithms.md"


@pytest.fixture
def command(tmp_path, monkeypatch):
    text = GUIDE.read_text(encoding="utf-8")
    for name, content in re.findall(r"```\w+\n# ([\w/]+\.\w+)\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    return [*re.search(r"rlgrad-train (--config-dir .*)", text)[1].split(), "hydra.run.dir=run"]


def test_it_learns(command, tmp_path):
    result = run_command(*command, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert summary(tmp_path / "run")["eval"]["mean"] > 150  # random play scores 22


@pytest.mark.parametrize(
    ("override", "message"),
    [("+algo.gama=1", "Did you mean 'gamma'?"), ("diagnostics.gradient_noise=true", "policy_loss")],
)
def test_it_is_checked_like_the_others(command, tmp_path, override, message):
    result = run_command(*command, override, cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
