"""What TensorBoard's own tabs are given."""

import json
from contextlib import closing

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

from rlgrad import make_config, train
from rlgrad.config.keys import flatten
from rlgrad.runs.metrics import MetricsLog
from rlgrad.runs.score_curve import ScoreCurve
from tests.helpers import board
from tests.report.helpers import config_values, write_plan

FIRST_COLUMNS = 5  # of each kind, that HParams opens with


class HParams:
    """The columns and rows that TensorBoard's server hands to its HParams tab."""

    def __init__(self, folder):
        events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(folder))
        provider = data_provider.MultiplexerDataProvider(events.Reload(), str(folder))
        context = TBContext(logdir=str(folder), data_provider=provider)
        self._apps = HParamsPlugin(context).get_plugin_apps()
        experiment = self._ask("/experiment", {})
        self.columns = {column["name"]: column for column in experiment["hparamInfos"]}
        self.metrics = [column["name"]["tag"] for column in experiment["metricInfos"]]

    def rows(self, **column):
        request = {"allowedStatuses": [0, 1, 2, 3], "sliceSize": 99}
        request["colParams"] = [column] if column else []
        return self._ask("/session_groups", request)["sessionGroups"]

    def _ask(self, address, request):
        return json.loads(Client(self._apps[address]).post("/", data=json.dumps(request)).data)


def log_run(folder, *overrides, seed=0, summary=None):
    """A run of 1,000 steps, all of whose episodes score its seed."""
    config = config_values("train.total_steps=1000", *overrides) | {"seed": seed}
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    with closing(MetricsLog(folder, 0)) as log:
        log.board.add_settings(0, folder.name, flatten(config), summary)
        for step in range(100, 1001, 100):
            log.add(step, {"episode/return": seed})
        log.add(1000, {"check/kl": 0, "eval/mean": seed})


def test_a_run_of_its_own_has_a_column_for_every_setting_and_metric(tmp_path):
    train(
        make_config("algo=a2c", "env.num_envs=2", "train.total_steps=400", "eval.episodes=1"),
        tmp_path / "a",
    )
    (row,) = HParams(tmp_path).rows()
    assert row["name"] == f"a in {tmp_path.name}"
    expected = {"algo": "a2c", "env": "CartPole-v1", "train.total_steps": 400, "note": "null"}
    assert expected.items() <= row["hparams"].items()
    tags = {value["name"]["tag"] for value in row["metricValues"]}
    assert tags >= {"Score/CartPole-v1", "episode/return", "eval/mean", "loss/total"}


def test_hparams_opens_on_the_swept_keys_and_the_score_and_groups_the_seeds(tmp_path):
    swept = {"env": ("cartpole", "acrobot"), "algo": ("ppo", "a2c"), "optimizer_lr": (0.1, 0.2)}
    for path, overrides in write_plan(tmp_path, [1, 3], **swept).items():
        log_run(path, *overrides[:-1], seed=int(overrides[-1][-1]))
    tab = HParams(tmp_path)
    assert set(tab.columns) == {"algo", "env", "optimizer.lr"}
    assert tab.metrics[0] == "Score (all)/1 eval"
    assert len(tab.rows()) == 8
    for row in tab.rows():  # Parallel Coordinates draws only the rows that have every column
        values = {value["name"]["tag"]: value["value"] for value in row["metricValues"]}
        assert set(row["hparams"]) == set(tab.columns)
        assert [values[tag] for tag in tab.metrics[:FIRST_COLUMNS]] == [2, 2, 2, 2, 1000]


def test_seeds_from_before_and_after_an_edit_do_not_share_a_row(tmp_path):
    for seed, path in enumerate(write_plan(tmp_path, range(3))):
        log_run(path, seed=seed, summary={"code": {"algo": "old" if seed else "new"}})
    assert sorted(len(row["sessions"]) for row in HParams(tmp_path).rows()) == [1, 2]


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        ("algo.max_kl", (0.1, "null", 0.02), ["0.02", "0.1", "null"]),
        ("train.stop_patience", (100, 9, 10), ["9", "10", "100"]),
        ("optimizer.max_grad_norm", (10, "null", 2), [2, 10, None]),
        ("env.target_score", ("auto", 10, 2), [2, 10, None]),
        ("network.shared", ("true", "auto"), ["auto", "true"]),
        ("tags", ("[a]", "[b]"), ["['a']", "['b']"]),
    ],
)
def test_a_column_of_numbers_and_words_sorts_and_filters(key, values, expected, tmp_path):
    for index, value in enumerate(values):
        log_run(tmp_path / str(index), f"{key}={value}")
    tab = HParams(tmp_path)
    cells = [row["hparams"].get(key) for row in tab.rows(hparam=key, order="ORDER_ASC")]
    assert [c.strip() if isinstance(c, str) else c for c in cells] == expected
    if listed := tab.columns[key].get("domainDiscrete"):
        assert len(tab.rows(hparam=key, filterDiscrete=listed[:2])) == 2
    else:
        interval = {"minValue": 0, "maxValue": 5}
        assert len(tab.rows(hparam=key, filterInterval=interval, excludeMissingValues=True)) == 1


@given(st.lists(st.integers(1, 400), min_size=1, max_size=80))
def test_the_score_has_a_point_every_hundredth_of_the_budget_however_long_the_episodes(lengths):
    curve = ScoreCurve({"env.id": "Maze/v0", "train.total_steps": 5000})
    ends = np.cumsum(lengths)
    points = []
    for end, length in zip(ends.tolist(), lengths, strict=True):
        points += curve.add(end, {"episode/return": length})
    points += curve.add(ends[-1], {"loss/total": 0})
    assert [step for step, _ in points] == [s for s in range(50, ends[-1] + 1, 50) if s >= ends[0]]
    for step, values in points:
        count = max(10, np.sum((step - 50 < ends) & (ends <= step)))
        if np.any((step - 50 < ends) & (ends <= step)):
            expected = np.array(lengths)[ends <= step][-count:].mean()
        assert values["Score/Maze v0"] == pytest.approx(expected)


def test_a_resumed_run_draws_the_same_score(tmp_path):
    for name, stops in (("whole", [0]), ("resumed", [0, 420])):
        (folder := tmp_path / name).mkdir()
        (folder / "config.yaml").write_text(
            yaml.safe_dump(config_values("train.total_steps=1k", "env.num_envs=8"))
        )
        for stop in stops:
            with closing(MetricsLog(folder, stop)) as log:
                for step in range(stop + 7, 1000, 7):
                    log.add(step, {"episode/return": step})
    whole, resumed = (
        {event.step: event.value for event in board(tmp_path / name).Scalars("Score/CartPole-v1")}
        for name in ("whole", "resumed")
    )
    assert (list(whole), resumed) == (list(range(60, 1000, 10)), whole)  # from the eighth episode
