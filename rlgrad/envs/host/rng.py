"""Giving each environment its own state of the global RNGs."""

import random
import sys
from typing import Any

import numpy as np

from rlgrad.config.types import State
from rlgrad.envs.host import python_rng

_NUMPY: Any = np.random  # its stubs lack some of its functions
_STRIDE = 0x9E3779B1  # odd, so the seeds of 2^32 episodes all differ


class RNGState:
    """One state of the global RNGs of numpy, Python and torch."""

    def __init__(self, with_gpu: bool = False) -> None:
        self._with_gpu = with_gpu
        self._generators: dict[str, Any] = {}
        self._numpy: Any = None
        self._python: Any = None
        self._torch: dict[Any, Any] = {}  # by generator

    def capture(self) -> None:
        """Take over the state that the global RNGs have now."""
        self._numpy = _NUMPY.get_bit_generator()
        self._python = python_rng.get_state()
        for generator in (self._generators or self.torch_generators()).values():
            self._torch[generator] = generator.get_state()

    def install(self) -> None:
        """Give the global RNGs this state."""
        _NUMPY.set_bit_generator(self._numpy)
        python_rng.set_state(self._python)
        for generator, state in self._torch.items():
            generator.set_state(state)

    def torch_generators(self) -> dict[str, Any]:
        """Return torch's generators by name. A worker has none until it has imported torch."""
        torch: Any = sys.modules.get("torch")
        if not self._generators and hasattr(torch, "default_generator"):
            self._generators["torch"] = torch.default_generator
            if self._with_gpu and torch.cuda.is_available():
                index = torch.cuda.current_device()  # which also creates CUDA's generators
                self._generators["cuda"] = torch.cuda.default_generators[index]
        return self._generators


class IsolatedRNG(RNGState):
    """A seeded state of the global RNGs, which is installed inside `with`.

    So one seed gives one result in any number of processes, and the caller's RNGs stay as they
    were. Each episode seeds them anew, which lets a replay repeat it.
    """

    def __init__(self, seed: int, with_gpu: bool = False) -> None:
        super().__init__(with_gpu)
        self._seed = seed
        self._episode = 0
        self._callers = RNGState(with_gpu)
        self._callers.capture()
        _NUMPY.set_bit_generator(np.random.MT19937(seed))
        random.seed(seed)
        for generator in self.torch_generators().values():
            generator.manual_seed(seed)
        self.capture()
        self._callers.install()

    def __enter__(self) -> None:
        self._callers.capture()
        self.install()

    def __exit__(self, *_: object) -> None:
        self.capture()
        self._callers.install()

    # The methods below are for use while this state is installed.

    def begin_episode(self, number: int | None = None) -> None:
        """Seed the RNGs for the episode of that number, or else for the next one."""
        self._episode = self._episode + 1 if number is None else number
        self._seed_all(self._seed + self._episode * _STRIDE)

    def begin_seeded_episode(self, seed: int) -> None:
        """Seed the RNGs as for the first episode of an environment that has this seed."""
        self._episode += 1
        self._seed_all(seed + _STRIDE)

    def _seed_all(self, seed: int) -> None:
        seed %= 2**32
        np.random.seed(seed)
        random.seed(seed)
        for generator in self.torch_generators().values():
            generator.manual_seed(seed + 1)  # with the same seed it would echo numpy's

    def begin_step(self) -> None:
        """Drop the spare of numpy's pair of normal numbers in a replay, as `install` did."""
        _NUMPY.set_bit_generator(_NUMPY.get_bit_generator())

    def state_dict(self) -> State:
        """Return the state as plain data."""
        numpy = _NUMPY.get_bit_generator().state
        version, words, spare = random.getstate()
        state = {
            "episode": self._episode,
            "numpy": [numpy["state"]["key"].tobytes(), numpy["state"]["pos"]],
            "python": [version, np.array(words, np.uint32).tobytes(), spare],
        }
        for name, generator in self.torch_generators().items():
            state[name] = generator.get_state().numpy().tobytes()
        return state

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        key, position = state["numpy"]
        version, words, spare = state["python"]
        _NUMPY.set_state(("MT19937", np.frombuffer(key, np.uint32), position))
        random.setstate((version, tuple(np.frombuffer(words, np.uint32).tolist()), spare))
        for name, generator in self.torch_generators().items():
            if state.get(name):
                stored = generator.get_state()
                stored.numpy()[:] = np.frombuffer(state[name], np.uint8)
                generator.set_state(stored)
