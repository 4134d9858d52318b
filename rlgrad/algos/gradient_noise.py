"""How noisy the policy gradient is, from independent parts of one rollout."""

from dataclasses import replace

import torch
from torch import Tensor

from rlgrad.algos.base import Algorithm
from rlgrad.algos.learner import Learner
from rlgrad.errors import InputError
from rlgrad.functional.statistics import signal_and_variance
from rlgrad.rollout.batch_specs import WholeEpisodes
from rlgrad.rollout.buffer import Rollout
from rlgrad.system.ranks import Ranks


def check_measurable(algorithm: Algorithm, num_envs: int, ranks: Ranks) -> None:
    """Raise `InputError` if this run's gradient noise cannot be measured."""
    if ranks.count > 1:
        raise InputError("diagnostics.gradient_noise needs one process. Run it without torchrun.")
    if type(algorithm).policy_loss is Algorithm.policy_loss:
        raise InputError(
            f"{type(algorithm).__name__} has no policy_loss method, so its gradient cannot be "
            "measured. Add one, or use diagnostics.gradient_noise=false."
        )
    key = "env.num_envs"
    units = num_envs
    if isinstance(wish := algorithm.wish, WholeEpisodes):
        key = "algo.episodes_per_update"
        units = wish.count
        if wish.group_size > 1 and units == wish.group_size:
            raise InputError(
                "diagnostics.gradient_noise compares groups of episodes, and an update has only "
                f"one. Use {key}={2 * units} or more."
            )
    if units < 2:
        raise InputError(
            f"diagnostics.gradient_noise compares independent parts of a batch, and {key}=1 "
            f"gives only one. Use {key}=2 or more."
        )


def gradient_noise(
    algorithm: Algorithm, rollout: Rollout, learner: Learner, max_groups: int
) -> dict[str, float]:
    """Return the signal and noise of the batch's gradient, and change no weight or generator."""
    if isinstance(wish := algorithm.wish, WholeEpisodes):
        units, unit_count = _number_episodes(rollout, wish.group_size)
    else:
        unit_count = rollout.valid.shape[1]
        units = torch.arange(unit_count, device=rollout.valid.device)
    groups = min(max_groups, unit_count)
    if groups < 2:  # the end of the budget cut the batch short
        return {}
    size = unit_count // groups  # the estimate needs equal groups, so a remainder is left out

    estimates = torch.zeros(groups, learner.optimizer.parameter_count, device=units.device)
    for group in range(groups):
        part = replace(rollout, valid=rollout.valid & (units // size == group))
        # A group in which no return has ended yields no batch, and its estimate stays zero.
        for indices, batch in learner.minibatches(part, None):
            loss = algorithm.policy_loss(rollout, indices, learner.predict(batch)[0])
            estimates[group] = learner.gradient(loss) * (unit_count / size)
    signal, group_variance = signal_and_variance(estimates)
    variance = group_variance * (size / unit_count)
    return {
        "gradient/signal": signal.item(),
        "gradient/variance": variance.item(),
        "gradient/signal_to_noise": (signal / variance).item(),
    }


def _number_episodes(rollout: Rollout, group_size: int = 1) -> tuple[Tensor, int]:
    """Return each step's episode, [T, N], counted by column so that length plays no part.

    Episodes that share a baseline are not independent, and count as one.
    """
    last = (rollout.episode_ends & rollout.valid).long()
    counts = last.sum(0).view(-1, group_size).amax(1)
    before = (counts.cumsum(0) - counts).repeat_interleave(group_size)
    return before + last.cumsum(0) - last, int(counts.sum())
