import warnings

import numpy as np
import pytest
from scipy import stats

from rlgrad.report.intervals import (
    estimate,
    mann_whitney,
    mean_interval,
    probability_of_improvement,
)

SCORES = [500, 433, 486.5, 120, 499, 500, 371, 18, 455, 492, 260, 477]


def test_against_a_table_of_students_t():
    # s = sqrt(2.5), so the standard error is sqrt(0.5); t(4, 0.975) = 2.776.
    assert mean_interval([1, 2, 3, 4, 5]) == pytest.approx((3 - 1.963, 3 + 1.963), abs=1e-3)


def test_one_sample_gives_none():
    assert mean_interval([1.0]) is None


def test_it_covers_the_true_mean_as_often_as_it_says():
    intervals = map(mean_interval, np.random.default_rng(0).normal(size=(2000, 3)).tolist())
    assert np.mean([low < 0 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("n", [2, 3, 4, 5, 10, 12])
def test_they_agree_with_scipy(n):
    scores, others = SCORES[:n], SCORES[-5:]
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert mean_interval(scores) == pytest.approx(tuple(expected))
    assert estimate(scores, (0, 500), trim=0.25)["mean"] == pytest.approx(
        stats.trim_mean(scores, 0.25)
    )
    assert probability_of_improvement(scores, others) == pytest.approx(
        stats.mannwhitneyu(scores, others).statistic / (5 * n)
    )
    # Against a constant, Yuen's test for two samples is Tukey and McLaughlin's for one.
    with warnings.catch_warnings(action="ignore"):
        expected = stats.ttest_ind(scores, [0] * 8, equal_var=False, trim=0.25)
    assert mean_interval(scores, trim=0.25) == pytest.approx(tuple(expected.confidence_interval()))


def test_the_p_value_counts_the_ways_to_deal_the_samples_out():
    # Of the 20 ways to choose 3 of 6, and the 70 to choose 4 of 8, two are this one-sided.
    assert mann_whitney([500] * 3, [400] * 3) == pytest.approx(2 / 20)
    assert mann_whitney([5, 6, 7, 8], [1, 2, 3, 4]) == pytest.approx(2 / 70)
