"""One seed for each stream of random numbers, derived from the run's seed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum

import numpy as np
import torch


class Stream(IntEnum):
    """The uses of random numbers. Only add to them: renumbering would change every seeded run."""

    WEIGHTS = 0
    ACTIONS = 1
    MINIBATCHES = 2
    ENVS = 3
    EVAL_ACTIONS = 4
    EVAL_ENVS = 5
    EVAL_IN_TRAINING = 6
    DROPOUT = 7
    CONFIRMATION = 8
    CALLBACKS = 9
    AUXILIARY_WEIGHTS = 10
    OPPONENTS = 11
    TEACHER = 12
    WAY_TO_ACT = 13


def derive_seed(seed: int, stream: Stream, index: int = 0) -> int:
    """Return a stream's seed. Unlike `seed + index`, it shares nothing with the next run's."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), index))
    return int(sequence.generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators that layers draw from, a GPU's too, and then put them back."""
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        if device and device.type in ("cuda", "mps"):
            gpu = getattr(torch, device.type)
            stack.callback(gpu.set_rng_state, gpu.get_rng_state())
            gpu.manual_seed(seed)
        yield
