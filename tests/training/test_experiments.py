"""The reference experiments run, and have none of the bugs of the scripts that they replace."""

import math

import numpy as np
import pytest
import torch

from rlgrad import make_config, train
from rlgrad.config.keys import choices, differences
from rlgrad.envs.make import env_factory
from tests.helpers import checkpoint, collect, open_trainer, rows, same_weights, update_gradient

REFERENCES = [name for name in choices("experiment") if not name.endswith("_fast")]
every_experiment = pytest.mark.parametrize("name", REFERENCES)


def short(name, *overrides):
    quick = ["train.max_episode_steps=100", "eval.episodes=0"]
    quick += ["network.calibration_steps=100"] * name.endswith(("episodic_ppo", "_tuned"))
    quick += ["env.num_envs=1"] * name.endswith("_tuned")
    return make_config(f"experiment={name}", *quick, *overrides)


@every_experiment
def test_it_trains_and_evaluates(name, tmp_path):
    overrides = ("train.total_steps=300", "eval.episodes=1", "eval.max_episode_steps=20")
    assert train(short(name, *overrides), tmp_path)["eval"]["episodes"] == 1
    assert rows(tmp_path, "train/gradient_norm")


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("pong_reward_scaling", [(200, 6400), (6, 200)]),
        ("cartpole_gradient_scaling", [(128, 4), (2, 128)]),
        ("pong_reinforce", [(512, 6000), (2, 512)]),
        ("trajectory_reinforce", [(16, 4), (2, 16)]),
    ],
)
def test_the_networks_have_the_stated_layers(name, shapes):
    with open_trainer(short(name)) as trainer:
        assert [p.shape for p in trainer.agent.parameters() if p.dim() == 2] == shapes


@pytest.mark.parametrize("name", [name for name in REFERENCES if "tuned" not in name])
def test_logits_get_one_softmax_and_no_relu_and_entropy_covers_all_actions(name):
    with open_trainer(short(name)) as trainer, torch.no_grad():
        head = trainer.agent.policy_head.logits
        head.weight.zero_()
        head.bias.fill_(-math.log(9 * (len(head.bias) - 1)))[0] = 0
        rollout, _ = collect(trainer)
    rest = 0.1 / (len(head.bias) - 1)
    expected = torch.where(rollout.actions == 0, 0.9, rest)
    torch.testing.assert_close(rollout.log_probs.exp(), expected)
    entropy = update_gradient(trainer, rollout)[1]["train/entropy"]
    assert entropy == pytest.approx(-0.9 * math.log(0.9) - 0.1 * math.log(rest), rel=1e-4)


@pytest.mark.parametrize("name", ["pong_reward_scaling", "pong_reinforce", "episodic_ppo"])
def test_a_tuned_twin_keeps_the_algorithm_and_the_loss_and_sees_neighbours(name):
    changed = differences(*(make_config(f"experiment={name}{end}") for end in ("", "_tuned")))
    kept = {"algo._target_", "algo.loss", "algo.returns", "algo.targets", "algo.value_loss"}
    assert make_config(f"experiment={name}_tuned").network.neighbours == 12
    assert not changed.keys() & kept


def test_the_network_is_the_one_hidden_layer_that_it_should_be():
    with open_trainer(short("pong_reinforce")) as trainer:
        obs = collect(trainer)[0].obs[-1]
    w1, b1, w2, b2 = trainer.agent.parameters()
    assert obs.any()
    expected = (obs.flatten(1) @ w1.T + b1).relu() @ w2.T + b2
    torch.testing.assert_close(trainer.agent(obs)[0].logits, expected)


@pytest.mark.parametrize("name", ["pong_reward_scaling", "episodic_ppo"])
def test_a_row_holds_the_observation_before_its_action_and_the_reward_after(name):
    config = short(name, "env.sticky_actions=0", "env.frame_skip=4", "env.noop_max=0")
    with open_trainer(config) as trainer:
        rollout, _ = collect(trainer)
    env = env_factory(config.env)()
    obs, _ = env.reset(seed=0)
    for t, action in enumerate(rollout.actions.flatten().tolist()):
        assert np.array_equal(rollout.obs[t, 0].cpu(), obs)
        obs, reward, *_ = env.step(action)
        assert rollout.rewards[t, 0] == reward
    assert rollout.rewards.any()


