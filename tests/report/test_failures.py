"""A failure never helps the group that it happens in."""

from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rlgrad import make_config
from rlgrad.config.keys import flatten
from rlgrad.report.compare import build_report
from rlgrad.report.rows import EVALUATION, RETURN, Question, Run

CONFIG = flatten(make_config())
STEPS = np.array([10.0, 20, 30])
SHAPE = (2, 3, 2)  # environments, learning rates and seeds
BASELINES = {"0": (-5.0, 10.0), "1": (5.0, 20.0)}
# For each run: three points of its curve, then its evaluation.
SCORES = st.lists(st.integers(-9, 9), min_size=48, max_size=48)


def standing(scores, failed, question):
    """Of the first rate: its mean and rank in each environment, then its IQM and rank overall."""
    runs = []
    for index, values in enumerate(np.reshape(scores, (-1, 4)).astype(float)):
        env, rate, seed = map(int, np.unravel_index(index, SHAPE))
        own = {"env.id": str(env), "optimizer.lr": rate, "seed": seed}
        run = Run(Path(str(index)), CONFIG | own, {"steps": 30}, finals={EVALUATION: values[3]})
        run.fine_curve = run.curves[RETURN, "steps"] = STEPS, values[:3]
        run.solved = {"steps": 10 + values[3], "seconds": 1} if index % 3 != 1 else None
        if index in failed:
            run.failed = True
            run.problem = "failed"
        runs.append(run)
    report = build_report(runs, question, BASELINES)
    sign = -1 if question.minimize or question.by == "solved" else 1
    tables = [(each.rows, "mean") for each in report.comparisons]
    if report.aggregate:
        tables.append((report.aggregate["rows"], "iqm"))
    return [
        (sign * row[key], -rank)
        for rows, key in tables
        for rank, row in enumerate(rows)
        if row["name"].endswith("optimizer.lr=0")
    ]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    SCORES,
    st.sets(st.integers(0, 11), max_size=4),
    st.sampled_from([0, 1, 6, 7]),
    st.sampled_from(["final", "area", "solved"]),
    st.booleans(),
)
def test_a_failure_never_improves_a_groups_mean_rank_or_aggregate(
    scores, failed, run, by, minimize
):
    question = Question(by=by, minimize=minimize)
    before = standing(scores, failed, question)
    after = standing(scores, failed | {run}, question)
    assert len(before) >= 2
    assert (np.array(after) <= np.array(before) + 1e-9).all()
