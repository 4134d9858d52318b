"""The further algorithm of `docs/algorithms.md`, exactly as it is printed there."""

import re
from pathlib import Path

import pytest

from rlgrad.cli.train import main
from tests.helpers import summary

GUIDE = Path(__file__).parents[2] / "docs" / "algorithms.md"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text = GUIDE.read_text(encoding="utf-8")
    for name, content in re.findall(r"```\w+\n# ([\w/]+\.\w+)\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    return [*re.search(r"rlgrad-train (--config-dir .*)", text)[1].split(), "hydra.run.dir=run"]


def test_it_learns(command, call, tmp_path):
    assert call(*command, main=main)[0] == 0
    assert summary(tmp_path / "run")["eval"]["mean"] > 150  # random play scores 22


@pytest.mark.parametrize(
    ("override", "message"),
    [("+algo.gama=1", "Did you mean 'gamma'?"), ("diagnostics.gradient_noise=true", "policy_loss")],
)
def test_it_is_checked_like_the_others(command, call, override, message):
    code, _, errors = call(*command, override, main=main)
    assert (code, message in errors) == (2, True)
