"""`rlgrad-report`"""

import argparse
from pathlib import Path

from rlgrad.cli.exits import exit_codes
from rlgrad.cli.files import check_output, path, write_output
from rlgrad.cli.parsers import command_parser
from rlgrad.errors import InputError, suggest
from rlgrad.report import tables
from rlgrad.report.board import write_bands
from rlgrad.report.comparison import compare
from rlgrad.report.groups import group_runs
from rlgrad.report.runs import read_runs
from rlgrad.system.output import say, warn
from rlgrad.system.text import printable

_EXAMPLES = """\
  rlgrad-report runs/sweep --html report.html
  rlgrad-report runs/a runs/b --metric train/entropy --curves entropy.csv
  rlgrad-report runs/sweep --plot figure.pdf --label algo=ppo PPO --ylabel Score
"""
_SUFFIXES = {
    "csv": (".csv",),
    "curves": (".csv",),
    "html": (".html", ".htm"),
    "plot": (".pdf", ".svg", ".png"),
}


def main() -> None:
    args = _parser().parse_intermixed_args()
    with exit_codes():
        files: dict[str, Path] = {flag: file for flag in _SUFFIXES if (file := getattr(args, flag))}
        _check(args, files)
        runs = read_runs(args.folders, args.metric, args.smooth)
        comparisons = compare(group_runs(runs), args.minimize)
        report = tables.Report(comparisons, [run for run in runs if run.left_out], args.metric)
        for warning in report.warnings:
            warn(printable(warning))
        contents = {file: _render(flag, report, args) for flag, file in files.items()}
        for file, content in contents.items():
            write_output(file, content)
        if not args.no_tensorboard:
            try:
                write_bands(report, args.folders[0])
            except OSError as error:
                warn(f"No bands for TensorBoard: {error.filename}: {error.strerror}.")
        say(tables.as_json(report) if args.json else tables.as_text(report))


def _parser() -> argparse.ArgumentParser:
    about = "Group runs that differ only by seed, and compare the groups."
    parser = command_parser("rlgrad-report", about, _EXAMPLES)
    add = parser.add_argument
    add("folders", nargs="+", type=path, metavar="FOLDER", help="runs, or folders that hold them")
    add("--metric", help="any key of metrics.jsonl (default: the final evaluation)")
    add("--minimize", action="store_true", help="a lower value is the better one")
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON instead of the table")
    add("--csv", type=path, metavar="FILE", help="the table")
    add("--curves", type=path, metavar="FILE", help="the curves and their bands, as CSV")
    add("--html", type=path, metavar="FILE", help="one offline page with the table and the curves")
    add("--plot", type=path, metavar="FILE", help="the curves as .pdf, .svg or .png")
    add("--no-tensorboard", action="store_true", help="do not write the bands to FOLDER/_report")
    add = parser.add_argument_group("curves").add_argument
    add("--smooth", type=float, default=0.03, metavar="SHARE", help="of a run (default: 0.03)")
    add("--x", choices=tables.AXES, default="steps", help="of --plot (default: steps)")
    add("--label", nargs=2, action="append", metavar=("GROUP", "TEXT"), help="for the legend")
    for text in ("--title", "--xlabel", "--ylabel"):
        add(text, metavar="TEXT")
    add("--size", nargs=2, type=float, default=(5.5, 3.2), metavar=("W", "H"), help="in inches")
    return parser


def _check(args: argparse.Namespace, files: dict[str, Path]) -> None:
    for flag, file in files.items():
        check_output(f"--{flag}", file, _SUFFIXES[flag])
    if len({file.resolve() for file in files.values()}) < len(files):
        raise InputError("--csv and --curves name the same file. Give each its own.")
    if not 0 <= args.smooth <= 1:
        raise InputError(f"--smooth {args.smooth:g} should be from 0 (none) to 1 (the whole run).")
    if not all(1 <= inches <= 50 for inches in args.size):
        raise InputError("--size takes a width and a height from 1 to 50 inches.")


def _render(flag: str, report: tables.Report, args: argparse.Namespace) -> bytes:
    if flag == "csv":
        return tables.as_csv(report)
    if flag == "curves":
        return tables.curves_as_csv(report)
    from rlgrad.report import figure, page  # here, since matplotlib takes a second to import

    ylabel = args.ylabel or report.curve_metric
    look = figure.Look(ylabel, args.xlabel, args.title, _labels(report, args), args.size)
    if flag == "html":
        return page.as_html(report, look)
    if not report.comparisons:
        raise InputError("--plot has no run to draw. Leave it out to see why.")
    return figure.draw(report.comparisons, [args.x], look, args.plot.suffix[1:].lower())


def _labels(report: tables.Report, args: argparse.Namespace) -> dict[str, str]:
    names = {group.name for group in report.groups}
    labels = dict(args.label or [])
    if (name := min(labels.keys() - names, default=None)) is not None:
        raise InputError(f"--label: there is no group '{name}'. {suggest(name, names)}")
    return labels