def test_rmsprop_averages_squared_gradients():
    """With a smoothing of 1 the average stays zero, and the first step is lr * gradient / eps."""
    with open_trainer(short("cartpole_gradient_scaling", "optimizer.warmup_steps=0")) as trainer:
        bias = trainer.agent.policy_head.logits.bias
        before = bias.clone()
        trainer.advance()
    assert (bias - before).abs().tolist() == pytest.approx([1e-2 / math.sqrt(1 - 0.99)] * 2, 1e-3)


def test_the_seed_is_used(tmp_path):
    def weights(folder, *overrides):
        config = short("cartpole_gradient_scaling", "train.total_episodes=3", *overrides)
        train(config, tmp_path / folder)
        return checkpoint(tmp_path / folder)["agent"]

    assert same_weights(weights("a"), weights("b", "seed=1"))
    assert not same_weights(weights("c"), weights("d", "seed=2"))


@pytest.mark.parametrize("name", ["cartpole_gradient_scaling", "pong_reinforce"])
@pytest.mark.parametrize("cap", [1, 5])
def test_standardising_equal_returns_stays_finite(name, cap):
    with open_trainer(short(name, f"train.max_episode_steps={cap}")) as trainer:
        assert math.isfinite(trainer.advance()[1]["train/gradient_norm"])


def test_the_two_actions_move_the_paddle_and_the_observation_shows_which_way():
    env = short("pong_reinforce").env.build()
    assert not env.reset(seed=0)[0].any()
    for _ in range(30):
        env.step(0)
    for action, direction in [(1, 1), (0, -1)]:
        column = sum(env.step(action)[0] for _ in range(14))[0, :, 70]
        appeared, vanished = np.flatnonzero(column > 0), np.flatnonzero(column < 0)
        assert direction * (appeared.mean() - vanished.mean()) > 5


def test_capped_episodes_are_scored_and_saved_and_evaluation_has_no_such_cap(tmp_path):
    overrides = ("train.total_episodes=2", "checkpoint.best_window=2", "eval.episodes=1")
    config = short(
        "pong_reinforce", *overrides, "train.max_episode_steps=300", "eval.max_episode_steps=700"
    )
    summary = train(config, tmp_path)
    episodes = rows(tmp_path, "episode/return")
    assert [row["episode/length"] for row in episodes] == [300, 300]
    mean = np.mean([row["episode/return"] for row in episodes])
    assert checkpoint(tmp_path, "best")["score"] == mean <= -0.5  # raw, not divided by 100
    assert summary["eval"]["capped"] == 1


def test_ppo_starts_from_the_played_actions_and_weights_and_trains_both_heads():
    """Resampled actions or another old policy would move the ratio from 1. An old log-probability
    that is not detached would cancel the policy's gradient, and a detached value the critic's."""
    overrides = ("algo.epochs=1", "algo.entropy_weight=0", "network.init=uniform")
    with open_trainer(short("episodic_ppo", *overrides, "device.precision=fp32")) as trainer:
        trainer.advance()
        assert trainer.advance()[1]["train/kl"] < 1e-9
    assert trainer.agent.policy_head.logits.weight.grad.norm() > 1e-3
    assert trainer.agent.value_head.weight.grad.norm() > 1e-3


def test_advantages_send_no_gradient_into_the_values():
    with open_trainer(short("episodic_ppo", "algo.value_weight=0")) as trainer:
        trainer.advance()
        trainer.advance()
    assert not trainer.agent.value_head.weight.grad.any()


def test_the_running_score_averages_scores(tmp_path, capsys):
    overrides = ("train.total_episodes=5", "log.print_every_episodes=2")
    train(short("cartpole_gradient_scaling", *overrides), tmp_path)
    episodes = rows(tmp_path, "episode/return")
    running = episodes[0]["episode/return"]
    lines = []
    for number, row in enumerate(episodes, start=1):
        running = 0.99 * running + 0.01 * row["episode/return"]
        assert row["episode/running_return"] == pytest.approx(running)
        lines.append(
            f"Episode {number}: score {row['episode/return']:g}, running score {running:.1f}"
        )
    assert [x for x in capsys.readouterr().out.splitlines() if "Episode" in x] == lines[1::2]
