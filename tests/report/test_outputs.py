"""Tables, figures and pages."""

import base64
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
import tabulate

from rlgrad.report.intervals import mean_interval
from rlgrad.report.plots import line_style
from tests.helpers import board
from tests.report.helpers import (
    config_values,
    read_csv,
    unpadded,
    write_runs,
)


def test_a_sweep_that_has_only_begun_has_curves(command):
    write_runs("runs", [4, 6], status="running", eval=None)
    code, output, _ = command("runs", "--curves", "a.csv", "--html", "a.html", "--smooth", 0)
    assert (code, "No run has a final score yet" in output) == (0, True)
    assert float(read_csv("a.csv")[-1]["mean"]) == pytest.approx(5)


def test_the_curves_as_csv_and_in_tensorboard(two_groups, command):
    for _ in range(2):
        command("runs", "--curves", "a.csv", "--smooth", 0)
    expected = (14, *mean_interval([11, 12, 13, 20]))
    ends = {row["axis"]: row for row in read_csv("a.csv") if row["name"] == "algo=reinforce"}
    for axis, end in (("steps", 1000), ("seconds", 10)):
        found = [float(ends[axis][column]) for column in ("x", "mean", "low", "high")]
        assert found == pytest.approx([end, *expected])

    (_,) = Path("runs/_report/algo=reinforce").iterdir()
    view = board("runs/_report/algo=reinforce")
    found = [view.Scalars(f"report/episode/return/{tag}")[-1] for tag in ("mean", "low", "high")]
    assert [event.value for event in found] == pytest.approx(expected)
    shutil.rmtree("runs/a")
    command("runs")
    assert [path.name for path in Path("runs/_report").iterdir()] == ["algo=reinforce"]


def test_users_text_stays_text(command):
    text = '=1+1 <script>alert("é")</script> $x^$ \x1b[2J'
    env = config_values()["env"] | {"id": text}
    write_runs("runs/a", [1, 2], changes={"env": env})
    write_runs("runs/b", [-3])
    write_runs("runs/<b>", [1], status="failed", first_seed=5)
    output = command("runs", "--html", "a.html", "--csv", "a.csv", "--title", "<i>")[1]
    page, rows = Path("a.html").read_text(encoding="utf-8"), read_csv("a.csv")
    assert "\x1b" not in output
    assert not re.search("<script|<b>|<i>|https?:", page)
    assert "&lt;script&gt;alert(&quot;é&quot;)" in page
    pictures = [base64.b64decode(code) for code in re.findall('base64,([^"]+)', page)]
    assert any("$x^$" in "".join(ElementTree.fromstring(svg).itertext()) for svg in pictures)
    assert {(row["environment"], row["mean"]) for row in rows} == {
        (f"'{text}", "1.5"),
        ("CartPole-v1", "-3.0"),
    }


@pytest.mark.parametrize(
    ("kind", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG"), ("svg", b"<?xml")]
)
def test_a_figure_with_the_users_labels(kind, start, two_groups, command):
    labels = ("--label", "algo=ppo", "_Ours", "--title", "Mine", "--ylabel", "Up", "--x", "seconds")
    assert command("runs", "--plot", f"a.{kind}", *labels)[0] == 0
    content = Path(f"a.{kind}").read_bytes()
    assert content.startswith(start)
    assert b"/Type3" not in content
    if kind == "svg":
        texts = set(ElementTree.fromstring(content).itertext())
        assert {"_Ours", "algo=reinforce (4 seeds)", "Mine", "Up", "Seconds"} <= texts


def test_a_papers_table_has_a_column_for_each_environment(diverging, command):
    write_runs("runs/more", range(80, 90), "env=acrobot", "optimizer.lr=0.3")
    assert command(*diverging, "--table", "a.tex", "--label", "optimizer.lr=0.1", "Low")[0] == 0
    lines = [line.strip() for line in unpadded("a.tex").splitlines() if line and line[0] != "%"]
    assert lines[:4] == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"Method & Acrobot-v1 (drawn) & CartPole-v1 (drawn) & Normalised IQM \\",
        r"\midrule",
    ]
    assert lines[4].startswith(r"Low & 64.5 $\pm$ 2.2 & 64.5 $\pm$ 2.2 & 0.65 (0.62 to 0.67)")
    assert lines[5].startswith(
        r"optimizer.lr=0.2 & 40 $\pm$ 37 (6 failed) & 40 $\pm$ 37 (6 failed)"
    )
    assert lines[6] == r"optimizer.lr=0.3 & 84.5 $\pm$ 2.2 & - & - \\"
    assert lines[7:] == [r"\bottomrule", r"\end{tabular}"]


