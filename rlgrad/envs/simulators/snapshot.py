"""Saving a batched simulator. A replay cannot work, since its environments share an RNG."""

import copy
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from rlgrad.config.types import State


def simulator_state(sim: Any) -> State | None:
    """Return a simulator's state, or None if it has no way to give it."""
    if hasattr(sim, "state_dict"):
        own = sim.state_dict()
    elif _is_all_arrays(sim):
        own = {name: value for name, value in vars(sim).items() if isinstance(value, np.ndarray)}
    else:
        return None
    return {"own": copy.deepcopy(own), "random": sim.np_random.bit_generator.state}


def restore_simulator(sim: Any, saved: State | None) -> bool:
    """Restore what `simulator_state` returned, and return whether that was possible."""
    if saved is None:
        return False
    if hasattr(sim, "state_dict"):
        sim.load_state_dict(saved["own"])
    elif _is_all_arrays(sim):
        vars(sim).update(saved["own"])
    else:
        return False
    sim.np_random.bit_generator.state = saved["random"]
    return True


def _is_all_arrays(sim: Any) -> bool:
    return type(sim) is CartPoleVectorEnv
