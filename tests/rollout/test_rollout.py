from tests.helpers import rollout_from


def test_samples_that_are_not_valid_play_no_part():
    rollout = rollout_from([99, 1, 5, 99], [0] * 4, valid=[False, True, True, False])
    assert rollout.standardized(rollout.rewards).flatten().tolist() == [0, -1, 1, 0]
