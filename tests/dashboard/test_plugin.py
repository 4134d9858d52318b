"""The tab's server, without a browser."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from tensorboard.plugins.base_plugin import TBContext
from werkzeug.test import Client

from rlgrad.dashboard import view
from rlgrad.dashboard.plugin import RlgradPlugin
from tests.report.helpers import write_runs


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """A function that gives the tab's choices to the plug-in. It draws no figure."""
    monkeypatch.setattr("rlgrad.report.plots._Canvas.save", lambda canvas: b"")
    write_runs(tmp_path / "mine", range(10, 15), "algo=ppo")
    write_runs(tmp_path / "theirs", range(5), "algo=a2c")
    client = Client(RlgradPlugin(TBContext(logdir=str(tmp_path))).get_plugin_apps()["/report"])
    return lambda **choices: json.loads(client.get("/", query_string=choices).data)


def test_only_a_run_that_has_changed_is_read_again(ask, tmp_path):
    first = ask()
    assert "Winner: algo=ppo" in first["html"]
    assert ask(version=first["version"]) == {"version": first["version"]}
    file = tmp_path / "mine/seed=0/summary.json"
    file.write_text(file.read_text().replace("finished", "running"))
    with mock.patch.object(view, "read_run", wraps=view.read_run) as read_run:
        second = ask(version=first["version"])
    assert (read_run.call_count, "Winner" in second["html"]) == (1, False)


def test_one_answer_leaves_no_trace_in_the_next(ask, tmp_path):
    write_runs(tmp_path / "rule", [99], changes={"policy": "mine.rule"})
    assert "loses to the rule" in ask()["html"]
    assert "loses to the rule" not in ask(folder=str(tmp_path / "mine"))["html"]


def test_the_choices_of_folder_and_baseline(ask, tmp_path):
    assert ask()["folders"] == [str(tmp_path / "mine"), str(tmp_path / "theirs")]
    assert ask(folder=str(tmp_path / "mine"))["groups"] == ["algo=ppo"]
    assert "Against the baseline, algo=a2c" in ask(baseline="algo=a2c")["html"]
    assert "no run was solved" in ask(by="solved", folder=str(tmp_path / "theirs"))["error"]


def test_a_folder_outside_the_logdir_cannot_be_chosen(ask, tmp_path_factory):
    write_runs(elsewhere := tmp_path_factory.mktemp("elsewhere"), [1], "algo=reinforce")
    assert ask(folder=str(elsewhere))["groups"] == ["algo=a2c", "algo=ppo"]


def test_other_programs_logs_get_no_tab_and_load_no_library(tmp_path):
    (tmp_path / "events.out.tfevents.1").touch()
    code = (
        "import sys, types; from rlgrad.dashboard.plugin import RlgradPlugin\n"
        "plugin = RlgradPlugin(types.SimpleNamespace(logdir=sys.argv[1], flags=None))\n"
        "print(plugin.is_active(), {'torch', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, tmp_path]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert output.strip() == "False set()"
