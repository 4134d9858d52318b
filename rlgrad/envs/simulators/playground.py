"""MuJoCo Playground's `RSLRLBraxWrapper`."""

from typing import Any

from rlgrad.envs.simulators.rsl_rl import RslRl


class Playground(RslRl):
    """An rsl_rl `VecEnv` that keeps the JAX keys of its start states from when it was made."""

    @staticmethod
    def recognises(sim: Any) -> bool:
        """Return whether it is a `VecEnv` with such keys."""
        return RslRl.recognises(sim) and hasattr(sim, "key_reset")

    def reset(self, *, seed: int | None = None, **_: Any) -> Any:
        """Reset every environment, to start states that the seed decides."""
        if seed is not None:
            import jax

            key = jax.random.fold_in(self.sim.key, seed)
            self.sim.key_reset = jax.random.split(key, self.num_envs)
        return super().reset()
