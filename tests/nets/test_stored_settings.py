from rlgrad import make_config
from rlgrad.config.keys import flatten, unflatten
from rlgrad.runs.migrate.settings import upgrade_config

NEWEST = ("long_memory", "smooth_choices", "neighbours", "patch_overlap", "motion_gain")


def upgraded(*overrides, lacking=NEWEST, **changes):
    values = flatten(make_config(*overrides).model_dump(mode="json")) | changes
    stored = {key: value for key, value in values.items() if not key.endswith(lacking)}
    return flatten(upgrade_config(unflatten(stored)))


def test_a_stored_network_lacks_the_newest_options():
    values = upgraded("env=pong")
    assert not any(values[f"network.{key}"] for key in NEWEST)


def test_a_stored_subclass_of_a_bundled_network_keeps_its_raw_inputs():
    key = "env.normalize_observations"
    subclass = {"network._target_": "mine.Auto"}
    assert upgraded("env=Pendulum-v1", **subclass)[key] is False
    assert upgraded("env=Pendulum-v1", lacking=(), **subclass)[key] == "auto"
    assert upgraded("env=Pendulum-v1")[key] == "auto"


def test_a_key_that_is_gone_is_dropped_from_any_format():
    assert "train.stop_below" not in upgraded(**{"train.stop_below": 3.0})
