from rlgrad.envs.episodes import Episode
from rlgrad.scores import Scores


def solved_by(target, scores):
    record = Scores(target)
    for number, score in enumerate(scores, start=1):
        record.add(Episode(step=10 * number, score=score, length=10), seconds=number)
    return record.solved


def test_solved_needs_twenty_episodes():
    assert solved_by(18, [21] * 19) is None
    assert solved_by(18, [18] * 20) == {"steps": 200, "seconds": 20}


def test_solved_is_the_first_time_that_the_last_twenty_reach_the_target():
    assert solved_by(18, [0] * 30 + [20] * 30 + [0] * 30) == {"steps": 480, "seconds": 48}


def test_without_a_target_nothing_is_solved():
    assert solved_by(None, [21] * 30) is None
