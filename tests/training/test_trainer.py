import pytest
import torch

from rlgrad import make_config, train
from rlgrad.runs.checkpoints import encode, read_checkpoint
from tests.helpers import SHORT_PONG, checkpoint, finish, open_trainer, rows, same_weights

SHORT_RUNS = {
    "cartpole": ("env=cartpole", "algo.horizon=16", "train.total_steps=1500", "eval.episodes=0"),
    "episodes": ("env=cartpole", "train.total_steps=1000", "algo.episodes_per_update=5"),
    "reinforce": ("algo=reinforce", "algo.baseline=value", "train.total_steps=6000"),
    "carry_over": (
        "algo=gradient_scaling",
        "algo.episodes_per_update=null",
        "algo.horizon=10",
        "train.total_steps=1000",
    ),
    "classic_frames": (
        "experiment=pong_reward_scaling",
        "train.max_episode_steps=70",
        "train.total_steps=400",
    ),
    "pong": (*SHORT_PONG, "train.total_steps=200", "env.sticky_actions=0.25"),
    "pong_cnn": (*SHORT_PONG, "train.total_steps=200", "network=small_cnn"),
}


def weights_after(folder, *overrides):
    train(make_config(*overrides), folder)
    return checkpoint(folder)["agent"]


@pytest.mark.parametrize("name", ["cartpole", "pong", "pong_cnn"])
def test_a_seed_decides_the_weights_bit_for_bit(name, tmp_path):
    overrides = (*SHORT_RUNS[name], "train.torch_threads=2")
    first = weights_after(tmp_path / "a", *overrides, "env.processes=2")
    torch.rand(3)  # the global random state plays no part
    assert same_weights(first, weights_after(tmp_path / "b", *overrides, "env.processes=1"))
    assert not same_weights(first, weights_after(tmp_path / "c", *overrides, "seed=1"))
    assert rows(tmp_path / "a", "episode/return") == rows(tmp_path / "b", "episode/return")


def test_recording_and_evaluation_do_not_change_training(tmp_path):
    busy = (
        "log.every_steps=1",
        "checkpoint.every_steps=1",
        "eval.episodes=3",
        "eval.every_steps=300",
    )
    assert same_weights(
        weights_after(tmp_path / "a", *SHORT_RUNS["cartpole"]),
        weights_after(tmp_path / "b", *SHORT_RUNS["cartpole"], *busy),
    )


@pytest.mark.parametrize("name", SHORT_RUNS)
def test_the_saved_state_is_all_that_training_depends_on(name, tmp_path):
    config, file = make_config(*SHORT_RUNS[name]), tmp_path / "last.pt"
    with open_trainer(config) as original:
        for _ in range(3):
            original.advance()
        file.write_bytes(encode({"config": {}, **original.state_dict()}))
        assert not original.done
        finish(original)
    with open_trainer(config) as restored:
        restored.load_state_dict(read_checkpoint(file))
        finish(restored)
    assert same_weights(original.agent.state_dict(), restored.agent.state_dict())
    assert original.scores.state_dict() == restored.scores.state_dict()


@pytest.mark.parametrize("budget", [1, 100, 1000])
def test_calibration_counts_toward_the_budget(budget):
    overrides = (*SHORT_PONG, "network.calibration_steps=200", f"train.total_steps={budget}")
    with open_trainer(make_config(*overrides, "env.processes=1", "algo.epochs=1")) as trainer:
        trainer.advance()
        assert trainer.steps == {1: 2, 100: 50, 1000: 200}[budget]
        finish(trainer)
    assert budget <= trainer.steps < budget + 2
