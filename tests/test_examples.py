"""Each example runs as its docstring says, on one seed, and shows its effect."""

import re
import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
GAINS = {
    "auxiliary_loss": 0.15,
    "curriculum": 0.8,
    "dispatch": 0.02,
    "inventory": 100,
    "notebook": 100,
    "recall": 0.4,
    "rnd": 0.8,
}


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda file: file.stem)
def test_the_second_run_beats_the_first(file, tmp_path, monkeypatch, capsys):
    text = file.read_text()
    assert set(re.findall(r"(?:from|import) (rlgrad\S*)", text)) <= {"rlgrad", "rlgrad.algos"}
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", [file.name, "100"])
    monkeypatch.setenv("PYTHONPATH", "")  # which an example may set
    runpy.run_path(str(file), run_name="__main__")
    if file.stem == "battery":
        table = Path("runs/battery/table.tex").read_text().replace("$-$", "-")
        scores = dict(re.findall(r"(\S+) *&[^&]*&[^&]*& *(\S+)", table, re.M))
        order = ["policy=random", "policy=battery.rule", "imitate.policy=battery.rule"]
        assert order == sorted(order, key=lambda name: float(scores[name]))
        return
    if file.stem == "heating":
        assert "its limit of 0.05 is met" in capsys.readouterr().out
        return
    plain, changed = map(float, re.findall(r"^seed 100, .*: (.*)", capsys.readouterr().out, re.M))
    assert changed > plain + GAINS[file.stem]
