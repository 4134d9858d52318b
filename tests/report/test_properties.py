"""Rules that hold for every ranking."""

from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from rlgrad.config.keys import flatten
from rlgrad.report.compare import build_report
from rlgrad.report.rows import EVALUATION, Question, Run
from tests.report.helpers import config_values


def ranking(scores, within=None, **question):
    """`scores` has those of each group. `within` tells for each whether it meets its limit."""
    runs = []
    for rate, group in enumerate(scores):
        for seed, score in enumerate(group):
            own = flatten(config_values()) | {"optimizer.lr": rate, "seed": seed}
            summary = {"steps": 1}
            if within:
                limit = {"limit": 1, "mean": 0, "met": within[rate][seed]}
                summary["eval"] = {"constraints": {"cost": limit}}
            runs.append(Run(Path(f"{rate},{seed}"), own, summary, finals={EVALUATION: score}))
    return build_report(runs, Question(**question), {}).comparisons[0]


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 12), min_size=2, max_size=4, unique=True),
    st.integers(4, 6),
    st.booleans(),
)
def test_the_tiers_the_verdict_and_the_baseline_agree(means, seeds, minimize):
    scores = [[mean + seed + mean / 99 for seed in range(seeds)] for mean in means]
    result = ranking(scores, minimize=minimize)
    tiers = [row["tier"] for row in result.rows]
    assert tiers == sorted(tiers)
    assert bool(result.verdict.winner) == (tiers.count(1) == 1)
    beside = ranking(scores, minimize=minimize, baseline=[result.rows[0]["name"]])
    worse = [row["baseline"]["verdict"] == "worse" for row in beside.rows[1:]]
    assert worse == [tier > 1 for tier in tiers[1:]]


RUN = st.tuples(st.floats(-1e6, 1e6), st.booleans())


@settings(max_examples=40)
@given(st.lists(st.lists(RUN, min_size=1, max_size=3), min_size=2, max_size=3), st.booleans())
def test_no_score_makes_up_for_a_broken_limit(groups, minimize):
    scores, within = ([[run[part] for run in group] for group in groups] for part in (0, 1))
    rows = ranking(scores, within, minimize=minimize).rows
    shares = [row["within_limits"] / row["runs"] for row in rows]
    assert shares == sorted(shares, reverse=True)
