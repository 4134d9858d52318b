"""One result across several environments, as in Agarwal et al. 2021.

A baseline is the two scores of an environment that normalise to 0 and to 1. The statistics take
one array of normalised scores for each environment, and each counts equally, whatever its seeds.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from scipy import stats

from rlgrad.config.types import Row, Settings
from rlgrad.errors import InputError
from rlgrad.report.groups import Group, all_runs
from rlgrad.report.intervals import MIN_SEEDS_FOR_INTERVAL, Array, probability_of_improvement
from rlgrad.report.rows import Question, Run
from rlgrad.runs.names import environment_name
from rlgrad.system.text import number

Baselines = dict[str, tuple[float, float]]
Scores = Sequence[Array]
_ATARI = Path(__file__).with_name("atari.csv")
_COLUMNS = ("environment", "random", "reference")
_ALIASES = {"env": "environment", "game": "environment", "human": "reference"}
_FORMAT = "Give the columns environment,random,reference, with lines such as CartPole-v1,22,500."
_ATARI_5 = {
    "battlezone": 0.3820,
    "doubledunk": 0.0679,
    "namethisgame": 0.3108,
    "phoenix": 0.1241,
    "qbert": 0.0805,
}
_HEAD_STARTS = ("policy", "init_from", "imitate.policy", "imitate.data")
_RESAMPLES = 2000
_THRESHOLDS = 60
_MAX_METHODS_PAIRED = 6  # beyond that, only the best is set against each other one


def read_baselines(file: Path = _ATARI) -> Baselines:
    """Return the random and the reference score of each environment in a CSV file."""
    try:
        text = file.read_text(encoding="utf-8-sig").replace("\u2212", "-")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "save it as CSV in UTF-8")
        raise InputError(f"--baselines {file} cannot be read: {cause}.") from None
    lines = re.sub(r'(?m)^[ "]*#.*', "", text).splitlines()
    delimiter = max(",;\t", key=lambda mark: sum(line.count(mark) >= 2 for line in lines))
    reader: Any = csv.DictReader(lines, [], delimiter=delimiter, skipinitialspace=True, restval="")
    header: list[str] = []
    baselines: Baselines = {}
    for row in reader:
        if not reader.fieldnames:  # titles and the header come before the first number
            cells = row[None]
            if not any(re.match(r"[-+.]?\d", cell) for cell in cells[1:]):
                names = list(map(_column_name, cells))
                header = max(header, names, key=lambda each: len({*each} & {*_COLUMNS}))
                continue
            reader.fieldnames = _columns(header, cells)
            row = dict(zip(reader.fieldnames, cells, strict=False))
        name, *scores = (row.get(column, "").strip() for column in _COLUMNS)
        if not any([name, *scores]) and baselines:
            continue
        try:
            low, high = map(float, scores)
        except ValueError:
            low = high = np.nan
        if not 0 < abs(high - low) < np.inf or any(row.get(None, ())):
            raise InputError(
                f"{file}, line {reader.line_num}: expected a name and two different numbers, "
                f"written as in 1234.5. {_FORMAT}"
            )
        if baselines.setdefault(_folded(name), (low, high)) != (low, high):
            raise InputError(f"{file}, line {reader.line_num}: {name} is there twice. Keep one.")
    if not baselines:
        raise InputError(f"{file} holds no scores. {_FORMAT}")
    return baselines


def _column_name(cell: str) -> str:
    name = re.sub(r"[\W_]+(score|return|mean|play|policy|agent|id|name)?", "", cell.lower())
    return _ALIASES.get(name, name)


def _columns(header: list[str], cells: list[str]) -> list[str]:
    """Return the header's names. Those that it lacks go in order to the other filled columns."""
    lacking = [name for name in _COLUMNS if name not in header]
    names = header + [""] * (len(cells) - len(header))
    unnamed = [i for i, cell in enumerate(cells) if cell.strip() and names[i] not in _COLUMNS]
    if len(unnamed) == len(lacking):
        for index in unnamed:
            names[index] = lacking.pop(0)
    return names


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", name.lower())


def baseline_of(title: str, settings: Settings, baselines: Baselines) -> tuple[float, float] | None:
    """Return the scores listed under any of an environment's names. ALE/Pong-v5 is pong."""
    names = (title, environment_name(settings), _game(settings))
    return next(filter(None, map(baselines.get, map(_folded, names))), None)


def _measured_baseline(
    title: str, groups: list[Group], notes: list[str]
) -> tuple[float, float] | None:
    """Return random play as the runs measured it, and their target or else their best score."""
    runs = [run for run in all_runs(groups) if not run.problem]
    random = [run.summary["eval_random"]["mean"] for run in runs if run.summary.get("eval_random")]
    random += [run.evaluation["mean"] for run in runs if run.settings["policy"] == "random"]
    targets = [run.summary.get("target_score") for run in runs if not run.summary.get("eval_env")]
    target = max((target for target in targets if target is not None), default=None)
    source = "random play"
    if not random and target is not None:  # a run that reaches its target does not measure it
        untaught = [run for run in runs if not any(map(run.settings.get, _HEAD_STARTS))]
        random = [run.fine_curve[1][0] for run in untaught if run.fine_curve]
        source = "the first episodes of training"
    if not random:
        return None
    low = fmean(random)
    high = max(run.score for run in runs if run.score is not None)
    reference = "the best run"
    if target is not None and target > low:
        high = target
        reference = "the target score"
    if high <= low:
        return None
    notes.append(
        f"In {title}, 0 is {source} ({number(low)}) and 1 is {reference} ({number(high)})."
    )
    return low, high


