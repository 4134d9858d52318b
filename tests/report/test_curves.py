import json

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rlgrad import make_config
from rlgrad.report.compare import build_report
from rlgrad.report.intervals import POINTS, mean_interval, pooled
from rlgrad.report.rows import RETURN, Question, read_runs, smoothed


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=300, unique=True), st.floats(0, 1))
def test_each_point_is_the_mean_of_the_window_behind_it(steps, share):
    x = np.sort(steps).astype(float)
    y = np.sin(x)
    at, means = smoothed(x, y, share)
    assert (at[0], at[-1]) == (x[0], x[-1])
    assert len(at) <= POINTS
    expected = [y[((x > end - share * x[-1]) & (x < end)) | (x == end)].mean() for end in at]
    assert means == pytest.approx(expected, abs=1e-9)


LENGTHS = {
    "often at the time limit": lambda rng, n: rng.integers(250, 750, n).clip(max=500),
    "uniform": lambda rng, n: rng.integers(1, 500, n),
    "short or long": lambda rng, n: rng.choice([20, 500], n),
    "geometric": lambda rng, n: rng.geometric(0.01, n),
}


def side_by_side(lengths):
    """Each environment plays its row of episodes. A step counts once for each environment."""
    ends = (lengths.cumsum(1) - 1) * len(lengths) + np.arange(1, len(lengths) + 1)[:, None]
    return zip(ends.flat, lengths.flat, strict=True)


def in_batches(lengths):
    """An environment that has finished its episode waits for the others."""
    before = 0
    for batch in lengths.T:
        yield from ((before + batch.clip(max=length).sum(), length) for length in batch)
        before += batch.sum()


@pytest.mark.parametrize("play", [side_by_side, in_batches])
@pytest.mark.parametrize("num_envs", [4, 16])
@pytest.mark.parametrize("kind", LENGTHS)
def test_a_fixed_policy_has_a_flat_curve(kind, num_envs, play, tmp_path):
    rng = np.random.default_rng(0)
    steps = 2200 * num_envs
    batch = num_envs if play is in_batches else "null"
    overrides = ("algo=reinforce", f"env.num_envs={num_envs}", f"algo.episodes_per_update={batch}")
    config = make_config(*overrides).model_dump(mode="json")
    summary = {"format": 1, "status": "finished", "steps": steps}
    for seed in range(80):
        rows = [
            {"step": int(step), RETURN: -int(length), "episode/length": int(length)}
            for step, length in sorted(play(LENGTHS[kind](rng, (num_envs, 60))))
            if step <= steps
        ]
        run = tmp_path / str(seed)
        run.mkdir()
        (run / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (run / "config.yaml").write_text(yaml.safe_dump(config | {"seed": seed}))
        (run / "summary.json").write_text(json.dumps(summary))
    question = Question(by="area")
    report = build_report(read_runs([tmp_path], question), question, {})
    (group,) = report.comparisons[0].groups
    returns = -LENGTHS[kind](rng, 100_000)
    tolerance = {4: 0.35, 16: 0.2}[num_envs] * returns.std()
    curves = [run.curves[RETURN, "steps"] for run in group.runs]
    curve = np.mean([np.interp(np.linspace(0, steps, 23), *each) for each in curves], axis=0)
    assert curve == pytest.approx(returns.mean(), abs=tolerance)
    assert group.band(RETURN, "steps")[1] == pytest.approx(returns.mean(), abs=tolerance)
    assert np.mean(group.scores) == pytest.approx(returns.mean(), abs=0.15 * returns.std())


def test_a_band_covers_only_what_every_run_does():
    x, mean, low, high = pooled(
        [(np.array([0, 10]), np.array([0, 10])), (np.array([2, 20]), np.array([1, 1]))]
    )
    assert (x[0], x[-1], mean[0], mean[-1]) == (2, 10, 1.5, 5.5)
    assert (low[-1], high[-1]) == pytest.approx(mean_interval([10, 1]))


def test_one_run_has_no_band_and_runs_that_do_not_overlap_have_no_curve():
    early, late = (np.array([0, 1]), np.ones(2)), (np.array([2, 3]), np.ones(2))
    assert np.isnan(pooled([early])[2:]).all()
    assert pooled([early, late]).size == 0