def test_only_a_winner_is_bold(two_groups, command):
    write_runs("runs/c", [1, 3, 5, 7], "algo=ppo", "env=acrobot")
    write_runs("runs/d", [2, 4, 6, 8], "algo=reinforce", "env=acrobot")
    command("runs", "--table", "a.md")
    assert re.findall(r"\| \*\*(.*?)\*\*", unpadded("a.md")) == ["14.0 ± 6.5"]


def test_environments_share_one_legend_and_one_label(diverging, command):
    assert command(*diverging, "--plot", "a.svg", "--label", "optimizer.lr=0.2", "High")[0] == 0
    figure = ElementTree.parse("a.svg").getroot()
    texts = list(figure.itertext())
    assert (texts.count("High (12 failed)"), texts.count("optimizer.lr=0.1 (10 seeds)")) == (1, 1)
    heights = {
        each.get("y") for each in figure.iter() if each.text in ("CartPole-v1", "Acrobot-v1")
    }
    assert len(heights) == 1


def test_a_papers_table_keeps_text_as_text(two_groups, command):
    for kind in ("tex", "md"):
        label = ("--label", "algo=ppo", "[a_b & 100%] |<x>")
        metrics = ("--metric", "episode/return", "--metric", "loss/total")
        assert command("runs", "--table", f"a.{kind}", *label, *metrics)[0] == 0
    row = r"{[}a\_b \& 100\%{]} \textbar{}\textless{}x\textgreater{} & 4 & 1,000 & 3.62 &"
    assert re.search(re.escape(row) + r".* & \$-\$4 & ", unpadded("a.tex"))
    assert r"| \[a_b \& 100%\] \|\<x\> | 4 | 1,000 | 3.62 |" in unpadded("a.md")


def test_a_letter_without_a_font_brings_matplotlibs_warning(two_groups, command):
    with pytest.warns(UserWarning, match="Glyph"):
        assert command("runs", "--plot", "a.png", "--label", "algo=ppo", "強")[0] == 0


def test_twenty_groups_have_twenty_markers():
    looks = map(line_style, range(20))
    assert len({(look["marker"], look["fillstyle"]) for look in looks}) == 20


def test_every_cell_of_a_papers_table_has_its_interval(command):
    write_runs("runs/a", [500] * 3)
    write_runs("runs/b", [10, 20, 90], "env=acrobot")
    command("runs", "--table", "a.md")
    assert "| algo=ppo | 500 ± 0 | 40 ± 108 (?) |" in unpadded("a.md")


def test_one_runs_early_last_episode_does_not_cut_the_curve_short(command):
    write_runs("runs", [100, 100])
    log = Path("runs/seed=1/metrics.jsonl")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:120]))
    command("runs", "--curves", "a.csv", "--smooth", 0, "--plot", "a.svg")
    last = [row for row in read_csv("a.csv") if row["axis"] == "steps"][-1]
    assert (float(last["x"]), float(last["mean"])) == (1000, pytest.approx((100 + 60) / 2))
    assert "final evaluation" in ElementTree.parse("a.svg").getroot().itertext()


def test_a_report_leaves_the_settings_of_its_libraries_alone(two_groups, command):
    command("runs", "--plot", "a.svg")
    assert matplotlib.rcParams["pdf.fonttype"] == matplotlib.rcParamsOrig["pdf.fonttype"]
    assert tabulate.MIN_PADDING == 2
