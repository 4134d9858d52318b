"""What `test_ranks.py` has torchrun start, in the folder that it then reads."""

import os
import signal
from contextlib import suppress

import torch

from rlgrad import make_config, resume, train
from rlgrad.system.ranks import ALONE, join_ranks
from tests.helpers import after_updates, collect, finish, open_trainer
from tests.space_envs import Everything
from tests.toy_envs import ShortOrLong

ONE_STEP = ("env=cartpole", "env.num_envs=2", "optimizer=sgd", "optimizer.max_grad_norm=null")
ONE_STEP += ("algo.episodes_per_update=3",)  # so that the ranks' sample counts differ
UPDATES = {
    "ppo": ("algo.epochs=1", "algo.minibatch_size=null"),
    "reinforce": ("algo=reinforce", "algo.reduction=sum", "algo.baseline=value"),
    "gradient_scaling": ("algo=gradient_scaling",),
}
SHORT = ("env.num_envs=2", "train.total_steps=192", "eval.episodes=2", "algo.horizon=8")
UNEVEN = {  # one rank often has fewer minibatches than the other, or no sample at all
    "ppo": ("algo.episodes_per_update=1", "algo.minibatch_size=16", "algo.max_kl=1e-4"),
    "reinforce": ("algo=reinforce", "algo.episodes_per_update=null", "algo.reduction=sum"),
}


def first_update(overrides, ranks=ALONE):
    with open_trainer(make_config(*ONE_STEP, *overrides), ranks) as trainer:
        rollout, _ = collect(trainer)
        trainer.algorithm.update(rollout, trainer.learner)
        return rollout.tensors(), torch.cat([p.grad.flatten() for p in trainer.agent.parameters()])


def final_weights(overrides, ranks):
    with open_trainer(make_config(*SHORT, *overrides, env=ShortOrLong), ranks) as trainer:
        return finish(trainer).state_dict()


def signal_the_second_rank():
    if os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    with join_ranks() as ranks:
        results = {
            "updates": {
                name: first_update(overrides, ranks) for name, overrides in UPDATES.items()
            },
            "weights": {
                name: final_weights(overrides, ranks) for name, overrides in UNEVEN.items()
            },
        }
        torch.save(results, f"rank_{ranks.index}.pt")
    config = make_config(*SHORT, "network=gru", "algo.epochs=2", env=Everything)
    train(config, "whole")
    with after_updates(3, signal_the_second_rank), suppress(KeyboardInterrupt):
        train(config, "broken")
    if os.environ["RANK"] == "0":
        os.link("broken/checkpoints/last.pt", "stopped.pt")
    resume("broken")
    resume("three")
