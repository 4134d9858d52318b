from rlgrad.envs.episodes import Episode
from rlgrad.runs.scores import Scores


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


def test_the_best_score_has_its_own_window():
    record, means = Scores(None, best_window=30), []
    for score in [0] * 10 + [3] * 21:
        record.add(Episode(step=0, score=score, length=1), seconds=0)
        means.append(record.mean_for_best)
    assert (means, record.mean) == ([None] * 29 + [2, 2.1], 3)
