import pytest

from rlgrad.config.schema import TrainConfig
from rlgrad.envs.episodes import Episode
from rlgrad.training.recorder import thinned
from rlgrad.training.scores import Scores
from rlgrad.training.stopping import StopRule


def solved_by(target, scores):
    rule = StopRule(TrainConfig(), Scores(target))
    for number, score in enumerate(scores, start=1):
        rule.add([Episode(step=10 * number, score=score, length=10)], seconds=number)
    return rule.state.solved


def test_solved_needs_twenty_episodes():
    assert solved_by(18, [21] * 19) is None
    assert solved_by(18, [18] * 20) == {"steps": 200, "seconds": 20}


def test_solved_is_the_first_time_that_the_last_twenty_reach_the_target():
    assert solved_by(18, [0] * 30 + [20] * 30 + [0] * 30) == {"steps": 480, "seconds": 48}


def test_without_a_target_nothing_is_solved():
    assert solved_by(None, [21] * 30) is None


def test_the_best_score_has_its_own_window():
    record, means = Scores(None, max_window=30), []
    for score in [0] * 10 + [3] * 21:
        record.add([Episode(step=0, score=score, length=1)])
        means.append(record.mean_of_last(30))
    assert (means, record.mean) == ([None] * 29 + [2, 2.1], 3)


def test_progress_runs_from_the_lowest_mean_to_the_target_and_back():
    record, found = Scores(18), []
    for score in (-20, -22, -2, 21, 8):
        for _ in range(5):
            record.add([Episode(step=0, score=score, length=1)])
        record, state = Scores(18), record.state_dict()
        record.load_state_dict(state)
        found.append(record.progress)
    assert found == [0, 0, 0.5, 1, 0.75]


@pytest.mark.parametrize(("played", "wait"), [(60, 480), (3000, 12_000), (30_000, 15_000)])
def test_a_cheap_failed_confirmation_is_soon_tried_again(played, wait):
    rule = StopRule(TrainConfig(stop_when_solved="confirmed"), Scores(18))
    assert [rule.wants_confirmation(step) for step in (0, 100)] == [False, True]
    rule.add_confirmation(passed=False, played=played, steps=100, seconds=0)
    assert [rule.wants_confirmation(step + wait) for step in (99, 100)] == [False, True]


def test_decisions_see_every_episode_of_a_large_batch_and_only_the_log_is_thinned():
    scores = [0] * 30 + [20] * 30 + [0] * 40
    rule = StopRule(TrainConfig(), Scores(18))
    episodes = rule.add([Episode(10 * n, score, 10) for n, score in enumerate(scores, 1)], 0)
    assert rule.state.solved["steps"] == 480
    rows = [(row.step, row.score, row.weight) for row in thinned(episodes, 2)]
    assert rows == [(500, 8, 50), (1000, 4, 50)]


@pytest.mark.parametrize(("stop", "shares"), [(False, [0.1, 0.1]), ("confirmed", [0.475, 0.95])])
def test_a_run_that_stops_at_its_target_is_as_near_its_end_as_its_score(stop, shares):
    rule = StopRule(TrainConfig(stop_when_solved=stop, total_steps=1000), Scores(18))
    found = []
    for score in (-22, -2, 21):
        for _ in range(5):
            rule.add([Episode(step=0, score=score, length=1)], seconds=0)
        found.append(rule.nearness(100))
    assert (found, rule.nearness(1000)) == ([0.1, *shares], 1)
