from rlgrad.envs.episode_stats import Episode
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


def test_closeness_runs_from_the_lowest_mean_to_the_target_and_back():
    record, found = Scores(18), []
    for score in (-20, -22, -2, 21, 8):
        for _ in range(5):
            record.add(Episode(step=0, score=score, length=1), seconds=0)
        record, state = Scores(18), record.state_dict()
        record.load_state_dict(state)
        found.append(record.score_progress)
    assert found == [0, 0, 0.5, 1, 0.75]


def test_a_failed_confirmation_waits_for_new_episodes_and_for_half_its_steps():
    record = Scores(18, needs_confirmation=True)

    def play(count):
        for _ in range(count):
            record.add(Episode(step=0, score=21, length=1), seconds=0)

    play(4)
    assert not record.is_worth_confirming(100)
    play(1)
    assert record.is_worth_confirming(100)
    record.add_confirmation(passed=False, played=60, step=100, seconds=0)
    assert not record.is_worth_confirming(999)
    play(5)
    assert [record.is_worth_confirming(step) for step in (129, 130)] == [False, True]
