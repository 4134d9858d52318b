import csv
import json
import re
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from rlgrad import InputError, make_config
from rlgrad.cli import eval as evaluate
from rlgrad.cli import report, train
from tests.helpers import rows, summary

PAGE = (Path(__file__).parents[2] / "docs/environments.md").read_text()
MAINS = {"rlgrad-train": train.main, "rlgrad-eval": evaluate.main}
YAML = "# @package _global_\n# Café\nseed: 7\ntrain:\n  total_steps: 1000000\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The manual's example, in a folder with an awkward name."""
    folder = tmp_path / "mon projet (é)"
    for text, name in re.findall(r"```\w+\n(# (\S+\.\w+)\n.*?)```", PAGE, re.DOTALL):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield folder
    sys.modules.pop("corridor", None)


def test_the_manuals_example(project, call):
    for line in re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines():
        command, *arguments = shlex.split(line)
        assert call(*arguments, main=MAINS[command])[0] == 0
    assert summary("runs/first")["eval"]["info"] == {"success": 1}
    at_first = [
        sum(row["info/success"] for row in rows(f"runs/{run}", "info/success")[:50])
        for run in ("first", "second")
    ]
    assert at_first[0] < 40 < at_first[1]

    steps = list(csv.DictReader(Path("random.csv").read_text().splitlines()))
    assert list(steps[0]) == [
        *("episode", "step", "obs.goal", "obs.place", "action"),
        *("reward", "terminated", "truncated", "info.success"),
    ]
    for step, following in pairwise(steps):
        if step["episode"] == following["episode"]:
            assert (
                int(following["obs.place"]) - int(step["obs.place"]) == 2 * int(step["action"]) - 1
            )
    results = {}
    for flag in ("--random", "--greedy"):
        trace = Path(f"{flag[2:]}.csv")
        out = call("runs/first", "--trust", flag, "--json", "--trace", trace, main=evaluate.main)[1]
        steps = list(csv.DictReader(trace.read_text().splitlines()))
        sums = [sum(float(s["reward"]) for s in steps if s["episode"] == str(n)) for n in range(20)]
        assert sums == pytest.approx(json.loads(out)["returns"])
        starts = sorted((s["obs.place"], s["obs.goal"]) for s in steps if s["step"] == "0")
        results[flag] = json.loads(out)["mean"], starts
    assert results["--random"][0] < results["--greedy"][0] - 0.3
    assert results["--random"][1] == results["--greedy"][1]
    code, _, message = call("runs/first", "--trust", "env.kwargs.size=9", main=evaluate.main)
    assert (code, "do not fit" in message) == (2, True)


def test_a_report_warns_of_an_edit_to_the_environment(project, call):
    def warnings_after_run(seed, *more):
        tiny = ("train.total_steps=16", "eval.episodes=2", f"seed={seed}", *more)
        own = ("--config-dir", project / "conf", "experiment=Corridor")
        assert call(*own, *tiny, f"hydra.run.dir=runs/{seed}", main=train.main)[0] == 0
        _, out, errors = call("runs", "--json", "--no-tensorboard", main=report.main)
        return json.loads(out)["warnings"], errors

    source = project / "corridor.py"
    (project / "prices.py").write_text("STEP = 1\n")
    source.write_text(f"import prices\n{source.read_text()}")
    warnings_after_run(0, "env.processes=2")
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    assert warnings_after_run(1) == ([], "")
    (project / "prices.py").write_text("STEP = 20\n")
    (warning,), errors = warnings_after_run(2)
    assert "was edited" in warning
    assert re.findall(r"runs/\d", warning) in (["runs/0", "runs/2"], ["runs/1", "runs/2"])
    assert warning in errors
    assert "code or data has changed" in call("resume=runs/0", main=train.main)[2]


def test_workers_find_what_a_script_has_registered(project):
    script = project / "corridor.py"
    script.write_text(
        script.read_text().replace(", Corridor)", ', "__main__:Corridor", max_episode_steps=9)')
        + "import rlgrad\n"
        + "settings = 'env=gym env.id=Corridor-v0 env.processes=2 train.total_steps=16'.split()\n"
        + "rlgrad.train(rlgrad.make_config(*settings), 'run')\n"
    )
    subprocess.run([sys.executable, script], check=True)
    assert summary("run")["status"] == "finished"


def config_from(folder, content, name="experiment/mine.yaml", choice="mine"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    return make_config("--config-dir", str(folder), f"experiment={choice}")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (YAML.encode("utf-8-sig"), "mine.yaml"),
        (YAML.replace("\n", "\r\n").encode("utf-16"), "mine.yaml"),
        (YAML.replace("1000000", "1e6").encode(), "mine.yml"),
        (YAML.replace("1000000", "1_000_000").partition("\n")[2].encode(), "Mine.yaml"),
    ],
)
def test_a_file_gives_the_same_run_however_it_was_saved(content, name, project):
    expected = make_config("seed=7", "train.total_steps=1000000")
    assert config_from(project / "conf", content, f"experiment/{name}") == expected


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        (YAML.encode("cp1252"), "experiment/mine.yaml", "mine.yaml.*Save it as UTF-8"),
        (YAML.replace("  ", "\t").encode(), "experiment/mine.yaml", "line 5.*Indent with spaces"),
        (f"{YAML}seed: 8\n".encode(), "experiment/mine.yaml", "duplicate key seed"),
        (b"\n", "experiment/mine.yaml", "is empty"),
        (b"a:\xc2\xa01\nb: 2", "experiment/mine.yaml", "no-break spaces"),
        (b"seed=8", "experiment/mine.yaml", "KEY: VALUE"),
        (b"game: qbert", "env/pong.yml", "pong.yml would be ignored.*Rename it"),
        (b"", "experiment/mien.yaml", "Did you mean 'mien'"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(content, name, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        config_from(tmp_path, content, name)


def test_a_value_needs_no_quotes_for_accents():
    config = make_config("env=acrobot", "env.kwargs.file=données (2)/a=b.csv")
    assert config.env.kwargs == {"file": "données (2)/a=b.csv"}
