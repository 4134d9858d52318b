import numpy as np
import pytest

from rlgrad.functional.intervals import mean_interval


def test_against_a_table_of_students_t():
    # s = sqrt(2.5), so the standard error is sqrt(0.5); t(4, 0.975) = 2.776.
    assert mean_interval([1, 2, 3, 4, 5]) == pytest.approx((3 - 1.963, 3 + 1.963), abs=1e-3)


def test_one_sample_gives_none():
    assert mean_interval([1.0]) is None


def test_it_covers_the_true_mean_as_often_as_it_says():
    intervals = map(mean_interval, np.random.default_rng(0).normal(size=(2000, 3)).tolist())
    assert np.mean([low < 0 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.015)
