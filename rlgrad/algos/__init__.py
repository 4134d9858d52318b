"""The algorithms, which do no I/O, and what it takes to write another."""

from rlgrad.algos.gradient_scaling import GradientScaling
from rlgrad.algos.interface import Algorithm
from rlgrad.algos.ppo import PPO
from rlgrad.algos.reinforce import Reinforce
from rlgrad.experience.rollout import FinishedReturns, Horizon, WholeEpisodes
from rlgrad.functional.returns import discounted_returns

__all__ = [
    "PPO",
    "Algorithm",
    "FinishedReturns",
    "GradientScaling",
    "Horizon",
    "Reinforce",
    "WholeEpisodes",
    "discounted_returns",
]
