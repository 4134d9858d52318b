import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlgrad.report.curves import POINTS, pooled, smoothed
from rlgrad.report.intervals import mean_interval


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=300, unique=True), st.floats(0, 1))
def test_each_point_is_the_mean_of_the_window_behind_it(steps, share):
    x = np.sort(steps).astype(float)
    y = np.sin(x)
    at, means = smoothed(x, y, share)
    assert (at[0], at[-1]) == (x[0], x[-1])
    assert len(at) <= POINTS
    expected = [y[((x > end - share * x[-1]) & (x < end)) | (x == end)].mean() for end in at]
    assert means == pytest.approx(expected, abs=1e-9)


def test_a_band_covers_only_what_every_run_does():
    band = pooled([(np.array([0, 10]), np.array([0, 10])), (np.array([2, 20]), np.array([1, 1]))])
    assert (band.x[0], band.x[-1], band.mean[0], band.mean[-1]) == (2, 10, 1.5, 5.5)
    assert (band.low[-1], band.high[-1]) == pytest.approx(mean_interval([10, 1]))


def test_one_run_has_no_band_and_runs_that_do_not_overlap_have_no_curve():
    early, late = (np.array([0, 1]), np.ones(2)), (np.array([2, 3]), np.ones(2))
    assert np.isnan(pooled([early]).low).all()
    assert pooled([early, late]) is None
