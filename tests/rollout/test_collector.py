import pytest
import torch

from rlgrad import TrainingError
from rlgrad.envs.episodes import Episode
from tests.helpers import collect, open_trainer, toy_config

ONE_SLOT = ("env.num_envs=1", "algo.horizon=7")


def rollout_of(name, *overrides, **options):
    with open_trainer(toy_config(name, *overrides, **options)) as trainer:
        return trainer.agent, *collect(trainer)


def test_no_reset_transition_is_stored_though_the_environment_reuses_its_buffer():
    _, rollout, _ = rollout_of("Counter", *ONE_SLOT, length=3)
    assert rollout.obs.flatten().tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert rollout.rewards.flatten().tolist() == [1] * 7
    assert rollout.return_ends.flatten().nonzero().flatten().tolist() == [2, 5]


def test_a_time_limit_bootstraps_from_the_true_last_observation():
    agent, rollout, _ = rollout_of("Counter", *ONE_SLOT, length=3, ending="truncated")
    _, expected = agent(torch.tensor([1.0, 2, 3, 1, 2, 3, 1]).unsqueeze(1))
    torch.testing.assert_close(rollout.next_values.flatten(), expected)
    assert not rollout.return_ends.any()


def test_clipping_scaling_and_lives_change_learning_but_not_the_score():
    _, rollout, episodes = rollout_of(
        "Counter", *ONE_SLOT, "env.clip_rewards=true", "env.reward_scale=0.5", reward=7, point_at=2
    )
    assert rollout.rewards.flatten().tolist() == [0.5] * 7
    assert rollout.return_ends.flatten().nonzero().flatten().tolist() == [1, 4, 6]
    assert rollout.episode_ends.flatten().nonzero().flatten().tolist() == [4]
    assert episodes == [Episode(step=5, score=35, length=5)]


def test_gaussian_actions_are_clipped_for_the_environment_only():
    agent, rollout, _ = rollout_of("Target", "env.num_envs=4", "algo.horizon=2", bound=0.1)
    actions = rollout.actions[0]
    assert 0.1 < actions.abs().max() < 99
    torch.testing.assert_close(rollout.obs[1], actions.clamp(-0.1, 0.1))
    torch.testing.assert_close(rollout.log_probs[0], agent(rollout.obs[0])[0].log_prob(actions))


@pytest.mark.parametrize(("slots", "count"), [(3, 20), (8, 3)])
def test_whole_episodes_are_exactly_the_valid_steps(slots, count):
    overrides = (f"env.num_envs={slots}", f"algo.episodes_per_update={count}")
    with open_trainer(toy_config("ShortOrLong", *overrides)) as trainer:
        for _ in range(2):
            before = trainer.collector.envs.steps_taken
            rollout, episodes = collect(trainer)
            assert len(episodes) == rollout.return_ends.sum() == count
            assert (
                rollout.valid.sum()
                == sum(e.length for e in episodes)
                == trainer.collector.envs.steps_taken - before
            )
            assert not rollout.obs[0].any()


def test_storage_grows_with_a_long_episode():
    _, rollout, _ = rollout_of(
        "Counter", "env.num_envs=1", "algo.episodes_per_update=1", length=600
    )
    assert rollout.obs.flatten().tolist() == list(range(600))


def test_an_episode_that_the_budget_cuts_short_is_masked():
    config = toy_config("Counter", "env.num_envs=1", "algo.episodes_per_update=2")
    with open_trainer(config) as trainer:
        rollout, _ = collect(trainer, max_steps=7)
    assert rollout.valid.flatten().tolist() == [True] * 5 + [False] * 2


def test_a_fixed_horizon_reuses_one_uint8_buffer():
    with open_trainer(toy_config("Dot", "algo.horizon=4")) as trainer:
        first, second = collect(trainer)[0], collect(trainer)[0]
    assert first.obs.dtype == torch.uint8
    assert first.obs.data_ptr() == second.obs.data_ptr()


@pytest.mark.parametrize("field", ["obs", "reward"])
def test_values_that_are_not_finite_stop_the_run(field):
    with pytest.raises(TrainingError, match=f"after step 39: its {field}.* is NaN or infinite"):
        rollout_of("Faulty", "env.num_envs=1", fault=field)
