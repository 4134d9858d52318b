"""The algorithms, which do no I/O, and what it takes to write another."""

from rlgrad.algos.a2c import A2C
from rlgrad.algos.base import Algorithm
from rlgrad.algos.gradient_scaling import GradientScaling
from rlgrad.algos.ppo import PPO
from rlgrad.algos.reinforce import Reinforce
from rlgrad.functional.losses import clipped_surrogate_loss, reinforce_loss, value_loss
from rlgrad.functional.returns import discounted_returns, generalized_advantages
from rlgrad.rollout.batch_specs import BatchSpec, FinishedReturns, Horizon, WholeEpisodes

__all__ = [
    "A2C",
    "PPO",
    "Algorithm",
    "BatchSpec",
    "FinishedReturns",
    "GradientScaling",
    "Horizon",
    "Reinforce",
    "WholeEpisodes",
    "clipped_surrogate_loss",
    "discounted_returns",
    "generalized_advantages",
    "reinforce_loss",
    "value_loss",
]
