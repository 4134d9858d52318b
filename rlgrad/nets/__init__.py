"""Encoders, which turn raw observations into features, and the agent built on them."""

from rlgrad.nets.cnn import CNN
from rlgrad.nets.mlp import MLP, Auto
from rlgrad.nets.sets import Set
from rlgrad.nets.sparse_mlp import SparseMLP

__all__ = ["CNN", "MLP", "Auto", "Set", "SparseMLP"]
