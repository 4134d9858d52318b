"""`rlgrad-report`"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlgrad.cli.common import check_output, command_parser, exit_codes, path, write_output
from rlgrad.errors import InputError, suggest
from rlgrad.report import paper, plain
from rlgrad.report.baselines import read_baselines
from rlgrad.report.board import write_bands
from rlgrad.report.build import Question, Report, build_report
from rlgrad.report.runs import Reading, read_runs
from rlgrad.system.text import printable, say, warn

_EXAMPLES = """\
  rlgrad-report runs/sweep --html report.html
  rlgrad-report runs/sweep --best-over optimizer.lr --table table.tex
  rlgrad-report runs/sweep --against optimizer.lr --plot sensitivity.pdf
  rlgrad-report runs/sweep --by area --where algo=ppo
  rlgrad-report runs/a runs/b --metric train/entropy --curves entropy.csv
  rlgrad-report runs/sweep --plot figure.pdf --label algo=ppo PPO --ylabel Score
"""
_SUFFIXES = {
    "csv": (".csv",),
    "curves": (".csv",),
    "html": (".html", ".htm"),
    "plot": (".pdf", ".svg", ".png"),
    "profile": (".pdf", ".svg", ".png"),
    "table": (".tex", ".md"),
}
_PANELS = (
    *("train/entropy", "train/kl", "check/kl", "loss/value"),
    *("train/explained_variance", "gradient/signal_to_noise"),
)


def main() -> None:
    args = _parser().parse_intermixed_args()
    with exit_codes():
        files: dict[str, Path] = {flag: file for flag in _SUFFIXES if (file := getattr(args, flag))}
        _check(args, files)
        metrics, panels = list(dict.fromkeys(args.metric)), _PANELS if args.html else ()
        reading = Reading(metrics, panels, args.smooth, args.target)
        best_over, against = (
            " ".join(keys).replace(",", " ").split() for keys in (args.best_over, args.against)
        )
        baselines = read_baselines(args.baselines)
        question = Question(reading, args.by, args.minimize, best_over, against, baselines)
        if len(question.against) > 2:
            raise InputError("--against takes one key for lines, or two for a heat map.")
        report = build_report(read_runs(args.folders, reading, args.where), question)
        for warning in report.warnings:
            warn(printable(warning))
        contents = {file: _render(flag, file, report, args) for flag, file in files.items()}
        for file, content in contents.items():
            write_output(file, content)
        if not args.no_tensorboard:
            try:
                write_bands(report, args.folders[0])
            except OSError as error:
                warn(f"No bands for TensorBoard: {error.filename}: {error.strerror}.")
        say(plain.as_json(report) if args.json else plain.as_text(report))


def _parser() -> argparse.ArgumentParser:
    about = "Group runs that differ only by seed, and compare the groups."
    parser = command_parser("rlgrad-report", about, _EXAMPLES)
    add = parser.add_argument
    add("folders", nargs="+", type=path, metavar="FOLDER", help="runs, or folders that hold them")
    many: Any = {"action": "append", "default": []}
    keys: Any = {"action": "extend", "nargs": "+", "default": [], "metavar": "KEY"}
    add("--where", **many, metavar="KEY=VALUE", help="only these runs; can be repeated")
    add("--metric", **many, help="rank by this key of metrics.jsonl; further ones are shown too")
    add("--minimize", action="store_true", help="a lower value is the better one")
    add("--by", choices=("final", "area", "solved"), default="final", help="(default: final)")
    add("--target", type=float, metavar="SCORE", help="that counts as solved")
    add("--best-over", **keys, help="compare the groups, each at its best value of these")
    add("--against", **keys, help="the score against one swept key, or two")
    add("--baselines", type=path, metavar="FILE", help="CSV of environment,random,reference")
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON instead of the table")
    add("--csv", type=path, metavar="FILE", help="the table")
    add("--curves", type=path, metavar="FILE", help="the curves and their bands, as CSV")
    add("--html", type=path, metavar="FILE", help="one offline page with the table and the curves")
    add("--plot", type=path, metavar="FILE", help="the curves as .pdf, .svg or .png")
    add("--profile", type=path, metavar="FILE", help="scores across environments, likewise")
    add("--table", type=path, metavar="FILE", help="the table for a paper, as .tex or .md")
    add("--no-tensorboard", action="store_true", help="do not write the bands to FOLDER/_report")
    add = parser.add_argument_group("curves").add_argument
    add("--smooth", type=float, default=0.03, metavar="SHARE", help="of a run (default: 0.03)")
    add("--x", choices=plain.AXES, default="steps", help="of --plot (default: steps)")
    add("--seeds", action="store_true", help="draw each run in place of the bands")
    add("--label", nargs=2, action="append", metavar=("GROUP", "TEXT"), help="for the legend")
    for text in ("--title", "--xlabel", "--ylabel"):
        add(text, metavar="TEXT")
    add("--size", nargs=2, type=float, default=(5.5, 3.2), metavar=("W", "H"), help="in inches")
    return parser


def _check(args: argparse.Namespace, files: dict[str, Path]) -> None:
    for flag, file in files.items():
        check_output(f"--{flag}", file, _SUFFIXES[flag])
    if len({file.resolve() for file in files.values()}) < len(files):
        raise InputError("Two outputs name the same file. Give each its own.")
    if not 0 <= args.smooth <= 1:
        raise InputError(f"--smooth {args.smooth:g} should be from 0 (none) to 1 (the whole run).")
    if not all(1 <= inches <= 50 for inches in args.size):
        raise InputError("--size takes a width and a height from 1 to 50 inches.")


def _render(flag: str, file: Path, report: Report, args: argparse.Namespace) -> bytes:
    if flag in ("csv", "curves"):
        return plain.as_csv(report) if flag == "csv" else plain.curves_as_csv(report)
    kind, labels = file.suffix[1:].lower(), _labels(report, args)
    if flag == "table":
        return (paper.as_latex if kind == "tex" else paper.as_markdown)(report, labels)
    from rlgrad.report import charts, figure, page, style  # here: matplotlib takes a second

    look = style.Look(args.ylabel, args.xlabel, args.title, labels, args.size, args.seeds)
    if flag == "html":
        return page.as_html(report, look)
    if flag == "profile":
        if report.aggregate is None:
            raise InputError(" ".join(["--profile needs two environments or more.", *report.notes]))
        return charts.draw_profiles(report.aggregate, look, kind)
    lines = [found for found in report.sensitivities if found.lines]
    if not (lines if args.against else report.comparisons):
        raise InputError("--plot has no run to draw. Leave it out to see why.")
    if args.against:
        look = replace(look, ylabel=look.ylabel or report.score_name.capitalize())
        return charts.draw_against(lines, look, kind)
    panels = [figure.Panel(metric, args.x) for metric in report.curve_metrics]
    return figure.draw(report.comparisons, panels, look, kind)


def _labels(report: Report, args: argparse.Namespace) -> dict[str, str]:
    names = {group.name for group in report.groups}
    names |= {name for found in report.sensitivities for name in found.lines}
    labels = dict(args.label or [])
    if (name := min(labels.keys() - names, default=None)) is not None:
        raise InputError(f"--label: there is no group '{name}'. {suggest(name, names)}")
    return labels
