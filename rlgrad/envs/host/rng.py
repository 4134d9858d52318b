"""Giving each environment its own state of the global RNGs."""

import random
import sys
from typing import Any

import numpy as np

from rlgrad.config.types import State

_NUMPY: Any = np.random  # its stubs lack some of its functions
_STRIDE = 0x9E3779B1  # odd, so the seeds of 2^32 episodes all differ


class IsolatedRNG:
    """Inside `with`, the global RNGs of numpy, Python and torch are this environment's own.

    So one seed gives one result in any number of processes, and the caller's RNGs stay as they
    were. Each episode seeds them anew, which lets a replay repeat it.
    """

    def __init__(self, seed: int, with_gpu: bool = False) -> None:
        self._seed = seed
        self._episode = 0
        self._numpy: Any = np.random.MT19937(seed)
        self._python = random.Random(seed).getstate()
        self._with_gpu = with_gpu
        self._torch: dict[str, Any] = {}

    def _swap(self, *_: object) -> None:
        numpy = _NUMPY.get_bit_generator()
        python = random.getstate()
        _NUMPY.set_bit_generator(self._numpy)
        random.setstate(self._python)
        self._numpy = numpy
        self._python = python
        for name, generator in self._generators().items():
            own = self._torch.get(name)
            self._torch[name] = generator.get_state()
            generator.manual_seed(self._seed) if own is None else generator.set_state(own)

    __enter__ = __exit__ = _swap

    # The methods below are for use inside `with`.

    def begin_episode(self, number: int | None = None) -> None:
        self._episode = self._episode + 1 if number is None else number
        seed = (self._seed + self._episode * _STRIDE) % 2**32
        np.random.seed(seed)
        random.seed(seed)
        for generator in self._generators().values():
            generator.manual_seed(seed + 1)  # with the same seed it would echo numpy's

    def begin_step(self) -> None:
        """numpy draws normal numbers in pairs, and a swap drops the spare. So must a replay."""
        _NUMPY.set_bit_generator(_NUMPY.get_bit_generator())

    def state_dict(self) -> State:
        numpy = _NUMPY.get_bit_generator().state
        (version, words, spare) = random.getstate()
        return {
            "episode": self._episode,
            "numpy": [numpy["state"]["key"].tobytes(), numpy["state"]["pos"]],
            "python": [version, np.array(words, np.uint32).tobytes(), spare],
            **{name: g.get_state().numpy().tobytes() for name, g in self._generators().items()},
        }

    def load_state_dict(self, state: State) -> None:
        (key, position) = state["numpy"]
        (version, words, spare) = state["python"]
        _NUMPY.set_state(("MT19937", np.frombuffer(key, np.uint32), position))
        random.setstate((version, tuple(np.frombuffer(words, np.uint32).tolist()), spare))
        for name, generator in self._generators().items():
            if state.get(name):
                stored = generator.get_state()
                stored.numpy()[:] = np.frombuffer(state[name], np.uint8)
                generator.set_state(stored)

    def _generators(self) -> dict[str, Any]:
        """A worker has torch's only if the environment has imported it."""
        torch: Any = sys.modules.get("torch")
        if not hasattr(torch, "default_generator"):
            return {}
        generators = {"torch": torch.default_generator}
        if self._with_gpu and torch.cuda.is_available():
            index = torch.cuda.current_device()  # which also creates CUDA's generators
            generators["cuda"] = torch.cuda.default_generators[index]
        return generators
