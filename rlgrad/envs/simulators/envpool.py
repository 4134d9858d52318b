"""EnvPool's pools, in their form for Gymnasium."""

from typing import Any

from gymnasium.vector import AutoresetMode

from rlgrad.envs.simulators.ale import check_whole_games
from rlgrad.envs.simulators.base import Simulator, is_from


class EnvPool(Simulator):
    """A pool, which takes its seed only when it is made."""

    def __init__(self, sim: Any, num_envs: int) -> None:
        check_whole_games(sim.config)
        super().__init__(sim, sim.config["num_envs"])
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.set_spaces(sim.observation_space, sim.action_space)
        self._is_seeded = False

    @staticmethod
    def recognises(sim: Any) -> bool:
        """Return whether it is a pool."""
        return is_from("envpool", sim)

    def reset(self, *, seed: int | None = None, **_: Any) -> Any:
        """Reset every environment. The first seed makes the pool anew, and later ones go unused."""
        if seed is not None and not self._is_seeded:
            self._is_seeded = True
            pool = self.sim
            config = pool.config | {"seed": seed % 2**30}  # each environment adds its index
            spec = type(pool.spec)(pool.spec.gen_config(**config))
            self.sim = type(pool)(spec)
            pool.close()
        return self.sim.reset()
