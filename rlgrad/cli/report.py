"""`rlgrad-report`, which compares runs."""

import argparse
from pathlib import Path
from typing import Any

from rlgrad.cli.common import check_output, command_parser, exit_codes, path, write_output
from rlgrad.errors import InputError
from rlgrad.report import render
from rlgrad.report.aggregates import read_baselines
from rlgrad.report.compare import Report, build_report
from rlgrad.report.labels import labels_of
from rlgrad.report.rows import AXES, Question, read_runs
from rlgrad.system.text import printable, say, warn

_EXAMPLES = """\
  rlgrad-report runs/sweep --html report.html
  rlgrad-report runs/sweep --baseline algo=ppo
  rlgrad-report runs/sweep --best-over optimizer.lr --table table.tex
  rlgrad-report runs/sweep --against optimizer.lr --plot sensitivity.pdf
  rlgrad-report runs/sweep --by area --where algo=ppo
  rlgrad-report runs/a runs/b --metric train/entropy --curves entropy.csv
  rlgrad-report runs/sweep --plot figure.pdf --label algo=ppo PPO --ylabel Score
"""
_SUFFIXES = {
    "costs": (".pdf", ".svg", ".png"),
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
    """Print the report, and write the files that were asked for."""
    args = _parser().parse_intermixed_args()
    with exit_codes():
        files = {flag: getattr(args, flag) for flag in _SUFFIXES if getattr(args, flag)}
        _check(args, files)
        question = Question(
            metrics=list(dict.fromkeys(args.metric)),
            panels=_PANELS if args.html else (),
            smoothing=args.smooth,
            target=args.target,
            by=args.by,
            minimize=args.minimize,
            best_over=_keys(args.best_over),
            against=_keys(args.against),
            baseline=args.baseline,
        )
        baselines = read_baselines()
        if args.baselines:
            baselines |= read_baselines(args.baselines)
        report = build_report(read_runs(args.folders, question, args.where), question, baselines)
        for warning in report.warnings:
            warn(printable(warning))
        contents = {file: _render(flag, file, report, args) for flag, file in files.items()}
        for file, content in contents.items():
            is_text = isinstance(content, str)
            write_output(file, content.encode(errors="replace") if is_text else content)
        if not args.no_tensorboard:
            try:
                render.write_bands(report, args.folders[0])
            except OSError as error:
                warn(f"No bands for TensorBoard: {error.filename}: {error.strerror}.")
        say(render.as_json(report) if args.json else render.as_text(report))


def _parser() -> argparse.ArgumentParser:
    about = "Group runs that differ only by seed, and compare the groups."
    parser = command_parser("rlgrad-report", about, _EXAMPLES)
    add = parser.add_argument
    add("folders", nargs="+", type=path, metavar="FOLDER", help="runs, or folders that hold them")
    many: Any = {"action": "append", "default": []}
    keys: Any = {"action": "extend", "nargs": "+", "default": [], "metavar": "KEY"}
    add("--where", **many, metavar="KEY=VALUE", help="only these runs; can be repeated")
    add("--baseline", **many, metavar="KEY=VALUE", help="test each group against this one")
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
    add("--costs", type=path, metavar="FILE", help="the score against each limited cost, likewise")
    add("--table", type=path, metavar="FILE", help="the table for a paper, as .tex or .md")
    add("--no-tensorboard", action="store_true", help="do not write the bands to FOLDER/_report")
    add = parser.add_argument_group("curves").add_argument
    add("--smooth", type=float, default=0.03, metavar="SHARE", help="of a run (default: 0.03)")
    add("--x", choices=AXES, default="steps", help="of --plot (default: steps)")
    add("--seeds", action="store_true", help="draw each run in place of the bands")
    add("--label", nargs=2, action="append", metavar=("GROUP", "TEXT"), help="for the legend")
    for text in ("--title", "--xlabel", "--ylabel"):
        add(text, metavar="TEXT")
    add("--size", nargs=2, type=float, default=(5.5, 3.2), metavar=("W", "H"), help="in inches")
    return parser


def _keys(typed: list[str]) -> list[str]:
    """Return the keys, which may be given with spaces or with commas between them."""
    return list(dict.fromkeys(" ".join(typed).replace(",", " ").split()))


def _check(args: argparse.Namespace, files: dict[str, Path]) -> None:
    for flag, file in files.items():
        check_output(f"--{flag}", file, _SUFFIXES[flag])
    if len({file.resolve() for file in files.values()}) < len(files):
        raise InputError("Two outputs name the same file. Give each its own.")
    if len(_keys(args.against)) > 2:
        raise InputError("--against takes one key for lines, or two for a heat map.")
    if not 0 <= args.smooth <= 1:
        raise InputError(f"--smooth {args.smooth:g} should be from 0 (none) to 1 (the whole run).")
    if not all(1 <= inches <= 50 for inches in args.size):
        raise InputError("--size takes a width and a height from 1 to 50 inches.")


def _render(flag: str, file: Path, report: Report, args: argparse.Namespace) -> Any:
    """Return the file's content, as text or as bytes."""
    if flag == "csv":
        return render.as_csv(report)
    if flag == "curves":
        return render.curves_as_csv(report)
    kind = file.suffix[1:].lower()
    labels = labels_of(report, dict(args.label or []))
    if flag == "table":
        return render.for_a_paper(report, labels, kind)
    from rlgrad.report import page, plots  # here, since matplotlib takes a second to import

    look = plots.Look(kind, args.ylabel, args.xlabel, args.title, labels, args.size, args.seeds)
    if flag == "html":
        return page.as_html(report, args.title or "rlgrad report", look)
    scored = look._replace(ylabel=args.ylabel or report.question.score_name.capitalize())
    if flag == "costs":
        if not any(row["costs"] for each in report.comparisons for row in each.rows):
            raise InputError("--costs needs a finished run that has constraints.KEY=LIMIT.")
        return plots.draw_costs(report.comparisons, scored)
    if flag == "profile":
        if report.aggregate is None:
            raise InputError(" ".join(["--profile needs two environments or more.", *report.notes]))
        return plots.draw_profiles(report.aggregate, look)
    if not (report.sensitivities if args.against else report.comparisons):
        raise InputError("--plot has no run to draw. Leave it out to see why.")
    if args.against:
        return plots.draw_against(report.sensitivities, scored)
    panels = [(metric, args.x) for metric in report.question.curves]
    look = look._replace(shows_evaluation=report.question.is_evaluation)
    return plots.draw_curves(report.comparisons, panels, look)