def _game(settings: Settings) -> str:
    return _folded(re.sub(r"^ALE/|(NoFrameskip)?-v\d+$", "", environment_name(settings)))


def atari_5(scores: dict[str, Any]) -> float:
    """Estimate the median of 57 games, in percent of a human's (Aitchison et al. 2023).

    10^sum(weight * log10(1 + percent)) - 1, from each game's normalised score, or 0 below that
    """
    return float(np.prod([(1 + 100 * max(0, scores[g])) ** w for g, w in _ATARI_5.items()]) - 1)


def pooled_iqm(scores: Scores) -> Any:
    """Return the mean of all N scores, less floor(N / 4) at each end. [..., n] -> [...]."""
    values = np.concatenate(scores, axis=-1)
    counts = np.array([some.shape[-1] for some in scores])
    weights = np.repeat(1 / counts / len(scores), counts)
    order = values.argsort(-1)
    cut = len(weights) // 4 / len(weights)
    kept = np.diff(weights[order].cumsum(-1).clip(cut, 1 - cut), prepend=cut)
    return (np.sort(values) * kept).sum(-1) / (1 - 2 * cut)


def improvement(first: Scores, second: Scores) -> Any:
    """Return the mean over environments of the probability of improvement."""
    return np.mean(list(map(probability_of_improvement, first, second)), axis=0)


def profile(scores: Scores, thresholds: Array) -> Any:
    """Return, for each threshold, the share of the runs that scored more."""
    return np.mean([(some > thresholds[:, None]).mean(1) for some in scores], axis=0).tolist()


def stratified_interval(
    statistic: Callable[..., Any], *samples: Scores, limits: Any = (-np.inf, np.inf)
) -> Any:
    """Return the ends of a 95% bootstrap interval that resamples seeds within each environment.

    With few seeds the plain one is too narrow. So it is widened by sqrt(n / (n - 1)), which is
    what resampling takes from the deviation, and by Student's quantile over the normal one.
    """
    counts = list(map(len, chain(*samples)))
    n = min(counts)
    if n < MIN_SEEDS_FOR_INTERVAL:
        return None, None
    rng = np.random.default_rng(0)
    drawn = [[rng.choice(some, (_RESAMPLES, len(some))) for some in scores] for scores in samples]
    centre = statistic(*samples)
    ends = np.quantile(statistic(*drawn), [0.025, 0.975])
    freedom = (n - 1) * max(1, len(counts) // 3)  # only the middle environments decide an IQM
    widening = np.sqrt(n / (n - 1)) * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975)
    return np.clip(centre + widening * (ends - centre), *limits).tolist()


def aggregate(
    environments: dict[str, list[Group]], baselines: Baselines, question: Question, notes: list[str]
) -> Row | None:
    """Aggregate the methods that were run in every environment, and add to `notes` how."""
    titles = []
    games = []
    found = defaultdict(list)
    runs: dict[str, list[Run]] = defaultdict(list)
    for title, groups in environments.items():
        baseline = baseline_of(title, groups[0].settings, baselines)
        baseline = baseline or _measured_baseline(title, groups, notes)
        if not baseline:
            if any(group.scores for group in groups):
                notes.append(
                    "The result across environments needs a random and a reference score for "
                    f"{title}. Give them with --baselines FILE.csv."
                )
            continue
        titles.append(title)
        games.append(_game(groups[0].settings))
        low, high = baseline
        for group in groups:
            if group.scores:
                found[group.method].append((np.array(group.scores) - low) / (high - low))
                runs[group.method] += group.counted
    methods = {name: scores for name, scores in found.items() if len(scores) == len(titles)}
    if partial := "; ".join(name for name in found if name not in methods):
        notes.append(f"Not run in every environment, so not aggregated: {partial}.")
    if len(titles) < 2 or not methods:
        return None
    failed = {name: sum(run.failed for run in runs[name]) for name in methods}
    every = np.concatenate(list(chain(*methods.values())))
    thresholds = np.linspace(min(0, every.min()), every.max(), _THRESHOLDS)
    names = sorted(methods, key=lambda name: (-pooled_iqm(methods[name]), failed[name]))
    rows = []
    for name in names:
        scores = methods[name]
        means = list(map(np.mean, scores))
        row = {
            "name": name,
            "runs": sum(map(len, scores)),
            "failed": failed[name],
            "actions": question.actions(runs[name]),
            "iqm": pooled_iqm(scores),
            "iqm_ci": stratified_interval(pooled_iqm, scores),
            "mean": np.mean(means),
            "median": np.median(means),
            "scores": dict(zip(titles, map(list, scores), strict=True)),
            "profile": profile(scores, thresholds),
        }
        if set(games) >= _ATARI_5.keys():
            row["atari_5"] = atari_5(dict(zip(games, means, strict=True)))
        rows.append(row)
    improvements = [
        {
            "first": first,
            "second": second,
            "probability": improvement(methods[first], methods[second]),
            "ci": stratified_interval(improvement, methods[first], methods[second], limits=(0, 1)),
        }
        for first, second in combinations(names, 2)
        if len(names) <= _MAX_METHODS_PAIRED or first == names[0]
    ]
    return {
        "environments": titles,
        "rows": rows,
        "improvements": improvements,
        "thresholds": list(thresholds),
    }
